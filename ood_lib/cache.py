"""Use, show and clear the cache. OOD_LIB_CACHE may hold other files, which are never touched."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from ood_lib.errors import check_choice
from ood_lib.storage import cache_dir, digest, is_abandoned, is_partial, read_cached, write_bundle

DIGEST = "[0-9a-f]{32}"
BUNDLE = rf"{DIGEST}[^/]*\.(safetensors|unfinished)"
USUAL_DATABASES = r"(-float32|-bfloat16|-int8|^resolution\d+)-v\d+\."
OUR_COLUMNS = b"fingerprint TEXT, vector BLOB, checksum INTEGER"


class Kind(NamedTuple):
    about: str
    names: str  # of our files, below the kind's folder
    folders: str = ""  # that we make there


KINDS = {
    "models": Kind("trained and tuned networks, and the last epoch of unfinished ones", BUNDLE),
    "features": Kind("features and measures of images", r"[^/]+-v\d+\.sqlite(-journal)?"),
    "scores": Kind("detectors' scores", BUNDLE),
    "data": Kind("prepared images", BUNDLE),
    "demo": Kind(
        "stand-in image folders",
        rf"{DIGEST}/(train/class-[^/]*/\d{{5,}}|new/\d{{5,}}-(un)?known)\.png",
        rf"{DIGEST}(/new|/train(/class-[^/]*)?)?",
    ),
}


def cached(kind: str, key: Iterable[Any], build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """What ``build()`` returns, a dict of arrays and JSON values, from the disk if it is there.

    ``kind`` is one of KINDS. ``key`` lists all that determines the result.
    """
    path = cache_dir() / kind / f"{digest(*key)}-v1.safetensors"
    if entry := read_cached(path, "cache entry", 1):
        plain, arrays = entry
        return plain | arrays
    values = build()
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    plain = {name: value for name, value in values.items() if name not in arrays}
    write_bundle(path, "cache entry", 1, plain, arrays)
    return values


class Usage(NamedTuple):
    files: int
    size: int

    def __str__(self) -> str:
        return f"{self.files:7,} file(s) {self.size / 1e6:10,.1f} MB"


def usage(kind: str) -> Usage:
    sizes = _contents(kind)[0]
    return Usage(len(sizes), sum(sizes.values()))


def clear(kind: str) -> Usage:
    """Return what was deleted. The kind's own folder stays, as a running process may need it."""
    sizes, folders = _contents(kind)
    for file in sizes:
        file.unlink(missing_ok=True)
    for folder in reversed(folders):
        with suppress(OSError):  # it holds something of the user's
            folder.rmdir()
    return Usage(len(sizes), sum(sizes.values()))


def _contents(kind: str) -> tuple[dict[Path, int], list[Path]]:
    """Our files with their sizes, and our subfolders, outermost first. Links are not ours."""
    check_choice("kind of cache", kind, KINDS)
    root = cache_dir() / kind
    sizes, folders = {}, []

    def matches(pattern: str, path: Path) -> bool:
        name = path.relative_to(root).as_posix()
        return bool(re.fullmatch(pattern, name)) and not path.is_symlink()

    for parent, subfolders, files in os.walk(root):
        subfolders[:] = [s for s in subfolders if matches(KINDS[kind].folders, Path(parent, s))]
        folders += [Path(parent, name) for name in subfolders]
        for path in (Path(parent, name) for name in files):
            with suppress(FileNotFoundError):  # another process was quicker
                named_by_us = matches(KINDS[kind].names, path) and not _is_foreign(path)
                if named_by_us or (is_partial(path) and is_abandoned(path)):
                    sizes[path] = path.stat().st_size
    return sizes, folders


def _is_foreign(path: Path) -> bool:
    """Other programs name weights by a hash too. A damaged file with such a name is ours."""
    if path.suffix.startswith(".sqlite"):
        if re.search(USUAL_DATABASES, path.name):
            return False
        with path.with_suffix(".sqlite").open("rb") as database:
            return OUR_COLUMNS not in database.read(8192)
    if path.suffix != ".safetensors":
        return False
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            return not (file.metadata() or {}).get("format", "").startswith("ood_lib ")
    except safetensors.SafetensorError:
        return False
