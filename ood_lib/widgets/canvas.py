"""Quick redrawing. Layout, ticks and labels cost most of a figure, so they are drawn once."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

DPI = 110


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
