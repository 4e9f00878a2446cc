"""Features on disk, keyed by image content, shared between processes."""

from __future__ import annotations

import os
import sqlite3
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from ood_lib.support.cache import limit
from ood_lib.support.storage import cache_dir

VERSION = 1  # raise it when decoding, resizing or pooling changes
# By SQLite's primary code: what can go wrong with a sound file. Anything else is damage.
FIXES = dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR), "Free some space")
FIXES |= dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED), "Stop the process that has it")
FIXES |= dict.fromkeys((sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN), "Make it writable")
COLUMNS = "key TEXT PRIMARY KEY, fingerprint TEXT, vector BLOB, checksum INTEGER"
OLDEST_OUT = "DELETE FROM features WHERE rowid <= (SELECT max(rowid) FROM features) - ?"
SHARE_OF_THE_LIMIT = 0.25  # for each backbone


class Entry(NamedTuple):
    fingerprint: str  # of the decoded pixels: equal for one picture in two file formats
    vector: np.ndarray


class FeatureCache:
    def __init__(self, name: str) -> None:
        self.path = cache_dir() / "features" / f"{name}-v{VERSION}.sqlite"

    def get(self, keys: Iterable[str]) -> dict[str, Entry]:
        query = "SELECT fingerprint, vector, checksum FROM features WHERE key = ?"
        wanted, found = set(keys), {}
        if not os.path.isfile(self.path):
            return {}
        rows = self._use(lambda db: {k: row for k in wanted for row in db.execute(query, [k])})
        for key, (fingerprint, blob, checksum) in rows.items():
            if _is_sound(key, fingerprint, blob, checksum):
                found[key] = Entry(fingerprint.decode(), np.frombuffer(blob, np.float32))
        if len(found) < len(rows):
            warnings.warn(f"Rebuilding damaged entries of {self.path}.", stacklevel=2)
        return found

    def put(self, entries: dict[str, Entry]) -> None:
        rows = []
        for key, (fingerprint, vector) in entries.items():
            blob = vector.tobytes()
            rows.append((key, fingerprint, blob, zlib.crc32((key + fingerprint).encode() + blob)))

        def write(db: sqlite3.Connection) -> None:
            db.executemany("REPLACE INTO features VALUES (?, ?, ?, ?)", rows)
            # SQLite fills the pages of the oldest rows again, so the file stops growing.
            most = SHARE_OF_THE_LIMIT * limit() / max((len(row[2]) for row in rows), default=1)
            db.execute(OLDEST_OUT, [int(most)])

        self._use(write)

    def _use(self, action: Callable[[sqlite3.Connection], Any], retry: bool = True) -> Any:
        """A cache that cannot be used holds nothing, which only costs time."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60)) as db, db:
                db.text_factory = bytes  # damaged text would not decode
                db.execute(f"CREATE TABLE IF NOT EXISTS features ({COLUMNS})")
                return action(db)
        except OSError as error:
            return _do_without(error, "Make it writable")
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_DBMOVED and retry:  # another process cleared it
                return self._use(action, retry=False)
            # One byte of the header can mark a file as read-only.
            is_marked = code == sqlite3.SQLITE_READONLY and os.access(self.path, os.W_OK)
            if (code & 0xFF in FIXES and not is_marked) or not retry:
                return _do_without(error, FIXES.get(code & 0xFF, f"Delete {self.path.name}"))
            warnings.warn(f"Rebuilding the damaged cache {self.path}.", stacklevel=2)
            with suppress(OSError):
                self.path.unlink()
            return self._use(action, retry=False)


def _do_without(error: Exception, fix: str) -> dict[str, Any]:
    problem = f"Features are not cached in {cache_dir()}: {error}"
    warnings.warn(f"{problem}. {fix}, or set OOD_LIB_CACHE.", stacklevel=2)
    return {}


def _is_sound(key: str, fingerprint: Any, blob: Any, checksum: Any) -> bool:
    if not (isinstance(fingerprint, bytes) and isinstance(blob, bytes)):
        return False
    return checksum == zlib.crc32(key.encode() + fingerprint + blob)
