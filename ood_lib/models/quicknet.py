"""A convolutional network that learns CIFAR-10 in minutes on a CPU.

The whitening stem, the start near the identity and the maximum over positions are ideas of
Keller Jordan's "94% on CIFAR-10 in 3.29 seconds on a single GPU" (2024).
"""

from __future__ import annotations

import math

import torch
from torch import nn
from torch.nn import functional

from ood_lib.models.parts import Network, Shape, channels_of
from ood_lib.support.errors import InputError

PATCH = 4
WIDTHS = (64, 128, 128)
LOGIT_SCALE = 0.35
VARIANCE_FLOOR = 0.005


def _convolution(before: int, after: int) -> nn.Conv2d:
    convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight.data[:before])
    return convolution


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width, momentum=0.2), nn.GELU()]


class _Block(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        shrink = nn.MaxPool2d(2, ceil_mode=True)
        self.entry = nn.Sequential(_convolution(before, after), shrink, *_activation(after))
        self.branch = nn.Sequential(_convolution(after, after), *_activation(after))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.entry(inputs)
        return hidden + self.branch(hidden)


class _ScaledMaximum(nn.Module):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.amax((2, 3), keepdim=True) * LOGIT_SCALE


class QuickNet(Network):
    def __init__(self, shape: Shape, classes: int) -> None:
        channels = channels_of(shape, "quicknet")
        if min(shape[1:]) < 2:
            raise InputError("quicknet needs images of at least 2 pixels a side. Use mlp.")
        filters = min(channels * PATCH**2, WIDTHS[0])
        stem = nn.Conv2d(channels, filters, PATCH, 2, padding=1, bias=False).requires_grad_(False)
        first, second, third = WIDTHS
        stages = [
            nn.Sequential(stem, nn.GELU()),
            _Block(filters, first),
            _Block(first, second),
            nn.Sequential(_Block(second, third), _ScaledMaximum()),
        ]
        super().__init__(shape, stages, third, classes)

    @torch.no_grad()
    def adapt(self, inputs: torch.Tensor) -> None:
        super().adapt(inputs)
        stem = self.get_parameter("stages.0.0.weight")
        sample = self.standardize(inputs[:: math.ceil(len(inputs) / 2000)].to(stem.device))
        patches = functional.unfold(sample.cpu().double(), PATCH, stride=2).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        # The strongest directions, each also with its sign turned.
        filters = (axes / (variances + VARIANCE_FLOOR).sqrt()).T[-len(stem) // 2 :]
        stem.copy_(torch.cat([filters, -filters]).view(stem.shape).float())
