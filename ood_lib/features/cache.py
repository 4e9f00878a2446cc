"""Features on disk, keyed by image content, shared between processes."""

from __future__ import annotations

import os
import re
import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ood_lib.errors import InputError
from ood_lib.storage import cache_dir, make_folder

VERSION = 1  # raise it when decoding, resizing or pooling changes
Result = TypeVar("Result")
# By SQLite's primary code: what can go wrong with a sound file. Anything else is damage.
FIXES = {
    sqlite3.SQLITE_FULL: "Free some space",
    sqlite3.SQLITE_IOERR: "Free some space",
    sqlite3.SQLITE_BUSY: "Stop the process that holds it",
    sqlite3.SQLITE_LOCKED: "Stop the process that holds it",
    sqlite3.SQLITE_READONLY: "Make it writable",
    sqlite3.SQLITE_CANTOPEN: "Make it writable",
}


class Entry(NamedTuple):
    fingerprint: str  # of the decoded pixels: equal for one picture in two file formats
    vector: np.ndarray


class FeatureCache:
    def __init__(self, name: str) -> None:
        self.path = make_folder(cache_dir() / "features") / f"{name}-v{VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, Entry]:
        wanted = set(keys)
        query = "SELECT fingerprint, vector, checksum FROM features WHERE key = ?"
        rows: list[Any] = self._use(
            lambda db: [(key, *row) for key in wanted for row in db.execute(query, [key])]
        )
        found = {
            key: Entry(fingerprint.decode(), np.frombuffer(blob, np.float32))
            for key, fingerprint, blob, checksum in rows
            if _is_sound(key, fingerprint, blob, checksum)
        }
        if len(found) < len(rows):
            warnings.warn(f"Rebuilding damaged entries of {self.path}.", stacklevel=2)
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        rows = [
            (
                key,
                fingerprint,
                vector.tobytes(),
                _checksum(key, fingerprint.encode(), vector.tobytes()),
            )
            for key, (fingerprint, vector) in entries.items()
        ]
        self._use(lambda db: db.executemany("REPLACE INTO features VALUES (?, ?, ?, ?)", rows))

    def _use(self, action: Callable[[sqlite3.Connection], Result], retry: bool = True) -> Result:
        make_folder(self.path.parent)
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as db, db:
                db.text_factory = bytes  # damaged text would not decode
                db.execute(
                    "CREATE TABLE IF NOT EXISTS features "
                    "(key TEXT PRIMARY KEY, fingerprint TEXT, vector BLOB, checksum INTEGER)"
                )
                return action(db)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_DBMOVED and retry:  # another process cleared it
                return self._use(action, retry=False)
            # One byte of the header can mark a file as read-only.
            is_marked = code == sqlite3.SQLITE_READONLY and os.access(self.path, os.W_OK)
            if (code & 0xFF in FIXES and not is_marked) or not retry:
                fix = FIXES.get(code & 0xFF, "Delete it")
                raise InputError(
                    f"Cannot use the cache {self.path}: {error}. {fix}, or point OOD_LIB_CACHE at "
                    "another folder."
                ) from error
            warnings.warn(f"Rebuilding the damaged cache {self.path}.", stacklevel=2)
            self.path.unlink(missing_ok=True)
            return self._use(action, retry=False)


def _checksum(key: str, fingerprint: bytes, blob: bytes) -> int:
    return zlib.crc32(blob, zlib.crc32(key.encode() + fingerprint))


def _is_sound(key: str, fingerprint: Any, blob: Any, checksum: Any) -> bool:
    if not (isinstance(fingerprint, bytes) and isinstance(blob, bytes)):
        return False
    if checksum == _checksum(key, fingerprint, blob):
        return True
    # Release 0.1.0 checked the vector alone.
    return checksum == zlib.crc32(blob) and bool(re.fullmatch(b"([0-9a-f]{32})?", fingerprint))
