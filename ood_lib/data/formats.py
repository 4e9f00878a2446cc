"""Readers for the file formats that data sets are published in."""

from __future__ import annotations

import gzip
import math
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from ood_lib.images.npz import Part, read_npz, reading

# Train, test, and class names by label. The images are an array or ``ImageFiles``.
Content = tuple[tuple[Any, np.ndarray] | None, tuple[Any, np.ndarray], dict[Any, str]]


def read_idx(path: Path) -> np.ndarray:
    """MNIST's format, plain or gzipped."""
    zipped = path.with_name(f"{path.name}.gz")
    path = zipped if zipped.exists() and not path.exists() else path
    with reading(path):
        content = path.read_bytes()
        if content[:2] == b"\x1f\x8b":
            content = gzip.decompress(content)
        if content[:3] != b"\0\0\x08":
            raise ValueError("not an IDX file of bytes")
        shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
        if len(values) != math.prod(shape):
            raise ValueError(f"{len(values):,} of {math.prod(shape):,} values")
        return values.reshape(shape)


class _ArraysOnly(pickle.Unpickler):
    """CIFAR is published as pickles. This rebuilds their arrays and refuses all other code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
        }
        key = (module.replace("._core", ".core"), name)
        if key not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return allowed[key]


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _ArraysOnly(file, encoding="latin1").load()


def read_cifar(paths: list[Path], label_key: str) -> Part:
    images, labels = [], []
    for path in paths:
        with reading(path):
            batch = read_npz(path) if path.suffix == ".npz" else _unpickle(path)
            images.append(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
            labels += list(batch[label_key])
    return np.concatenate(images), np.array(labels)


def read_cifar_names(path: Path, key: str) -> list[str]:
    with reading(path):
        return list(_unpickle(path)[key])


def read_svhn(path: Path) -> Part:
    with reading(path):
        content = scipy.io.loadmat(path)
        # The digit 0 is stored as 10.
        return content["X"].transpose(3, 0, 1, 2), content["y"].ravel().astype(np.int64) % 10


def read_lines(path: Path) -> list[str]:
    """Those of a text file that are not blank, stripped."""
    with reading(path):
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        if not lines:
            raise ValueError("it is empty")
        return lines
