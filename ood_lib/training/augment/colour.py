"""Changes of pixel values, for a whole batch with one setting per image.

Images are (N, C, H, W) in 0-1. Settings are (N,) tensors on the CPU. Each operation gives what
its namesake in torchvision gives for one image.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from ood_lib.support.device import sent

BLUR_RADIUS = 2


def brightness(images: Tensor, factors: Tensor) -> Tensor:
    return (images * _per_image(factors, images)).clamp_(0, 1)


def saturation(images: Tensor, factors: Tensor) -> Tensor:
    return _away_from(_grey(images), images, factors)


def contrast(images: Tensor, factors: Tensor) -> Tensor:
    return _away_from(_grey(images).mean((1, 2, 3), keepdim=True), images, factors)


def sharpness(images: Tensor, factors: Tensor) -> Tensor:
    rows = images[:, :, :-2] + images[:, :, 1:-1] + images[:, :, 2:]
    block = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smooth = images.clone()  # the border stays as it is
    smooth[..., 1:-1, 1:-1] = (block + 4 * images[..., 1:-1, 1:-1]) / 13
    return _away_from(smooth, images, factors)


def hue(images: Tensor, turns: Tensor) -> Tensor:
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
    offset = sixths / 6 + _per_image(turns, images) - primaries
    # A channel is at its largest within a sixth of a turn of its primary, its smallest past two.
    fade = (6 * (offset - offset.round()).abs() - 1).clamp_(0, 1)
    return largest - chroma * fade


def gaussian_blur(images: Tensor, sigmas: Tensor) -> Tensor:
    """A 5 by 5 Gaussian kernel, with the border mirrored."""
    distances = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1)[:, None]
    kernels = torch.softmax(-0.5 * (distances / sigmas) ** 2, dim=0)
    taps = sent(kernels.to(images.dtype), images.device)[..., None, None, None]
    blurred = functional.pad(images, [BLUR_RADIUS] * 4, mode="reflect")
    for axis in (2, 3):
        source, length = blurred, images.shape[axis]
        blurred = source.narrow(axis, 0, length) * taps[0]
        for start in range(1, len(taps)):
            blurred.addcmul_(source.narrow(axis, start, length), taps[start])
    return blurred


def equalize(images: Tensor) -> Tensor:
    """Flatten each channel's histogram of 256 levels, by Pillow's rule.

    That rule leaves a channel alone unless 255 or more of its pixels are below its brightest.
    """
    levels = _levels(images).flatten(2).long()
    counts = levels.new_zeros(*levels.shape[:2], 256)
    counts.scatter_add_(2, levels, levels.new_ones(1).expand_as(levels))
    darker = counts.cumsum(2) - counts
    step = darker.gather(2, levels.amax(2, keepdim=True)) // 255
    table = ((darker + step // 2) // step.clamp(min=1)).clamp_(max=255)
    table = torch.where(step > 0, table, torch.arange(256, device=images.device))
    return (table.to(images.dtype) / 255).gather(2, levels).view(images.shape)


def autocontrast(images: Tensor) -> Tensor:
    darkest = images.amin((2, 3), keepdim=True)
    spread = images.amax((2, 3), keepdim=True) - darkest
    return torch.where(spread > 0, (images - darkest) / spread, images)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = _per_image(2 ** (8 - bits), images)
    return (_levels(images) / step).floor_() * step / 255


def solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    """Invert the values at or above a level from 0 to 255."""
    return torch.where(_levels(images) >= _per_image(thresholds, images), 1 - images, images)


def _per_image(values: Tensor, images: Tensor) -> Tensor:
    return sent(values.to(images.dtype), images.device).view(-1, 1, 1, 1)


def _levels(images: Tensor) -> Tensor:
    return (images * 255).round_().clamp_(0, 255)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, dim=1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _away_from(plain: Tensor, images: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(plain, images, _per_image(factors, images)).clamp_(0, 1)
