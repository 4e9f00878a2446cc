"""Augmentation of whole batches, with a separate draw for each image.

Images are float (N, C, H, W) in 0-1, grey or RGB, and are not modified. Every draw comes from the
given CPU generator, and the pixels stay on their device.

AUGMENTATIONS holds those of Mariani et al.'s Table 1. Where the paper gives no setting, it is the
one in their code (SimonMariani/OOD-detection), which mostly keeps torchvision's defaults.
torchvision takes one setting a call, so the changes that would need it for every image of every
step are written here for a batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from ood_lib.device import laid_out, sent

BLUR_RADIUS = 2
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
    top, left = torch.randint(2 * margin + 1, (2, count, 1), generator=generator) - margin
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if padding == "zeros":
        images = functional.pad(images, [margin] * 4)
        rows, columns = rows + margin, columns + margin
    else:
        rows, columns = _reflect(rows, height), _reflect(columns, width)
    if channels == 3 and mirror:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    # Whole rows are copied first, which is much quicker than indexing pixel by pixel.
    rows = (rows + images.shape[2] * torch.arange(count)[:, None]).flatten()
    values = (channels * columns[:, :, None] + torch.arange(channels)).view(count, 1, -1)
    rows, values = (sent(index, images.device) for index in (rows, values))
    lines = images.permute(0, 2, 3, 1).flatten(0, 1).flatten(1).index_select(0, rows)
    moved = lines.view(count, height, -1).gather(2, values.expand(-1, height, -1))
    return laid_out(moved.view(count, height, width, channels).permute(0, 3, 1, 2))


def blur(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blur every image with a 5 by 5 Gaussian kernel whose sigma is uniform in 0.1-2 pixels."""
    sigmas = _uniform(0.1, 2, (len(images),), generator)
    distances = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1)[:, None]
    kernels = torch.softmax(-0.5 * (distances / sigmas) ** 2, dim=0)
    taps = sent(kernels.to(images.dtype), images.device)[..., None, None, None]
    blurred = functional.pad(images.contiguous(), [BLUR_RADIUS] * 4, mode="reflect")
    for axis in (2, 3):
        source, length = blurred, images.shape[axis]
        blurred = source.narrow(axis, 0, length) * taps[0]
        for start in range(1, len(taps)):
            blurred.addcmul_(source.narrow(axis, start, length), taps[start])
    return laid_out(blurred)


def equalize(images: Tensor, generator: torch.Generator) -> Tensor:
    """Equalize the histogram of each channel of every image. Nothing is drawn."""
    from torchvision.transforms import v2  # slow to import

    return laid_out(v2.functional.equalize(_as_bytes(images)) / 255)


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
    result = _planar_copy(images)
    for chosen in order.T:
        for position, change in enumerate((_brightness, _saturation, _hue)):
            rows = (chosen == position).nonzero()[:, 0]
            amounts = sent(settings[rows, position].view(-1, 1, 1, 1), images.device)
            rows = sent(rows, images.device)
            result[rows] = change(result[rows], amounts)
    return laid_out(result)


def _brightness(images: Tensor, factors: Tensor) -> Tensor:
    return (images * factors).clamp_(0, 1)


def _saturation(images: Tensor, factors: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return torch.lerp(0.2989 * red + 0.587 * green + 0.114 * blue, images, factors).clamp_(0, 1)


def _hue(images: Tensor, turns: Tensor) -> Tensor:
    """Move each pixel round the colour wheel, keeping its largest and smallest channel values."""
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    largest = torch.maximum(torch.maximum(red, green), blue)
    chroma = largest - torch.minimum(torch.minimum(red, green), blue)
    sixths = torch.where(
        largest == red,
        green - blue,
        torch.where(largest == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / chroma.clamp(min=1e-12)
    primaries = torch.arange(3, device=images.device).view(1, 3, 1, 1) / 3
    offset = sixths / 6 + turns - primaries
    # A channel is at its largest within a sixth of a turn of its primary, its smallest past two.
    fade = (6 * (offset - offset.round()).abs() - 1).clamp_(0, 1)
    return largest - chroma * fade


def erase(images: Tensor, generator: torch.Generator) -> Tensor:
    """In half of the images, fill a rectangle with uniform noise (Zhong et al., 2020).

    It covers 2-33% of the area, with an aspect ratio of 0.3-3.3. The noise is as the paper
    describes it; the authors' code leaves the rectangle black.
    """
    count, channels, height, width = images.shape
    rows = _half_of(count, generator)
    attempts = (len(rows), ERASE_ATTEMPTS)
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
    result = _planar_copy(images)
    rows, inside, noise = (sent(part, images.device) for part in (rows, inside, noise))
    result[rows] = torch.where(inside, noise, result[rows])
    return laid_out(result)


def perspective(images: Tensor, generator: torch.Generator) -> Tensor:
    """In half of the images, move each corner inwards by up to a quarter of each side."""
    from torchvision.transforms import v2

    count, _, height, width = images.shape
    rows = _half_of(count, generator)
    corners = torch.tensor([[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]])
    moves = [
        torch.randint(side // 4 + 1, (len(rows), 4), generator=generator)
        for side in (width, height)
    ]
    targets = corners + torch.where(corners == 0, 1, -1) * torch.stack(moves, dim=2)
    result = _planar_copy(images)
    for row, moved in zip(rows.tolist(), targets.tolist(), strict=True):
        result[row] = v2.functional.perspective(result[row], corners.tolist(), moved)
    return laid_out(result)


def autoaugment(images: Tensor, generator: torch.Generator) -> Tensor:
    """Give each image one of the 25 two-step sub-policies that AutoAugment found for CIFAR-10."""
    from torchvision import transforms

    augmenter, count = transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10), len(images)
    chosen = torch.randint(len(augmenter.policies), (count,), generator=generator).tolist()
    draws = torch.rand(count, 2, generator=generator).tolist()
    signs = (2 * torch.randint(2, (count, 2), generator=generator) - 1).tolist()
    # AutoAugment's own call draws from the global generator, so its parts are called here.
    ranges = augmenter._augmentation_space(10, images.shape[2:])
    result = _planar_copy(images)
    for row in range(count):
        steps = zip(augmenter.policies[chosen[row]], draws[row], signs[row], strict=True)
        for (name, chance, level), draw, sign in steps:
            if draw < chance:
                magnitudes, is_signed = ranges[name]
                magnitude = 0.0 if level is None else float(magnitudes[level])
                result[row] = _policy_step(
                    result[row], name, magnitude * sign if is_signed else magnitude
                )
    return laid_out(result)


def _policy_step(image: Tensor, name: str, magnitude: float) -> Tensor:
    from torchvision.transforms import InterpolationMode
    from torchvision.transforms.autoaugment import _apply_op

    settings = (name, magnitude, InterpolationMode.NEAREST, None)
    if name in ("Posterize", "Solarize", "Equalize"):
        return _apply_op(_as_bytes(image), *settings) / 255
    return _apply_op(image, *settings)


AUGMENTATIONS: dict[str, Callable[[Tensor, torch.Generator], Tensor]] = {
    "blur": blur,
    "equalize": equalize,
    "colour-jitter": colour_jitter,
    "erase": erase,
    "perspective": perspective,
    "autoaugment": autoaugment,
}


def _as_bytes(images: Tensor) -> Tensor:
    return (images * 255).round_().clamp_(0, 255).byte()


def _planar_copy(images: Tensor) -> Tensor:
    """Arithmetic on a CPU vectorises best with each channel in one piece."""
    return images.clone(memory_format=torch.contiguous_format)


def _reflect(positions: Tensor, length: int) -> Tensor:
    return length - 1 - (length - 1 - positions.abs()).abs()


def _uniform(low: float, high: float, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=generator)


def _half_of(count: int, generator: torch.Generator) -> Tensor:
    return (torch.rand(count, generator=generator) < 0.5).nonzero()[:, 0]


def _random_span(lengths: Tensor, side: int, generator: torch.Generator) -> Tensor:
    """A (N, side) mask with a run of each of the (N, 1) lengths, at a uniform position."""
    starts = (torch.rand(lengths.shape, generator=generator) * (side - lengths + 1)).floor()
    positions = torch.arange(side)
    return (starts <= positions) & (positions < starts + lengths)
