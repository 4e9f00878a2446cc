"""Read images and labels from NumPy's files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.errors import InputError

Part = tuple[np.ndarray, np.ndarray]  # images, labels
NPZ_KEYS = (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
UNSPLIT_NPZ_KEYS = (("images", "labels"), ("x", "y"), ("data", "target"), ("arr_0", "arr_1"))
CHEST_FINDINGS = (
    "atelectasis cardiomegaly effusion infiltration mass nodule pneumonia pneumothorax "
    "consolidation edema emphysema fibrosis pleural hernia"
)


class DataFileError(InputError):
    """It is missing or damaged, and fetching it again would help."""

    def __init__(self, message: str, path: Path = Path()) -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise DataFileError(
            f"The data file {path} is missing. Restore it, or check the path.", path
        )
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's library has its own kinds
        raise DataFileError(
            f"The data file {path} ({path.stat().st_size:,} bytes) is truncated or damaged: "
            f"{error}. Delete it and fetch it again.",
            path,
        ) from error


def read_npy(path: Path) -> np.ndarray:
    """Mapped, so that only the rows in use are read."""
    with reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Keys in lower case. Object arrays, which need unpickling, are refused."""
    with reading(path), path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("not a zip archive of arrays, as numpy.savez writes")
        file.seek(0)
        try:
            with np.load(file, allow_pickle=False) as archive:
                return {key.lower(): archive[key] for key in archive.files}
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{path} holds Python objects, which are not safe to load. Save plain arrays: "
                "labels.astype(str), and images of one size."
            ) from error


def npz_parts(path: Path) -> tuple[list[Part], dict[Any, str]]:
    """One part, or a training and a test part; and the class names."""
    arrays = (
        {"images": np.array(read_npy(path))} if path.suffix.lower() == ".npy" else read_npz(path)
    )
    if len(arrays) == 1:  # whatever its name
        arrays = dict(zip(["images"], arrays.values(), strict=True))
    names = dict(enumerate(arrays["class_names"].astype(str))) if "class_names" in arrays else {}
    layouts = [[(x.format(s), y.format(s)) for s in ("train", "test")] for x, y in NPZ_KEYS]
    for layout in (*layouts, *([keys] for keys in UNSPLIT_NPZ_KEYS)):
        parts = [
            (arrays[images], arrays.get(labels, np.zeros(arrays[images].shape[:1], np.int64)))
            for images, labels in layout
            if images in arrays
        ]
        if parts and all(_is_multi_label(labels) for _, labels in parts):
            columns = parts[0][1].shape[1]
            if not names and path.name.lower().startswith("chestmnist"):
                names = dict(enumerate(CHEST_FINDINGS.split()))
            names |= {columns: "none", columns + 1: "several"}
            return [(images, _one_label_each(labels)) for images, labels in parts], names
        if parts:
            return parts, names
    raise InputError(
        f"{path} holds the arrays {sorted(arrays)}. Name them images and labels, or "
        "train_images, train_labels, test_images and test_labels."
    )


def _is_multi_label(labels: np.ndarray) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1 and bool(np.isin(labels, (0, 1)).all())


def _one_label_each(findings: np.ndarray) -> np.ndarray:
    """An image's only finding. Those with none and those with several form a class each."""
    counts, columns = findings.sum(axis=1), findings.shape[1]
    return np.select([counts == 0, counts > 1], [columns, columns + 1], findings.argmax(axis=1))
