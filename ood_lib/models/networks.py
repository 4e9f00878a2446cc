"""The networks that are trained from scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import pairwise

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
        return (inputs - self.mean) / self.deviation


class Network(nn.Module):
    """Stages and a linear classifier. Feature-based detectors read each stage's output."""

    def __init__(self, shape: Shape, stages: Iterable[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.stages = nn.ModuleList(stages)
        self.classifier = nn.Linear(width, classes)

    def stage_features(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        hidden, features = self.standardize(inputs), []
        for stage in self.stages:
            hidden = stage(hidden)
            features.append(hidden.mean((2, 3)) if hidden.ndim == 4 else hidden)
        return features

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.stage_features(inputs)[-1])


class MLP(Network):
    def __init__(self, shape: Shape, classes: int, hidden: Shape = (100, 100, 100)) -> None:
        stages = [
            nn.Sequential(nn.Flatten(), nn.Linear(before, after), nn.ReLU())
            for before, after in pairwise((math.prod(shape), *hidden))
        ]
        super().__init__(shape, stages, hidden[-1], classes)


def _convolution(before: int, after: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            _convolution(before, after, stride), nn.ReLU(inplace=True), _convolution(after, after)
        )
        self.shortcut = nn.Identity() if stride == 1 else _convolution(before, after, stride, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(inputs) + self.shortcut(inputs))


def _channels(shape: Shape, name: str) -> int:
    if len(shape) != 3:
        raise InputError(f"{name} needs images, but got feature vectors. Use the model 'mlp'.")
    return shape[0]


def resnet20(shape: Shape, classes: int) -> Network:
    """He et al. (2016), with projection shortcuts."""
    stem = nn.Sequential(_convolution(_channels(shape, "resnet20"), 16), nn.ReLU(inplace=True))
    stages = [
        nn.Sequential(ResidualBlock(before, after), *(ResidualBlock(after, after) for _ in "12"))
        for before, after in pairwise((16, 16, 32, 64))
    ]
    return Network(shape, [stem, *stages], 64, classes)


def small_cnn(shape: Shape, classes: int) -> Network:
    """Three convolutions: a quarter of ResNet-20's arithmetic."""
    stages = [
        nn.Sequential(_convolution(before, after), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU())
        for before, after in pairwise((_channels(shape, "cnn"), 32, 64, 128))
    ]
    return Network(shape, stages, 128, classes)


def head(shape: Shape, classes: int) -> Network:
    """What is trained on top of a frozen backbone."""
    return MLP(shape, classes, hidden=(128,))


NETWORKS: dict[str, Callable[[Shape, int], Network]] = {
    "mlp": MLP,
    "cnn": small_cnn,
    "resnet20": resnet20,
}
