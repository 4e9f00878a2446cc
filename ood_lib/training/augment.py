"""Augmentation of a batch, with a separate draw for each image.

Images are float (N, C, H, W) in 0-1, grey or RGB, and are not modified. Every draw comes from the
given CPU generator.

AUGMENTATIONS holds those of Mariani et al.'s Table 1. Where the paper gives no setting, it is the
one in their code (SimonMariani/OOD-detection), which mostly keeps torchvision's defaults.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ood_lib.device import laid_out, seeded, sent

ERASE_ATTEMPTS = 10


def shift_and_flip(
    images: Tensor,
    generator: torch.Generator,
    shift: float = 0.125,
    padding: str = "reflect",
    mirror: bool = True,
) -> Tensor:
    """Shift by up to this share of the side (4 pixels of 32), and mirror half of colour images.

    Grey images are not mirrored, because they are often digits or letters.
    """
    count, channels, height, width = images.shape
    margin = int(min(height, width) * shift)
    padded = functional.pad(images, [margin] * 4, "constant" if padding == "zeros" else "reflect")
    top, left = torch.randint(2 * margin + 1, (2, count, 1), generator=generator)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if channels == 3 and mirror:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    index = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    crops = padded.permute(0, 2, 3, 1)[tuple(sent(part, images.device) for part in index)]
    return laid_out(crops.permute(0, 3, 1, 2))


def erase(images: Tensor, generator: torch.Generator) -> Tensor:
    """In half of the images, fill a rectangle with uniform noise (Zhong et al., 2020).

    It covers 2-33% of the area, with an aspect ratio of 0.3-3.3. The noise is as the paper
    describes it; the authors' code leaves the rectangle black, and torchvision's is Gaussian.
    """
    count, channels, height, width = images.shape
    rows = (torch.rand(count, generator=generator) < 0.5).nonzero()[:, 0]

    def uniform(low: float, high: float) -> Tensor:
        return torch.empty(len(rows), ERASE_ATTEMPTS).uniform_(low, high, generator=generator)

    areas = height * width * uniform(0.02, 0.33)
    ratios = uniform(math.log(0.3), math.log(3.3)).exp()
    heights, widths = (areas * ratios).sqrt().round(), (areas / ratios).sqrt().round()
    fits = (heights < height) & (widths < width)
    first = fits.byte().argmax(1, keepdim=True)
    # Where no attempt fits, the rectangle is empty.
    down = _random_span((heights * fits).gather(1, first), height, generator)
    across = _random_span((widths * fits).gather(1, first), width, generator)
    inside = down[:, None, :, None] & across[:, None, None, :]
    noise = torch.rand(len(rows), channels, height, width, generator=generator)
    rows, inside, noise = (sent(part, images.device) for part in (rows, inside, noise))
    result = images.clone()
    result[rows] = torch.where(inside, noise, images[rows])
    return laid_out(result)


def _random_span(lengths: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """A (N, side) mask with a run of each of the (N, 1) lengths, at a uniform position."""
    starts = (torch.rand(lengths.shape, generator=generator) * (side - lengths + 1)).floor()
    positions = torch.arange(side)
    return (starts <= positions) & (positions < starts + lengths)


def from_torchvision(
    name: str, images: Tensor, generator: torch.Generator, **options: Any
) -> Tensor:
    """A transform draws once a call, and from the global generator, so each image gets a call."""
    from torchvision.transforms import v2  # slow to import

    if name == "AutoAugment":
        options["policy"] = v2.AutoAugmentPolicy.CIFAR10
    transform = getattr(v2, name)(**options)
    # Its change of hue copies to the device without waiting, which is unsafe on MPS.
    source = images.cpu() if images.device.type == "mps" else images
    with seeded(int(torch.randint(2**31, (), generator=generator))):
        changed = torch.stack([transform(image) for image in source.contiguous()])
    return laid_out(
        changed.nan_to_num().to(images.device)
    )  # a perspective gives NaN on its horizon


def equalize(images: Tensor, generator: torch.Generator) -> Tensor:
    """Equalize the histogram of each channel of every image. Nothing is drawn."""
    from torchvision.transforms import v2

    as_bytes = (images * 255).round().clamp(0, 255).byte()
    return laid_out(v2.functional.equalize(as_bytes) / 255)


AUGMENTATIONS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "blur": partial(from_torchvision, "GaussianBlur", kernel_size=5),
    "equalize": equalize,
    # The authors' code also changes the contrast. The paper lists only these three.
    "colour-jitter": partial(from_torchvision, "ColorJitter", brightness=1, saturation=3, hue=0.5),
    "erase": erase,
    "perspective": partial(from_torchvision, "RandomPerspective", fill=None),
    "autoaugment": partial(from_torchvision, "AutoAugment"),
}
