"""Run trained networks over many inputs, and read their layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from ood_lib.models.networks import MLP
from ood_lib.models.parts import Network, Readable, Shape, probe
from ood_lib.support.device import laid_out, memory_of, threads_for
from ood_lib.support.storage import digest

MOST_REMEMBERED_NETWORKS = 8
LARGEST_BATCH = 1024
_bytes_by_shape: WeakKeyDictionary[nn.Module, dict[Shape, int]] = WeakKeyDictionary()
_remembered: ContextVar[dict[str, dict[int, np.ndarray]] | None] = ContextVar(
    "outputs by network and image", default=None
)


def bytes_for_a_gradient(network: nn.Module, shape: Shape, device: torch.device) -> int:
    """What a pass keeps of each input for its backward pass. A plain pass needs less."""

    def kept_for(count: int) -> int:
        sizes: dict[int, torch.Tensor] = {}  # held, so that no id comes twice
        inputs = torch.zeros(count, *shape, device=device, requires_grad=True).clone()
        with saved_tensors_hooks(lambda t: sizes.setdefault(id(t), t), lambda t: t):
            network(inputs)
        return sum(tensor.nbytes for tensor in sizes.values())

    with torch.inference_mode(False), torch.enable_grad():
        return max(kept_for(3) - kept_for(2), 4 * math.prod(shape))  # the weights cancel


def fitting_batch(network: nn.Module, shape: Shape, device: torch.device, memory: int) -> int:
    """As many inputs as fill a quarter of ``memory``, also where their gradient is taken."""
    measured = _bytes_by_shape.setdefault(network, {})
    if shape not in measured:
        measured[shape] = bytes_for_a_gradient(network, shape, device)
    return max(1, min(LARGEST_BATCH, memory // 4 // measured[shape]))


def batches(network: nn.Module, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
    """Puts the network in evaluation mode, and each batch on its device."""
    network.eval()
    device = next(network.parameters()).device
    if isinstance(network, MLP):
        size = LARGEST_BATCH
    elif device.type == "cpu":  # small batches of feature maps stay in its cache
        size = 64
    else:
        size = fitting_batch(network, inputs.shape[1:], device, memory_of(device))
    with threads_for(network, inputs.shape[1:]):
        for batch in inputs.split(size):
            yield laid_out(batch.to(device), plain=not isinstance(network, Network))


@torch.no_grad()
def logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([network(batch).cpu() for batch in batches(network, inputs)])


def ascent(function: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
    """The sign of the gradient of ``function``, which gives one number for each input."""
    with torch.inference_mode(False), torch.enable_grad():
        batch = batch.clone().requires_grad_()
        return torch.autograd.grad(function(batch).sum(), batch)[0].sign()


@contextmanager
def running_each_image_once() -> Iterator[None]:
    """In this block, ``layers_and_logits`` remembers what a network gave for an image."""
    outer = _remembered.get()
    token = _remembered.set({} if outer is None else outer)
    try:
        yield
    finally:
        _remembered.reset(token)


def layers_and_logits(network: Readable, inputs: torch.Tensor) -> list[torch.Tensor]:
    """From one pass: each stage's output averaged over the positions, and then the logits."""
    if (remembered := _remembered.get()) is None:
        return _computed(network, inputs)
    # Detectors hold copies of a network, so it is known by its weights and what it computes.
    weights = [w.float().numpy(force=True) for w in (*network.parameters(), *network.buffers())]
    on_noise = _computed(network, probe(inputs.shape[1:]))
    name = digest(*(layer.numpy() for layer in on_noise), *weights)
    remembered[name] = by_image = remembered.pop(name, {})  # now the latest
    if len(remembered) > MOST_REMEMBERED_NETWORKS:
        del remembered[next(iter(remembered))]
    keys = [hash(image.tobytes()) for image in inputs.numpy()]
    if new := [row for row, key in enumerate(keys) if key not in by_image]:
        side_by_side = torch.cat(_computed(network, inputs[new]), dim=1).numpy()
        by_image.update(zip((keys[row] for row in new), side_by_side, strict=True))
    outputs = torch.from_numpy(np.stack([by_image[key] for key in keys]))
    return list(outputs.split([layer.shape[1] for layer in on_noise], dim=1))


@torch.no_grad()
def _computed(network: Readable, inputs: torch.Tensor) -> list[torch.Tensor]:
    parts = [[t.cpu() for t in network.layers_and_logits(b)] for b in batches(network, inputs)]
    return [torch.cat(layer) for layer in zip(*parts, strict=True)]
