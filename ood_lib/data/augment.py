"""Augmentation of whole batches, with a separate draw for each image."""

from __future__ import annotations

import torch
from torch.nn import functional


def shift_and_flip(images: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Shift by up to an eighth of the side (4 pixels of 32), and mirror half of colour images.

    Grey images are not mirrored, because they are often digits or letters.
    """
    count, channels, height, width = images.shape
    margin = min(height, width) // 8
    top, left = torch.randint(2 * margin + 1, (2, count, 1), generator=generator)
    rows, columns = top + torch.arange(height), left + torch.arange(width)
    if channels == 3:
        mirrored = torch.rand(count, 1, generator=generator) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    padded = functional.pad(images, [margin] * 4, mode="reflect").permute(0, 2, 3, 1)
    index = (torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :])
    on_device = tuple(part.to(images.device, non_blocking=True) for part in index)
    return padded[on_device].permute(0, 3, 1, 2)
