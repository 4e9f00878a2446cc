"""Features on disk, keyed by image content, shared between processes."""

from __future__ import annotations

import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np

from ood_lib.errors import InputError
from ood_lib.storage import cache_dir, make_folder

VERSION = 1  # raise it when decoding, resizing or pooling changes
Result = TypeVar("Result")
FIXES = {
    sqlite3.SQLITE_BUSY: "Stop the process that holds it",
    sqlite3.SQLITE_READONLY: "Make it writable",
}


class Entry(NamedTuple):
    fingerprint: str  # of the decoded pixels: equal for one picture in two file formats
    vector: np.ndarray


class FeatureCache:
    def __init__(self, name: str) -> None:
        self.path = make_folder(cache_dir() / "features") / f"{name}-v{VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, Entry]:
        wanted = set(keys)
        query = "SELECT key, fingerprint, vector, checksum FROM features WHERE key = ?"
        rows = self._use(lambda db: [row for key in wanted for row in db.execute(query, [key])])
        found = {
            key: Entry(fingerprint, np.frombuffer(blob, np.float32))
            for key, fingerprint, blob, checksum in rows
            if zlib.crc32(blob) == checksum
        }
        if len(found) < len(rows):
            warnings.warn(f"Rebuilding damaged entries of {self.path}.", stacklevel=2)
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        rows = [
            (key, fingerprint, vector.tobytes(), zlib.crc32(vector.tobytes()))
            for key, (fingerprint, vector) in entries.items()
        ]
        self._use(lambda db: db.executemany("REPLACE INTO features VALUES (?, ?, ?, ?)", rows))

    def _use(self, action: Callable[[sqlite3.Connection], Result], retry: bool = True) -> Result:
        make_folder(self.path.parent)
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as db, db:
                db.execute(
                    "CREATE TABLE IF NOT EXISTS features "
                    "(key TEXT PRIMARY KEY, fingerprint TEXT, vector BLOB, checksum INTEGER)"
                )
                return action(db)
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_DBMOVED and retry:  # another process cleared it
                return self._use(action, retry=False)
            # An OperationalError is a full disk or a lock: the file itself is sound.
            if isinstance(error, sqlite3.OperationalError) or not retry:
                fix = FIXES.get(code, "Free some space")
                raise InputError(
                    f"Cannot use the cache {self.path}: {error}. {fix}, or point OOD_LIB_CACHE at "
                    "another folder."
                ) from error
            warnings.warn(f"Rebuilding the damaged cache {self.path}.", stacklevel=2)
            self.path.unlink(missing_ok=True)
            return self._use(action, retry=False)
