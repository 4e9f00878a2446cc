"""Where files go, and how they are written without loss."""

from __future__ import annotations

import errno
import functools
import hashlib
import json
import mmap
import os
import re
import shutil
import tempfile
import time
import uuid
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors
import safetensors.numpy
from filelock import FileLock

from ood_lib.support.errors import InputError

PathLike = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]
BUNDLE_MARK = b'"format":"ood_lib '
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
SECONDS_UNTIL_ABANDONED = 600
# safetensors limits its metadata to 100 MB, so a longer header is stored as an array of this name.
LONG_HEADER, LONGEST_IN_METADATA = "__header__", 10_000_000


def user_path(path: PathLike) -> Path:
    """With ``~`` expanded. A name such as ``~draft.png``, which is no user's, stays as it is."""
    return Path(os.path.expanduser(path))


def cache_dir() -> Path:
    return user_path(os.environ.get("OOD_LIB_CACHE") or platformdirs.user_cache_dir("ood_lib"))


def data_dir() -> Path:
    return user_path(os.environ.get("OOD_LIB_DATA") or platformdirs.user_data_dir("ood_lib"))


def digest(*parts: Any) -> str:
    """Hash arrays by content, and anything else by its JSON form."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(to_json(part, sort_keys=True).encode())
    return hasher.hexdigest()[:32]


def to_json(value: Any, **options: Any) -> str:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.generic | np.ndarray) else os.fspath(item)

    return json.dumps(value, default=plain, **options)


def explain(error: Exception) -> str:
    """The error's message, with a fix if the cause is a full disk."""
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return f"Cannot write {error.filename or 'a file'}: {error.strerror}. Free some space."
    return str(error)


def download_error(error: Exception, otherwise: str) -> InputError:
    """A full disk must not pass for a missing connection."""
    is_full = isinstance(error, OSError) and error.errno in DISK_FULL
    return InputError(explain(error) if is_full else otherwise)


def _cannot_write(path: Path, error: OSError) -> InputError:
    fix = "Free some space" if error.errno in DISK_FULL else "Choose a place you can write to"
    return InputError(f"Cannot write {path}: {error.strerror}. {fix}.")


def make_folder(path: PathLike) -> Path:
    """Create a folder, so that a wrong destination fails before the work and not after it."""
    folder = user_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    except OSError as error:
        raise _cannot_write(folder, error) from error
    return folder


def is_partial(path: Path) -> bool:
    return bool(re.fullmatch(r"\.[0-9a-f]{32}\.partial", path.name))


def is_abandoned(path: Path) -> bool:
    """Whether a killed writer left it. Age tells that even of a writer on another machine."""
    return is_partial(path) and time.time() - path.stat().st_mtime > SECONDS_UNTIL_ABANDONED


@functools.lru_cache(maxsize=4096)
def _remove_abandoned_once(folder: Path) -> None:
    for path in folder.glob(".*.partial"):
        with suppress(OSError):
            if is_abandoned(path):
                path.unlink()


def check_replaceable(path: PathLike, mark: bytes = BUNDLE_MARK) -> None:
    """Refuse a file that lacks the ``mark`` which ours have: a slip in a name must lose nothing."""
    if not ((path := user_path(path)).is_file() and path.stat().st_size):
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(mark) < 0:
            raise InputError(f"{path} was not written by ood_lib. Move it, or choose another name.")


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """A reader sees the old file or the whole new one, never a part. A link stays a link."""
    target = Path(os.path.realpath(user_path(path)))
    replace_files(target.parent, {target.name: content})


def turn_to_write(path: Path) -> FileLock:
    """Makes this machine's processes take turns at a path, and leaves no file there."""
    name = digest(Path.home(), os.path.realpath(path))
    return FileLock(Path(tempfile.gettempdir(), f"ood-lib-{name}.lock"), is_singleton=True)


def replace_files(folder: PathLike, contents: Mapping[str, str | bytes]) -> None:
    """Write files that belong together. After a failure, all the old ones are still there.

    Not even a killed writer leaves old and new files side by side. The first of ``contents`` is
    the first to go and the last to come, so a reader that finds it has a whole group.
    """
    folder = make_folder(folder)
    _remove_abandoned_once(folder)
    fresh = {folder / name: folder / f".{uuid.uuid4().hex}.partial" for name in contents}
    target = folder
    try:
        for target, content in zip(fresh, contents.values(), strict=True):
            _write_through(fresh[target], content)
            with suppress(OSError):  # there is no old file, or the disk knows no modes
                shutil.copymode(target, fresh[target])
        if len(fresh) == 1:
            fresh[target].replace(target)
        else:
            with turn_to_write(folder):
                _swap(fresh)
    except OSError as error:
        raise _cannot_write(Path(error.filename2 or target), error) from error
    finally:
        for partial in fresh.values():
            partial.unlink(missing_ok=True)


def _swap(fresh: Mapping[Path, Path]) -> None:
    old = {t: t.with_name(f".{uuid.uuid4().hex}.partial") for t in fresh if t.is_file()}
    with ExitStack() as undo:
        for target in old:
            target.replace(old[target])
            undo.callback(old[target].replace, target)
        for target in reversed(list(fresh)):
            fresh[target].replace(target)
            undo.callback(target.unlink)
        undo.pop_all()
    for partial in old.values():
        partial.unlink(missing_ok=True)


def _write_through(path: Path, content: str | bytes) -> None:
    # A file name that is not valid Unicode must not cost the user the whole result.
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": value for name, value in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in arrays.items() if name.startswith(start)}


def _checksum(header: dict[str, Any], arrays: Arrays) -> str:
    return digest(header, sorted(arrays), *(arrays[name] for name in sorted(arrays)))


def write_bundle(
    path: PathLike, kind: str, version: int, header: dict[str, Any], arrays: Arrays
) -> None:
    """Store arrays and a JSON header as one safetensors file, which holds no code."""
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    metadata = {
        "format": f"ood_lib {kind}",
        "version": str(version),
        "header": to_json(header),
        "checksum": _checksum(header, arrays),
    }
    if len(metadata["header"]) > LONGEST_IN_METADATA:
        arrays[LONG_HEADER] = np.frombuffer(metadata.pop("header").encode(), np.uint8)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_bundle(path: PathLike, kind: str, version: int) -> tuple[dict[str, Any], Arrays]:
    if not (path := user_path(path)).is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved {kind}.")
    damaged = InputError(f"{path} is damaged or is not a saved {kind}. Save or copy it again.")
    try:
        with safetensors.safe_open(os.fspath(path), "np") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        text = metadata.get("header") or arrays.pop(LONG_HEADER).tobytes()
        header, stored_version = json.loads(text), int(metadata["version"])
        stored_format, checksum = metadata["format"], metadata["checksum"]
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError) as error:
        raise damaged from error
    if stored_format != f"ood_lib {kind}":
        raise InputError(
            f"{path} holds a {stored_format.removeprefix('ood_lib ')}, but a {kind} is needed. "
            "Files from detect open with CalibratedDetector.load, and others with ood_lib.load."
        )
    if stored_version > version:
        raise InputError(
            f"{path} has format version {stored_version}, and this release reads up to "
            f"{version}. Upgrade ood_lib."
        )
    if checksum != _checksum(header, arrays):
        raise damaged
    return header, arrays


def read_cached(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Arrays] | None:
    """None where a cache entry is missing or damaged, and has to be made."""
    try:
        with suppress(OSError):  # the longest unused entries are the first to go
            os.utime(path)
        return read_bundle(path, kind, version) if path.exists() else None
    except InputError:
        if path.exists():  # and was not removed just now, by a process that finished first
            warnings.warn(f"The cache entry {path} is damaged; making it again.", stacklevel=2)
        return None
