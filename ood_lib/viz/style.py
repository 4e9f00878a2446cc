"""One look for all plots: a colour-blind-safe palette, and one colour for each detector."""

from __future__ import annotations

import io
import math
import zlib
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure

PALETTE = sns.color_palette("colorblind").as_hex()
KNOWN, UNKNOWN, NEUTRAL = PALETTE[0], PALETTE[3], "#555555"
# Ten colours cannot tell two dozen detectors apart, so relatives share one.
_FAMILIES = {
    PALETTE[3]: ("reto",),
    PALETTE[1]: ("reto-pretrained",),
    "#000000": ("kernel-reto", "detect"),
    PALETTE[0]: ("ensemble",),
    PALETTE[9]: ("ensemble-max-probability", "mcd", "discriminator"),
    PALETTE[4]: ("msp", "odin", "maxlogit", "energy", "react"),
    PALETTE[7]: ("knn",),
    PALETTE[2]: ("mahalanobis", "mahalanobis-oracle", "mahalanobis-transductive"),
    PALETTE[6]: ("relative-mahalanobis", "feature-knn", "vim", "gram"),
    PALETTE[5]: ("outlier-exposure", "outlier-exposure-oracle", "dpn"),
    PALETTE[8]: ("autoencoder", "vae", "gan"),
}
_COLOURS = {name: colour for colour, names in _FAMILIES.items() for name in names}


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


def as_pdf(figure: Figure) -> bytes:
    with plt.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(content := io.BytesIO(), format="pdf")
    return content.getvalue()
