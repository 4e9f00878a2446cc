"""Augmentation of a batch, with a separate draw for each image.

Images are float (N, C, H, W) in 0-1, grey or RGB, and are not modified. Every draw comes from the
given CPU generator; the pixels stay on their device, and nothing waits for it. torchvision draws
once a call, so it would need a call for each image.

AUGMENTATIONS holds those of Mariani et al.'s Table 1. Where the paper gives no setting, it is the
one in their code (SimonMariani/OOD-detection), which mostly keeps torchvision's defaults.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torch.nn import functional

from ood_lib.support.device import laid_out, sent
from ood_lib.training.augment import colour, geometry, policy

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
    rows = _half_of(count, generator)
    attempts = len(rows), ERASE_ATTEMPTS
    areas = height * width * _uniform(0.02, 0.33, attempts, generator)
    ratios = _uniform(math.log(0.3), math.log(3.3), attempts, generator).exp()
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


def blur(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blur every image with a 5 by 5 Gaussian kernel whose sigma is uniform in 0.1-2 pixels."""
    sigmas = _uniform(0.1, 2, (len(images),), generator)
    return laid_out(colour.gaussian_blur(images.contiguous(), sigmas))


def equalize(images: Tensor, generator: torch.Generator) -> Tensor:
    """Equalize the histogram of each channel of every image. Nothing is drawn."""
    return laid_out(colour.equalize(images.contiguous()))


def colour_jitter(images: Tensor, generator: torch.Generator) -> Tensor:
    """Scale brightness by 0-2 and saturation by 0-4, and turn the hue anywhere, in any order.

    The authors' code also scales contrast by 0-4. The paper lists only these three, as here.
    """
    count = len(images)
    ranges = ((0, 2), (0, 4), (-0.5, 0.5))
    settings = torch.stack(
        [_uniform(low, high, (count,), generator) for low, high in ranges], dim=1
    )
    order = torch.rand(count, 3, generator=generator).argsort(1)
    operations = (colour.brightness, colour.saturation, colour.hue)
    return _apply_steps(images, operations, order, settings.gather(1, order))


def perspective(images: Tensor, generator: torch.Generator) -> Tensor:
    """In half of the images, move each corner inwards by up to a quarter of each side."""
    count, _, height, width = images.shape
    rows = _half_of(count, generator)
    corners = geometry.corners(height, width)
    moves = [
        torch.randint(side // 4 + 1, (len(rows), 4), generator=generator)
        for side in (width, height)
    ]
    targets = corners + torch.where(corners == 0, 1, -1) * torch.stack(moves, dim=2)
    return laid_out(_change_rows(_planar_copy(images), rows, geometry.move_corners, targets))


def autoaugment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Give each image one of the 25 two-step sub-policies that AutoAugment found for CIFAR-10."""
    steps = policy.draw_steps(len(images), generator)
    return _apply_steps(images, policy.OPERATIONS.values(), *steps)


AUGMENTATIONS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "blur": blur,
    "equalize": equalize,
    "colour-jitter": colour_jitter,
    "erase": erase,
    "perspective": perspective,
    "autoaugment": autoaugment,
}


def _apply_steps(
    images: Tensor,
    operations: Collection[Callable[[Tensor, Tensor], Tensor]],
    choices: Tensor,
    settings: Tensor,
) -> Tensor:
    """At each step, image i gets operation `choices[i, step]` with `settings[i, step]`."""
    result = _planar_copy(images)
    for chosen, values in zip(choices.T, settings.T, strict=True):
        for position, operation in enumerate(operations):
            rows = (chosen == position).nonzero()[:, 0]
            _change_rows(result, rows, operation, values[rows])
    return laid_out(result)


def _change_rows(
    images: Tensor, rows: Tensor, operation: Callable[..., Tensor], *settings: Tensor
) -> Tensor:
    """Apply an operation in place to some images. `rows` is on the CPU, so its length is known."""
    if len(rows):
        rows = sent(rows, images.device)
        images[rows] = operation(images.index_select(0, rows), *settings)
    return images


def _planar_copy(images: Tensor) -> Tensor:
    """Arithmetic on a CPU vectorises best with each channel in one piece."""
    return images.clone(memory_format=torch.contiguous_format)


def _uniform(low: float, high: float, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=generator)


def _half_of(count: int, generator: torch.Generator) -> Tensor:
    return (torch.rand(count, generator=generator) < 0.5).nonzero()[:, 0]
