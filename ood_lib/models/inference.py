"""Run trained networks over many inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from ood_lib.errors import InputError
from ood_lib.models.networks import MLP, Network


def _batches(network: nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    network.eval()
    on_cpu = next(network.parameters()).device.type == "cpu"
    return list(inputs.split(128 if on_cpu and not isinstance(network, MLP) else 1024))


def _placed(network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    batch = batch.to(next(network.parameters()).device)
    return batch if isinstance(network, Network) else batch.contiguous()


@torch.no_grad()
def logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    batches = _batches(network, inputs)
    return torch.cat([network(_placed(network, batch)).cpu() for batch in batches])


def probabilities(networks: Sequence[nn.Module], inputs: torch.Tensor) -> np.ndarray:
    """(members, N, classes), in float64: in float32 confident outputs round to ties."""
    return (
        torch.stack([logits(network, inputs) for network in networks]).double().softmax(2).numpy()
    )


@torch.no_grad()
def layer_features(network: nn.Module, inputs: torch.Tensor) -> list[np.ndarray]:
    """Each stage's pooled output; for a user's module, the input of its last linear layer."""
    read = network.stage_features if isinstance(network, Network) else _LastLinearInput(network)
    batches = [
        [layer.cpu() for layer in read(_placed(network, batch))]
        for batch in _batches(network, inputs)
    ]
    return [torch.cat(layer).numpy() for layer in zip(*batches, strict=True)]


class _LastLinearInput:
    def __init__(self, network: nn.Module) -> None:
        self.network = network

    def __call__(self, batch: torch.Tensor) -> list[torch.Tensor]:
        seen: list[torch.Tensor] = []
        hooks = [
            module.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
            for module in self.network.modules()
            if isinstance(module, nn.Linear)
        ]
        try:
            self.network(batch)
        finally:
            for hook in hooks:
                hook.remove()
        if not seen:
            raise InputError("The model has no nn.Linear layer to read features at. End it in one.")
        return [seen[-1].flatten(1)]
