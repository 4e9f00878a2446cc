"""One look for all plots: a colour-blind-safe palette, and one colour for each detector."""

from __future__ import annotations

import math
import zlib
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure

PALETTE = sns.color_palette("colorblind").as_hex()
KNOWN, UNKNOWN, NEUTRAL = PALETTE[0], PALETTE[3], "#555555"
_COLOURS = {
    "reto": PALETTE[3],
    "reto-pretrained": PALETTE[1],
    "ensemble": PALETTE[0],
    "ensemble-max-probability": PALETTE[9],
    "msp": PALETTE[4],
    "knn": PALETTE[7],
    "mahalanobis": PALETTE[2],
    "kernel-reto": "#000000",
}


def colour_of(detector: str) -> str:
    return _COLOURS.get(detector) or PALETTE[zlib.crc32(detector.encode()) % len(PALETTE)]


def panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    """``size`` is one panel's. The figure is closed, so a notebook shows it once, as a result."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    with sns.axes_style("ticks", {"axes.spines.top": False, "axes.spines.right": False}):
        figure, axes = plt.subplots(
            rows,
            columns,
            figsize=(size[0] * columns, size[1] * rows),
            layout="constrained",
            squeeze=False,
        )
    plt.close(figure)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])
