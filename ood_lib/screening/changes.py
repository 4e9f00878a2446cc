"""Say in words how some new images differ from known ones in the way that they were taken."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from ood_lib.images.decode import stored_size
from ood_lib.images.table import ImageTable

FEWEST_PAIRS = 5
# For each measure: what less of it and more of it are called, and the least change worth naming.
WORDS = [
    ("darker", "brighter", 0.08),
    ("lower in contrast", "higher in contrast", 0.25),
    ("paler in colour", "stronger in colour", 0.06),
    ("bluer", "redder", 0.05),
    ("blurrier", "sharper or noisier", 0.25),
    ("less compressed", "more compressed", 0.4),
    ("lower in resolution", "higher in resolution", 0.15),
]


def show_processing(changes: list[str]) -> bool:
    """Is one of them a change that no subject brings about?"""
    return "more compressed" in changes or "lower in resolution" in changes


def describe_changes(new: ImageTable, twins: ImageTable) -> list[str]:
    """Each new image is set against its known twin. A change counts if four in five show it."""
    if len(new) < FEWEST_PAIRS:
        return []
    pairs = [(_measures(new, row), _measures(twins, row)) for row in range(len(new))]
    changes = np.array([a - b for a, b in pairs if a is not None and b is not None])
    if len(changes) < FEWEST_PAIRS:
        return []
    found = []
    for change, (less, more, least) in zip(changes.T, WORDS, strict=True):
        low, middle, high = np.quantile(change, [0.2, 0.5, 0.8])
        if abs(middle) > least and low * high > 0:
            found.append((abs(middle) / least, more if middle > 0 else less))
    return [word for _, word in sorted(found, reverse=True)]


def _measures(images: ImageTable, row: int) -> np.ndarray | None:
    """In the order of WORDS. Ratios are taken as logarithms."""
    if images.pictures is None or (image := images.open(row, 1024)) is None or min(image.size) < 2:
        return None
    steps = abs(np.diff(np.asarray(image.convert("L"), float), axis=1)).mean(axis=0) + 0.1
    blockiness = steps[7::8].mean() / steps.mean() if len(steps) > 16 else 1  # JPEG's grid
    image = image.convert("RGB")
    image.thumbnail((224, 224))  # finer detail reaches no backbone by default
    pixels = np.asarray(image) / 255
    grey = pixels.mean(axis=2)
    fine, coarse = (np.std(grey - ndimage.gaussian_filter(grey, width)) + 1e-3 for width in (1, 4))
    return np.array(
        [
            grey.mean(),
            np.log((grey.std() + 0.01) / (grey.mean() + 0.01)),
            np.ptp(pixels, axis=2).mean() / (grey.mean() + 0.01),
            (pixels[..., 0] - pixels[..., 2]).mean() / (grey.mean() + 0.01),
            2 * np.log(fine / coarse),
            np.log(blockiness),
            np.log(np.prod(stored_size(images.pictures[row]))) / 2,
        ]
    )
