"""Images inside an LMDB database, as LSUN is published."""

from __future__ import annotations

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data.caching import stamp
from ood_lib.data.files import ImageFiles
from ood_lib.errors import InputError
from ood_lib.images.decode import decode, to_rgb
from ood_lib.images.files import explained

_one_reader = threading.Lock()  # a process may have a database open only once


@contextmanager
def _transaction(database: Path) -> Iterator[Any]:
    try:
        import lmdb
    except ImportError as error:
        raise InputError(
            f"Reading {database} needs the lmdb package. Run pip install lmdb, or export its "
            "images to a folder."
        ) from error
    try:
        with _one_reader, lmdb.open(str(database), readonly=True, lock=False) as opened:
            # Reading past the end of a mapped file would kill the process.
            size = (opened.info()["last_pgno"] + 1) * opened.stat()["psize"]
            if (database / "data.mdb").stat().st_size < size:
                raise lmdb.Error(f"it should have {size:,} bytes")
            with opened.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        raise InputError(
            f"The database {database} is truncated or damaged: {error}. Fetch it again."
        ) from error


@dataclass(frozen=True)
class LmdbImages(ImageFiles):
    """``paths`` holds the database's keys."""

    database: Path = Path()

    @classmethod
    def in_database(cls, database: Path, image_shape: tuple[int, ...]) -> LmdbImages:
        with _transaction(database) as transaction:
            keys = [key.decode("latin1") for key in transaction.cursor().iternext(values=False)]
        return cls(np.array(keys, object), image_shape, database=database.absolute())

    def _state(self) -> Any:
        return stamp([self.database / "data.mdb"]), self.paths.tolist()

    def _decode(self, path: str) -> Image.Image:
        with _transaction(self.database) as transaction:
            content = io.BytesIO(transaction.get(path.encode("latin1")))
        with explained():
            return to_rgb(decode(content))
