"""Run trained networks over many inputs, and read their layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import nn

from ood_lib.device import laid_out
from ood_lib.errors import InputError
from ood_lib.models.networks import MLP
from ood_lib.models.parts import Network, pooled


def batches(network: nn.Module, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
    """Puts the network in evaluation mode, and each batch on its device."""
    network.eval()
    device = next(network.parameters()).device
    # Small batches of feature maps stay in a CPU's cache; large images must fit a GPU's memory.
    size = 64 if device.type == "cpu" else max(16, min(1024, 2**22 // inputs[0].numel()))
    for batch in inputs.split(1024 if isinstance(network, MLP) else size):
        yield laid_out(batch.to(device), plain=not isinstance(network, Network))


def mapped(
    function: Callable[[torch.Tensor], torch.Tensor], network: nn.Module, inputs: torch.Tensor
) -> torch.Tensor:
    with torch.no_grad():
        return torch.cat([function(batch).cpu() for batch in batches(network, inputs)])


def logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    return mapped(network, network, inputs)


def probabilities(networks: Sequence[nn.Module], inputs: torch.Tensor) -> np.ndarray:
    """(members, N, classes), in float64: in float32 confident outputs round to ties."""
    return (
        torch.stack([logits(network, inputs) for network in networks]).double().softmax(2).numpy()
    )


def ascent(function: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor) -> torch.Tensor:
    """The sign of the gradient of ``function``, which gives one number for each input."""
    with torch.inference_mode(False), torch.enable_grad():
        batch = batch.clone().requires_grad_()
        return torch.autograd.grad(function(batch).sum(), batch)[0].sign()


def layer_outputs(network: nn.Module, batch: torch.Tensor) -> Iterator[torch.Tensor]:
    """Each stage's output; for a user's module, the input of its last linear layer."""
    if isinstance(network, Network):
        return network.stage_outputs(batch)
    return iter([last_linear(network, batch)[1].flatten(1)])


@torch.no_grad()
def layer_features(network: nn.Module, inputs: torch.Tensor) -> list[np.ndarray]:
    """``layer_outputs``, averaged over the positions."""
    parts = [
        [pooled(layer).cpu() for layer in layer_outputs(network, batch)]
        for batch in batches(network, inputs)
    ]
    return [torch.cat(layer).numpy() for layer in zip(*parts, strict=True)]


def last_linear(network: nn.Module, batch: torch.Tensor) -> tuple[nn.Linear, torch.Tensor]:
    """The linear layer that runs last, and what it is given."""
    seen: list[tuple[nn.Linear, torch.Tensor]] = []
    hooks = [
        module.register_forward_pre_hook(lambda layer, given: seen.append((layer, given[0])))
        for module in network.modules()
        if isinstance(module, nn.Linear)
    ]
    try:
        network(batch)
    finally:
        for hook in hooks:
            hook.remove()
    if not seen:
        raise InputError("The model has no nn.Linear layer to read features at. End it in one.")
    return seen[-1]


@torch.no_grad()
def classifier_of(network: nn.Module, shape: tuple[int, ...]) -> nn.Linear:
    return last_linear(network, next(batches(network, torch.zeros(2, *shape))))[0]
