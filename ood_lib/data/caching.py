"""Keep prepared images: in memory for this process, and on disk for the next."""

from __future__ import annotations

import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from ood_lib.cache import cached
from ood_lib.storage import PathLike, digest

VERSION = 2  # raise it when decoding, cropping, resizing or a corruption changes
MEMORY_BYTES = 2**30
MEMORY_ENTRIES = 256
Value = TypeVar("Value")

_kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
_lock = threading.Lock()


def stamp(paths: Iterable[PathLike]) -> str:
    """Changes when one of the files is replaced, moved, removed or made readable."""

    def state(path: PathLike) -> tuple[int, ...] | None:
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_mode

    return digest([(os.path.abspath(path), state(path)) for path in paths])


def fingerprints(images: np.ndarray) -> list[bytes]:
    """Equal for equal images, and small whatever their size."""
    return [hashlib.sha256(image.tobytes()).digest() for image in images]


def in_memory(
    key: Hashable,
    build: Callable[[], Value],
    arrays_of: Callable[[Any], Iterable[np.ndarray]] = lambda array: [array],
) -> Value:
    """Callers share the value, so its arrays are read-only. The longest unused goes first."""
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key][0]
    value = build()
    arrays = list(arrays_of(value))
    for array in arrays:
        array.flags.writeable = False
    if (size := sum(array.nbytes for array in arrays)) <= MEMORY_BYTES:
        with _lock:
            _kept[key] = value, size
            while len(_kept) > MEMORY_ENTRIES or sum(n for _, n in _kept.values()) > MEMORY_BYTES:
                _kept.popitem(last=False)
    return value


def on_disk(key: Iterable[Any], build: Callable[[], np.ndarray]) -> np.ndarray:
    return cached("data", (VERSION, *key), lambda: {"images": build()})["images"]
