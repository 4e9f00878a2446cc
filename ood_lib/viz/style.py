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
COLOURS = {"known": KNOWN, "unknown": UNKNOWN}
MARKERS = "osD^vP*X"
# Ten colours cannot tell two dozen detectors apart, so relatives share one.
_FAMILIES = {
    PALETTE[3]: ("reto",),
    PALETTE[1]: ("reto-pretrained",),
    "#000000": ("kernel-reto", "detect"),
    PALETTE[0]: ("ensemble",),
    PALETTE[9]: ("ensemble-max-probability", "mcd", "discriminator"),
    PALETTE[4]: ("msp", "odin", "maxlogit", "energy", "gen", "react", "ash", "scale", "dice"),
    PALETTE[7]: ("knn",),
    PALETTE[2]: ("mahalanobis", "mahalanobis-oracle", "mahalanobis-transductive"),
    PALETTE[6]: ("relative-mahalanobis", "feature-knn", "vim", "gram", "she", "nnguide"),
    PALETTE[5]: ("outlier-exposure", "outlier-exposure-oracle", "dpn"),
    PALETTE[8]: ("autoencoder", "vae", "gan"),
}
_OF_DETECTORS = {name: colour for colour, names in _FAMILIES.items() for name in names}
# How an axis names a column of a result table.
NAMES = {
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr_at_95_tpr": "FPR at 95% TPR",
    "id_accuracy": "accuracy on known images",
    "unknown_disputed": "share of unknown disputed",
    "known_disputed": "share of known disputed",
    "seconds": "seconds, without cached work",
    "train_size": "labelled images",
    "accuracy": "accuracy on known images",
    "tnr_at_95_tpr_id_positive": "TNR at 95% TPR, ID positive",
    "detection_accuracy": "detection accuracy",
    "high_frequency_energy": "high-frequency energy",
    "test_size": "images in the batch",
    "ood_ratio": "share of unknown images",
    "learning_rate": "learning rate",
    "resize": "resizing method",
    "batch_size": "training batch size",
    "joint": "AUROC, classes shared or related",
    "disjoint": "AUROC, other classes",
}


def colour_of(detector: str) -> str:
    detector = detector.partition(" (")[0]  # a model may follow in brackets
    return _OF_DETECTORS.get(detector) or PALETTE[zlib.crc32(detector.encode()) % len(PALETTE)]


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


def legend_below(figure: Figure, axes: Any, columns: int = 5) -> None:
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, frameon=False, loc="outside lower center", ncols=columns)


def as_pdf(figure: Figure) -> bytes:
    with plt.rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(content := io.BytesIO(), format="pdf")
    return content.getvalue()
