"""Read images and labels from NumPy's files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ood_lib.errors import InputError

Part = tuple[np.ndarray, np.ndarray]  # images, labels


class DataFileError(InputError):
    """It is missing or damaged, and fetching it again would help."""

    def __init__(self, message: str, path: Path = Path()) -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise DataFileError(
            f"The data file {path} is missing. Restore it, or check the path.", path
        )
    try:
        yield
    except InputError:
        raise
    except (PermissionError, MemoryError) as error:
        raise InputError(
            f"Cannot read {path}: {error!r}. Check its permissions and size."
        ) from error
    except Exception as error:  # each format's library has its own kinds
        if re.search("allow_pickle|Python objects", str(error)):
            raise InputError(
                f"{path} holds Python objects, which are not safe to load. Save plain arrays: "
                "labels.astype(str), and images of one size."
            ) from error
        raise DataFileError(
            f"The data file {path} ({path.stat().st_size:,} bytes) is truncated or damaged: "
            f"{error}. Delete it and fetch it again.",
            path,
        ) from error


def read_npy(path: Path) -> np.ndarray:
    """Mapped, so that only the rows in use are read."""
    with reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Keys in lower case. Object arrays, which need unpickling, are refused."""
    with reading(path), path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("not a zip archive of arrays, as numpy.savez writes")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            return {key.lower(): archive[key] for key in archive.files}
