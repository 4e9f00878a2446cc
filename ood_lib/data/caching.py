"""Keep prepared images: in memory for this process, and on disk for the next."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from ood_lib.support.cache import cached
from ood_lib.support.storage import PathLike, digest

VERSION = 2  # raise it when decoding, cropping, resizing or a corruption changes
MEMORY_BYTES = 2**30
Value = TypeVar("Value")
_kept: dict[Hashable, Any] = {}  # in the order of their last use


def stamp(paths: Iterable[PathLike]) -> str:
    """Changes when one of the files is replaced, moved, removed or made readable."""
    states: dict[str, Any] = dict.fromkeys(map(os.path.abspath, paths))
    for path in states:
        with suppress(OSError):
            status = os.stat(path)
            states[path] = status.st_size, status.st_mtime_ns, status.st_mode
    return digest(list(states.items()))


def fingerprints(images: np.ndarray) -> list[bytes]:
    """Equal for equal images, and small whatever their size."""
    return [hashlib.sha256(image.tobytes()).digest() for image in images]


def in_memory(key: Hashable, build: Callable[[], Value]) -> Value:
    """Callers share the value, which has ``nbytes``. The longest unused is forgotten first."""
    value: Any = _kept.pop(key) if key in _kept else build()
    if value.nbytes <= MEMORY_BYTES:
        _kept[key] = value
        while sum(each.nbytes for each in list(_kept.values())) > MEMORY_BYTES:
            del _kept[next(iter(_kept))]
    return value


def on_disk(key: Iterable[Any], build: Callable[[], np.ndarray]) -> np.ndarray:
    return cached("data", (VERSION, *key), lambda: {"images": build()})["images"]
