"""Networks that take their training steps together: (members, batch, ...) in, logits out."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from ood_lib.device import autocast, laid_out
from ood_lib.models.networks import MLP
from ood_lib.models.parts import Network


class Group(nn.Module):
    def write_back(self) -> None:
        """Bring the members' own modules up to date with the trained weights."""

    def clip_gradients(self, length: float) -> None:
        """Shorten each member's gradient to ``length``, whatever the others' are."""
        nn.utils.clip_grad_norm_(self.parameters(), length)


class Single(Group):
    """A convolutional network fills the processor alone, so stacking gains nothing."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # A user's module may rely on float32 and on the default memory layout.
        self.is_ours = isinstance(network, Network)
        # Chosen once: asked inside compiled code, it would have every step compiled anew.
        self.precision = autocast(next(network.parameters()).device, enabled=self.is_ours)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with self.precision:
            return self.network(laid_out(inputs[0], plain=not self.is_ours)).float()[None]


class StackedMLPs(Group):
    """MLPs of one shape, with one batched matrix product for each layer."""

    def __init__(self, networks: Sequence[MLP]) -> None:
        super().__init__()
        self.standardize = networks[0].standardize
        by_member = [[m for m in net.modules() if isinstance(m, nn.Linear)] for net in networks]
        self.layers = list(zip(*by_member, strict=True))
        self.weights = nn.ParameterList(
            torch.stack([linear.weight.detach().T for linear in layer]) for layer in self.layers
        )
        self.biases = nn.ParameterList(
            torch.stack([linear.bias.detach()[None] for linear in layer]) for layer in self.layers
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.standardize(inputs).flatten(2)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            hidden = torch.baddbmm(bias, hidden.relu_() if depth else hidden, weight)
        return hidden

    def clip_gradients(self, length: float) -> None:
        stacks = (*self.weights, *self.biases)
        norms = torch.stack([stack.grad.norm(dim=(1, 2)) for stack in stacks]).norm(dim=0)
        factors = (length / (norms + 1e-6)).clamp(max=1)
        for stack in stacks:
            stack.grad *= factors[:, None, None]

    @torch.no_grad()
    def write_back(self) -> None:
        for layer, weight, bias in zip(self.layers, self.weights, self.biases, strict=True):
            for member, linear in enumerate(layer):
                linear.weight.copy_(weight[member].T)
                linear.bias.copy_(bias[member, 0])


def can_stack(networks: Sequence[nn.Module]) -> bool:
    """A subclass may compute otherwise, and a stack would train frozen layers too."""
    are_plain = all(type(network) is MLP for network in networks)
    return are_plain and all(weight.requires_grad for weight in networks[0].parameters())


def group_of(networks: Sequence[nn.Module]) -> Group:
    if can_stack(networks):
        return StackedMLPs([network for network in networks if isinstance(network, MLP)])
    (network,) = networks
    return Single(network)
