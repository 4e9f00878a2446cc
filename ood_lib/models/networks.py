"""The small networks, and all that are trained, by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from ood_lib.models.paper_networks import densenet121, resnet, vgg16, wide_resnet
from ood_lib.models.parts import Network, Shape, channels_of, convolution
from ood_lib.models.quicknet import QuickNet


class MLP(Network):
    def __init__(self, shape: Shape, classes: int, hidden: Shape = (100, 100, 100)) -> None:
        widths = (math.prod(shape), *hidden)
        stages = [
            nn.Sequential(nn.Flatten(), nn.Linear(before, after), nn.ReLU())
            for before, after in pairwise(widths)
        ]
        super().__init__(shape, stages, widths[-1], classes)


def small_cnn(shape: Shape, classes: int) -> Network:
    """Three convolutions: a quarter of ResNet-20's arithmetic."""
    stages = [
        nn.Sequential(convolution(before, after), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU())
        for before, after in pairwise((channels_of(shape, "cnn"), 32, 64, 128))
    ]
    return Network(shape, stages, 128, classes)


class LinearHead(MLP):
    """Its features are its inputs as they are. Standardising them only speeds the training."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__(shape, classes, hidden=())

    def stage_outputs(self, inputs: torch.Tensor) -> Iterator[torch.Tensor]:
        yield inputs

    def classify(self, features: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.standardize(features))

    def linear_head(self) -> nn.Linear:
        layer = super().linear_head()
        layer.weight /= float(self.standardize.deviation)
        layer.bias.sub_(layer.weight @ self.standardize.mean.cpu().double())
        return layer


# What is trained on top of a frozen backbone.
HEADS: dict[str, Callable[[Shape, int], Network]] = {
    "linear": LinearHead,
    "mlp": partial(MLP, hidden=(128,)),
}
NETWORKS: dict[str, Callable[[Shape, int], Network]] = {
    "mlp": MLP,
    "cnn": small_cnn,
    "quicknet": QuickNet,
    "resnet20": partial(resnet, blocks_by_width={16: 3, 32: 3, 64: 3}),
    "resnet18-cifar": partial(resnet, blocks_by_width={64: 2, 128: 2, 256: 2, 512: 2}),
    "resnet34": partial(resnet, blocks_by_width={64: 3, 128: 4, 256: 6, 512: 3}),
    "vgg16": vgg16,
    "wrn-28-10": partial(wide_resnet, depth=28, widening=10, dropout=0.0),
    "wrn-40-2": partial(wide_resnet, depth=40, widening=2, dropout=0.3),
    "wrn-16-4": partial(wide_resnet, depth=16, widening=4, dropout=0.4),
    "densenet121": densenet121,
    "densenet121-imagenet": partial(densenet121, pretrained=True),
}
