"""What the networks are made of."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import torch
from torch import nn

from ood_lib.errors import InputError

Shape = tuple[int, ...]  # of one input: (channels, height, width) or (features,)


class Standardize(nn.Module):
    """Subtract the training mean of each channel, and divide by the overall deviation."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape[0], *[1] * (len(shape) - 1)))
        self.register_buffer("deviation", torch.ones(()))

    def adapt(self, inputs: torch.Tensor) -> None:
        sample = inputs[:: math.ceil(len(inputs) / 4096)].double()
        mean = sample.transpose(0, 1).flatten(1).mean(1).view_as(self.mean)
        self.mean.copy_(mean.float())
        self.deviation.fill_(float((sample - mean).square().mean().sqrt()) or 1.0)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.mean).div_(self.deviation)


def pooled(hidden: torch.Tensor) -> torch.Tensor:
    return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden


class Network(nn.Module):
    """Stages and a linear classifier. Feature-based detectors read each stage's output."""

    def __init__(self, shape: Shape, stages: Iterable[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.stages = nn.ModuleList(stages)
        self.classifier = nn.Linear(width, classes)

    def adapt(self, inputs: torch.Tensor) -> None:
        """Set what is read off the training images before any training."""
        self.standardize.adapt(inputs)

    def stage_outputs(self, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
        hidden = self.standardize(inputs)
        for stage in self.stages:
            hidden = stage(hidden)
            yield hidden

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        return self.classifier(features)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        *_, last = self.stage_outputs(inputs)
        return self.classify(pooled(last))


def convolution(before: int, after: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def channels_of(shape: Shape, name: str) -> int:
    if len(shape) != 3:
        raise InputError(f"{name} needs images, but got feature vectors. Use the model 'mlp'.")
    return shape[0]
