"""Use, show and clear the cache. OOD_LIB_CACHE may hold other files, which are never touched."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from ood_lib.support.errors import InputError, check_choice, check_positive
from ood_lib.support.storage import cache_dir, digest, is_abandoned, read_cached, write_bundle
from ood_lib.support.text import parse_value

DIGEST = "[0-9a-f]{32}"
BUNDLE = rf"{DIGEST}[^/]*\.(safetensors|unfinished)"
ONE_BATCH = "-batch"  # in the name of a network that has learnt one batch
LIMITED = ("models", "data")
OUR_COLUMNS = b"fingerprint TEXT, vector BLOB, checksum INTEGER"


class Kind(NamedTuple):
    about: str
    names: str  # of our files, below the kind's folder


KINDS = {
    "models": Kind("trained and tuned networks, and the last epoch of unfinished ones", BUNDLE),
    "features": Kind("features and measures of images", r"[^/]+-v\d+\.sqlite(-journal)?"),
    "scores": Kind(
        "scores of networks that have learnt one batch, and notes for --dry-run", BUNDLE
    ),
    "data": Kind("prepared images", BUNDLE),
    "demo": Kind("stand-in image folders", rf"{DIGEST}/(train/[^/]+|new)/\d{{5,}}(-\w+)?\.png"),
}


def entry_of(kind: str, key: Iterable[Any]) -> Path:
    return cache_dir() / kind / f"{digest(*key)}-v1.safetensors"


def cached(kind: str, key: Iterable[Any], build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What ``build()`` returns, a dict of arrays and JSON values, from the disk if it is there.

    ``kind`` is one of KINDS. ``key`` lists all that determines the result.
    """
    path = entry_of(kind, key)
    if entry := read_cached(path, "cache entry", 1):
        plain, arrays = entry
        return plain | arrays
    values = build()
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    try:
        write_bundle(path, "cache entry", 1, plain, arrays)
    except InputError as error:  # which only costs the next run time
        warnings.warn(f"Nothing is cached. {error}", stacklevel=2)
    if kind != "scores":  # which are small
        keep_within_limit(but=path)
    return values


def limit() -> int:
    """In bytes."""
    gigabytes = parse_value(os.environ.get("OOD_LIB_CACHE_GB") or 20)
    check_positive("OOD_LIB_CACHE_GB", gigabytes)
    return int(gigabytes * 1e9)


def keep_within_limit(but: Path) -> None:
    """Delete trained networks and prepared images, those that a later run needs least first.

    A network that has learnt one batch goes before any other, since its scores are kept.
    """
    states = {}
    for path in (path for kind in LIMITED for path in (cache_dir() / kind).glob("*.*")):
        with suppress(FileNotFoundError):  # another process was quicker
            if re.fullmatch(BUNDLE, path.name) and not path.is_symlink():
                states[path] = path.stat()
    excess = sum(state.st_size for state in states.values()) - limit()
    for path in sorted(states, key=lambda p: (ONE_BATCH not in p.name, states[p].st_mtime)):
        with suppress(FileNotFoundError):
            if excess > 0 and path != but and _is_ours(path):
                path.unlink()
                excess -= states[path].st_size


class Usage(NamedTuple):
    files: int
    size: int

    def __str__(self) -> str:
        return f"{self.files:7,} file(s) {self.size / 1e6:10,.1f} MB"


def usage(kind: str) -> Usage:
    sizes = _own_files(kind)
    return Usage(len(sizes), sum(sizes.values()))


def clear(kind: str) -> Usage:
    """Return what was deleted. The kind's own folder stays, as a running process may need it."""
    sizes, root = _own_files(kind), cache_dir() / kind
    for file in sizes:
        file.unlink(missing_ok=True)
        with suppress(OSError):  # until a folder holds something else
            for folder in file.relative_to(root).parents[:-1]:
                (root / folder).rmdir()
    return Usage(len(sizes), sum(sizes.values()))


def _own_files(kind: str) -> dict[Path, int]:
    """With their sizes. Links are not ours."""
    check_choice("kind of cache", kind, KINDS)
    root, sizes = cache_dir() / kind, {}
    for path in root.rglob("*"):
        with suppress(FileNotFoundError):  # another process was quicker
            is_named_so = re.fullmatch(KINDS[kind].names, path.relative_to(root).as_posix())
            if is_abandoned(path) or (is_named_so and not path.is_symlink() and _is_ours(path)):
                sizes[path] = path.stat().st_size
    return sizes


def _is_ours(path: Path) -> bool:
    """Other programs name weights by a hash too. A damaged file with such a name is ours."""
    if path.suffix.startswith(".sqlite"):
        with path.with_suffix(".sqlite").open("rb") as database:
            return OUR_COLUMNS in database.read(8192)
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        return (file.metadata() or {}).get("format", "").startswith("ood_lib ")
    return True
