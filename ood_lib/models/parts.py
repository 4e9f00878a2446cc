"""What the networks are made of."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from ood_lib.support.errors import InputError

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


def probe(shape: Shape) -> torch.Tensor:
    """Two made-up inputs in 0-1, the same everywhere: saved files know a network again by them."""
    positions = torch.arange(2 * math.prod(shape), dtype=torch.int64)
    return ((positions**2 * 7919 + positions) % 251 / 250).float().view(2, *shape)


def behaves_alike(found: Any, expected: Any) -> bool:
    """Whether two outputs on the probe differ by no more than two machines' rounding."""
    found, expected = (torch.as_tensor(each).double() for each in (found, expected))
    if found.shape != expected.shape:
        return False
    return bool((found - expected).norm() <= 0.005 * expected.norm() + 1e-6)


def linear_copy(layer: Any, rows: list[int] | None = None, scale: float = 1.0) -> nn.Linear:
    """In float64 on the CPU, of a linear layer or a 1x1 convolution."""
    weight = layer.weight.detach().flatten(1).cpu().double()
    bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().to(weight)
    copy = nn.Linear(weight.shape[1], len(weight), device="meta")
    kept = slice(None) if rows is None else rows
    copy.weight, copy.bias = (nn.Parameter(scale * each[kept], False) for each in (weight, bias))
    return copy


class Readable(nn.Module):
    """What detectors read of a classifier, whether it is ours or a user's."""

    def adapt(self, inputs: torch.Tensor) -> None:
        """Set what is read off the training images before any training."""

    def stage_outputs(self, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
        raise NotImplementedError

    def layers_and_logits(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """From one pass: each stage's output averaged over the positions, and then the logits."""
        raise NotImplementedError

    def head(self) -> nn.Module:
        """The layer that makes the logits."""
        raise NotImplementedError

    def linear_head(self) -> nn.Linear:
        """A float64 copy, on the CPU, of the map from the features to the logits."""
        return linear_copy(self.head())

    def check_features(self) -> None:
        """Raises where the features cannot be read."""

    def keep_outputs(self, rows: torch.Tensor) -> None:
        head: Any = self.head()
        for name, weight in list(head.named_parameters(recurse=False)):
            setattr(head, name, nn.Parameter(weight.detach()[rows]))
        head.out_features = len(rows)


class Network(Readable):
    """Stages and a linear classifier. Feature-based detectors read each stage's output."""

    def __init__(self, shape: Shape, stages: Iterable[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.standardize = Standardize(shape)
        self.stages = nn.ModuleList(stages)
        self.classifier = nn.Linear(width, classes)

    def adapt(self, inputs: torch.Tensor) -> None:
        self.standardize.adapt(inputs)

    def stage_outputs(self, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
        hidden = self.standardize(inputs)
        for stage in self.stages:
            hidden = stage(hidden)
            yield hidden

    def layers_and_logits(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        layers = [pooled(layer) for layer in self.stage_outputs(inputs)]
        return [*layers, self.classify(layers[-1])]

    def head(self) -> nn.Module:
        return self.classifier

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
