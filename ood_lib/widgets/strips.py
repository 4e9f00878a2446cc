"""A row of small images in one axes, which is far quicker than an axes for each."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.images.arrays import as_array, as_bytes

SIDE, GAP = 96, 8  # in pixels


def as_pictures(images: Any, name: str) -> np.ndarray:
    return as_bytes(as_array(images, name), name)


def reserve(axes: Any, places: int) -> None:
    """Place k is centred on x = k."""
    axes.set(xlim=(-0.5, places - 0.5), ylim=(0, 1), aspect="equal")
    axes.set_axis_off()


def fill(axes: Any, images: Iterable[np.ndarray | None]) -> None:
    tiles = []
    for image in images:
        tile = Image.new("RGB", (SIDE + GAP,) * 2, "white")
        if image is not None:
            picture = Image.fromarray(image[..., :3] if image.shape[2] > 2 else image[..., 0])
            small = max(picture.size) <= SIDE
            how = Image.Resampling.NEAREST if small else Image.Resampling.BOX
            tile.paste(picture.resize((SIDE, SIDE), how), (GAP // 2,) * 2)
        tiles.append(np.asarray(tile))
    if tiles:
        extent = (-0.5, len(tiles) - 0.5, 0, 1)
        axes.imshow(np.hstack(tiles), extent=extent, interpolation="nearest")
