"""The convolutional networks of the two papers."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ood_lib.models.parts import Network, Shape, channels_of, convolution
from ood_lib.models.pretrained import find_weights, loading
from ood_lib.support.errors import InputError

DENSENET_WEIGHTS = "timm/densenet121.tv_in1k"
DENSENET_SMALLEST_SIDE = 29


class ResidualBlock(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            convolution(before, after, stride), nn.ReLU(inplace=True), convolution(after, after)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(before, after, stride, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(inputs) + self.shortcut(inputs))


def resnet(shape: Shape, classes: int, blocks_by_width: Mapping[int, int]) -> Network:
    """He et al. (2016), with projection shortcuts and the 3x3 stem of 32-pixel images."""
    before = next(iter(blocks_by_width))
    stem = convolution(channels_of(shape, "A ResNet"), before)
    stages = [nn.Sequential(stem, nn.ReLU(inplace=True))]
    for width, blocks in blocks_by_width.items():
        befores = [before] + [width] * (blocks - 1)
        stages.append(nn.Sequential(*(ResidualBlock(each, width) for each in befores)))
        before = width
    return Network(shape, stages, before, classes)


class WideBlock(nn.Module):
    def __init__(self, before: int, after: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.activation = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU(inplace=True))
        self.body = nn.Sequential(
            convolution(before, after, stride),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
        )
        self.projection = (
            nn.Conv2d(before, after, 1, stride, bias=False) if before != after else None
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        activated = self.activation(inputs)
        shortcut = inputs if self.projection is None else self.projection(activated)
        return self.body(activated) + shortcut


def wide_resnet(shape: Shape, classes: int, depth: int, widening: int, dropout: float) -> Network:
    """Zagoruyko and Komodakis (2016)."""
    widths = (16, 16 * widening, 32 * widening, 64 * widening)
    stem = nn.Conv2d(channels_of(shape, "A wide ResNet"), 16, 3, padding=1, bias=False)
    stages = [
        nn.Sequential(
            WideBlock(before, after, stride, dropout),
            *(WideBlock(after, after, 1, dropout) for _ in range((depth - 4) // 6 - 1)),
        )
        for (before, after), stride in zip(pairwise(widths), (1, 2, 2), strict=True)
    ]
    stages[-1].extend([nn.BatchNorm2d(widths[-1]), nn.ReLU(inplace=True)])
    return _with_he_weights(Network(shape, [stem, *stages], widths[-1], classes))


def vgg16(shape: Shape, classes: int) -> Network:
    """Simonyan and Zisserman (2015), with batch normalisation and one linear layer on top."""
    stages, before = [], channels_of(shape, "vgg16")
    for width, depth in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        layers = [
            nn.Sequential(convolution(width if position else before, width), nn.ReLU(inplace=True))
            for position in range(depth)
        ]
        stages.append(nn.Sequential(*layers, nn.MaxPool2d(2, ceil_mode=True)))
        before = width
    return _with_he_weights(Network(shape, stages, 512, classes))


def densenet121(shape: Shape, classes: int, pretrained: bool = False) -> Network:
    """Huang et al. (2017). The medical benchmark starts it from ImageNet's weights."""
    import timm

    channels = channels_of(shape, "densenet121")
    if min(shape[1:]) < DENSENET_SMALLEST_SIDE:
        raise InputError(
            f"densenet121 needs images of at least {DENSENET_SMALLEST_SIDE} pixels a side, not "
            f"{shape[1]} x {shape[2]}. Set image_size, or use a smaller network."
        )
    name = f"local-dir:{find_weights(DENSENET_WEIGHTS).folder}" if pretrained else "densenet121"
    with loading(name.removeprefix("local-dir:")):
        source: Any = timm.create_model(name, pretrained=pretrained, in_chans=channels)
    # A stem of three layers, then each dense block with the layer that follows it.
    layers = list(source.features)
    stages = [nn.Sequential(*layers[start:end]) for start, end in pairwise((0, 3, 5, 7, 9, 11))]
    return Network(shape, stages, source.num_features, classes)


def _with_he_weights(network: Network) -> Network:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return network
