"""The CIFAR-10 policy of AutoAugment (Cubuk et al., 2019), as torchvision tabulates it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from ood_lib.training.augment import colour, geometry

LARGEST_MAGNITUDE = 9
LARGEST_SHIFT = 150 / 331  # of the side


def _translate(images: Tensor, strengths: Tensor, axis: int) -> Tensor:
    side = images.shape[3 - axis]
    return geometry.translate(images, (strengths * LARGEST_SHIFT * side).trunc(), axis)


# Each takes images and their strengths from -1 to 1. Those with no direction ignore the sign.
OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "ShearY": lambda images, strengths: geometry.shear(images, 0.3 * strengths, geometry.Y),
    "TranslateX": lambda images, strengths: _translate(images, strengths, geometry.X),
    "TranslateY": lambda images, strengths: _translate(images, strengths, geometry.Y),
    "Rotate": lambda images, strengths: geometry.rotate(images, 30 * strengths),
    "Brightness": lambda images, strengths: colour.brightness(images, 1 + 0.9 * strengths),
    "Color": lambda images, strengths: colour.saturation(images, 1 + 0.9 * strengths),
    "Contrast": lambda images, strengths: colour.contrast(images, 1 + 0.9 * strengths),
    "Sharpness": lambda images, strengths: colour.sharpness(images, 1 + 0.9 * strengths),
    "Posterize": lambda images, strengths: colour.posterize(
        images, 8 - (4 * strengths.abs()).round()
    ),
    "Solarize": lambda images, strengths: colour.solarize(images, 255 - 255 * strengths.abs()),
    "AutoContrast": lambda images, _: colour.autocontrast(images),
    "Equalize": lambda images, _: colour.equalize(images),
    "Invert": lambda images, _: 1 - images,
}
SKIPPED = -1


def draw_steps(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Two steps for each image, (N, 2): positions in OPERATIONS or SKIPPED, and strengths."""
    table = _policy()
    steps = table[torch.randint(len(table), (count,), generator=generator)]
    operations, chances, strengths = steps.unbind(2)
    taken = torch.rand(count, 2, generator=generator) < chances
    signs = 2 * torch.randint(2, (count, 2), generator=generator) - 1
    return torch.where(taken, operations.long(), SKIPPED), signs * strengths


@cache
def _policy() -> Tensor:
    """(sub-policy, step, [operation, chance, strength])."""
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy  # slow to import

    names = list(OPERATIONS)
    return torch.tensor(
        [
            [
                (names.index(name), chance, (magnitude or 0) / LARGEST_MAGNITUDE)
                for name, chance, magnitude in steps
            ]
            for steps in AutoAugment(AutoAugmentPolicy.CIFAR10).policies
        ]
    )
