"""Run trained networks over many inputs, and read their layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import nn

from ood_lib.device import laid_out, threads_for
from ood_lib.errors import InputError
from ood_lib.models.networks import MLP
from ood_lib.models.parts import Network, Shape, pooled
from ood_lib.storage import digest

NO_LINEAR_LAYER = "The model has no nn.Linear layer to read features at. End it in one."
MOST_REMEMBERED_NETWORKS = 8
_remembered: ContextVar[dict[str, dict[int, np.ndarray]] | None] = ContextVar(
    "outputs by network and image", default=None
)


def batches(network: nn.Module, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
    """Puts the network in evaluation mode, and each batch on its device."""
    network.eval()
    device = next(network.parameters()).device
    # Small batches of feature maps stay in a CPU's cache; large images must fit a GPU's memory.
    size = 64 if device.type == "cpu" else max(16, min(1024, 2**22 // inputs[0].numel()))
    with threads_for(network, inputs.shape[1:]):
        for batch in inputs.split(1024 if isinstance(network, MLP) else size):
            yield laid_out(batch.to(device), plain=not isinstance(network, Network))


@torch.no_grad()
def logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([network(batch).cpu() for batch in batches(network, inputs)])


def ascent(function: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
    """The sign of the gradient of ``function``, which gives one number for each input."""
    with torch.inference_mode(False), torch.enable_grad():
        batch = batch.clone().requires_grad_()
        return torch.autograd.grad(function(batch).sum(), batch)[0].sign()


def layer_outputs(network: nn.Module, batch: torch.Tensor) -> Iterator[torch.Tensor]:
    """Each stage's output; for a user's module, the input of its last linear layer."""
    if isinstance(network, Network):
        return network.stage_outputs(batch)
    with _linear_calls(network) as calls:
        network(batch)
    if not calls:
        raise InputError(NO_LINEAR_LAYER)
    return iter([calls[-1][1].flatten(1)])


@torch.no_grad()
def classifier_of(network: nn.Module, shape: Shape) -> nn.Linear:
    """The linear layer that runs last."""
    with _linear_calls(network) as calls:
        network(next(batches(network, torch.zeros(2, *shape))))
    if not calls:
        raise InputError(NO_LINEAR_LAYER)
    return calls[-1][0]


@contextmanager
def _linear_calls(network: nn.Module) -> Iterator[list[tuple[nn.Linear, torch.Tensor]]]:
    """Collects each linear layer that runs, with its input."""
    calls: list[tuple[nn.Linear, torch.Tensor]] = []
    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, nn.Linear):
                hook = module.register_forward_pre_hook(lambda m, args: calls.append((m, args[0])))
                hooks.enter_context(hook)
        yield calls


@contextmanager
def running_each_image_once() -> Iterator[None]:
    """In this block, ``layers_and_logits`` remembers what a network gave for an image."""
    outer = _remembered.get()
    token = _remembered.set({} if outer is None else outer)
    try:
        yield
    finally:
        _remembered.reset(token)


def layers_and_logits(network: nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    """From one pass: each of ``layer_outputs`` averaged over the positions, and then the logits."""
    if (remembered := _remembered.get()) is None:
        return _computed(network, inputs)
    # Detectors hold copies of a network, so it is known by its weights and what it computes.
    weights = [w.float().numpy(force=True) for w in (*network.parameters(), *network.buffers())]
    on_noise = _computed(network, probe(inputs.shape[1:]))
    name = digest(on_noise[-1].numpy(), *weights)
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
def _computed(network: nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    parts = []
    for batch in batches(network, inputs):
        if isinstance(network, Network):
            layers = [pooled(layer) for layer in network.stage_outputs(batch)]
            outputs = network.classify(layers[-1])
        else:
            with _linear_calls(network) as calls:
                outputs = network(batch)
            layers = [given.flatten(1) for _, given in calls[-1:] if len(given) == len(batch)]
        parts.append([tensor.cpu() for tensor in (*layers, outputs)])
    return [torch.cat(layer) for layer in zip(*parts, strict=True)]


def probe(shape: Shape) -> torch.Tensor:
    """Two images of noise, always the same."""
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
