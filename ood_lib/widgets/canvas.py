"""Quick redrawing. Layout, ticks and labels cost most of a figure, so they are drawn once."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ood_lib.images.arrays import as_array, as_bytes

DPI = 110
SIDE, GAP = 96, 8  # of an image in a strip, in pixels


class Canvas:
    def __init__(self, backdrop: Figure) -> None:
        self.figure, self.agg = backdrop, FigureCanvasAgg(backdrop)
        backdrop.set_dpi(DPI)
        self.agg.draw()
        self.pixels = self.agg.copy_from_bbox(backdrop.bbox)
        for axes in backdrop.axes:
            axes.set_autoscale_on(False)

    @contextmanager
    def overlay(self) -> Iterator[list[Any]]:
        """What the block adds to the axes replaces what the last block added."""
        all_axes = self.figure.axes
        fixed = {artist for axes in all_axes for artist in axes.get_children()}

        def added() -> list[Any]:
            return [a for axes in all_axes for a in axes.get_children() if a not in fixed]

        try:
            yield all_axes
            self.agg.restore_region(self.pixels)
            for artist in sorted(added(), key=lambda artist: artist.get_zorder()):
                self.figure.draw_artist(artist)
        finally:
            for artist in added():
                artist.remove()
            for axes in all_axes:
                axes.containers.clear()

    def png(self) -> bytes:
        content = io.BytesIO()
        picture = Image.fromarray(np.asarray(self.agg.buffer_rgba())).convert("RGB")
        picture.save(content, "png", compress_level=2)
        return content.getvalue()


def heading(axes: Any, text: str, **style: Any) -> None:
    """A title for an overlay. The backdrop leaves room for it with a blank title."""
    axes.text(0.5, 1.02, text, transform=axes.transAxes, ha="center", va="bottom", **style)


def as_pictures(images: Any, name: str) -> np.ndarray:
    return as_bytes(as_array(images, name), name)


def reserve_strip(axes: Any, places: int, labels: Iterable[str] = ()) -> None:
    """A row of images in one axes is far quicker than an axes for each. Image k is at x = k."""
    axes.set(xlim=(-0.5, places - 0.5), ylim=(0, 1), aspect="equal")
    axes.set_axis_off()
    for place, label in enumerate(labels):
        axes.text(place, -0.03, label, ha="center", va="top", size=8)


def fill_strip(axes: Any, images: Iterable[np.ndarray | None]) -> None:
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
