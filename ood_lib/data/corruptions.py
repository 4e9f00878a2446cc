"""The 15 corruptions of Hendrycks and Dietterich (2019): published files, or generated."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.data import distortions
from ood_lib.data.pool import Part
from ood_lib.images.npz import read_npy
from ood_lib.images.resizing import check_pixels
from ood_lib.support.errors import InputError, check_seed, unknown_name
from ood_lib.support.storage import data_dir

SEVERITIES = (1, 2, 3, 4, 5)
# By severity, the constants that CIFAR-10-C was made with. distortions.py names them.
_CONSTANTS: dict[str, list[Any]] = {
    "gaussian_noise": [0.04, 0.06, 0.08, 0.09, 0.10],
    "shot_noise": [500, 250, 100, 75, 50],
    "impulse_noise": [0.01, 0.02, 0.03, 0.05, 0.07],
    "defocus_blur": [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    "glass_blur": [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)],
    "motion_blur": [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    "zoom_blur": [7, 12, 16, 21, 26],
    "snow": [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    "frost": [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    "fog": [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    "brightness": [0.05, 0.1, 0.15, 0.2, 0.3],
    "contrast": [0.75, 0.5, 0.4, 0.3, 0.15],
    "elastic_transform": [
        (0, 0, 0.08),
        (0.05, 0.2, 0.07),
        (0.08, 0.06, 0.06),
        (0.1, 0.04, 0.05),
        (0.1, 0.03, 0.03),
    ],
    "pixelate": [0.95, 0.9, 0.85, 0.75, 0.65],
    "jpeg_compression": [80, 65, 58, 50, 40],
}
CORRUPTIONS = tuple(_CONSTANTS)
PUBLISHED_FOLDERS = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C"}
VALUES_AT_ONCE = 2**19  # small enough for the processor's cache


def find_corruption(name: str) -> str:
    """The name as CIFAR-C's files spell it."""
    spelled = str(name).strip().lower().replace("-", "_")
    if spelled not in CORRUPTIONS:
        raise unknown_name("corruption", name, CORRUPTIONS)
    return spelled


def find_severity(severity: object) -> int:
    if str(severity).strip() not in map(str, SEVERITIES):
        raise InputError(f"A severity is 1, 2, 3, 4 or 5, as in cifar10+snow@5, not {severity!r}.")
    return int(str(severity))


def corrupt(images: np.ndarray, corruption: str, severity: int, seed: int = 0) -> np.ndarray:
    """uint8 images of shape (N, height, width, 1 or 3), each with a random draw of its own."""
    corruption, severity = find_corruption(corruption), find_severity(severity)
    check_seed(seed)
    check_pixels(images)
    if images.shape[3] not in (1, 3):
        raise InputError("Corruptions need grey or RGB images. Drop the alpha channel.")
    distort, constants = getattr(distortions, corruption), _CONSTANTS[corruption][severity - 1]
    constants = constants if isinstance(constants, tuple) else (constants,)
    random = np.random.default_rng([seed, CORRUPTIONS.index(corruption), severity])
    result = np.empty(images.shape, np.uint8)
    step = max(1, VALUES_AT_ONCE // int(np.prod(images.shape[1:])))
    for start in range(0, len(images), step):
        batch = np.divide(images[start : start + step], 255, dtype=np.float32)
        result[start : start + step] = distortions.to_bytes(distort(batch, random, *constants))
    return result


def published_file(source: str, corruption: str | None) -> Path | None:
    path = data_dir() / PUBLISHED_FOLDERS.get(source, "") / f"{corruption}.npy"
    return path if source in PUBLISHED_FOLDERS and path.exists() else None


def read_published(path: Path, severity: int) -> Part:
    """A file holds the test split five times over, from the mildest severity to the worst."""
    images, labels = read_npy(path), read_npy(path.with_name("labels.npy"))
    size, rest = divmod(len(images), len(SEVERITIES))
    if rest or len(labels) != len(images) or images.ndim != 4 or images.dtype != np.uint8:
        raise InputError(
            f"{path} holds {images.dtype} of shape {images.shape} for {len(labels):,} labels, "
            "not five severities of one set of images. Fetch the published files again."
        )
    rows = slice((severity - 1) * size, severity * size)
    return images[rows], labels[rows].astype(np.int64)
