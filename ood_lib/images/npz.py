"""Read NumPy's files, and name the fault of any data file that cannot be read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ood_lib.images.containers import rows_in_memory
from ood_lib.images.rows import SPLIT_WORD, Rows, find_roles
from ood_lib.support.errors import InputError

CHEST_FINDINGS = (
    "atelectasis cardiomegaly effusion infiltration mass nodule pneumonia pneumothorax "
    "consolidation edema emphysema fibrosis pleural hernia"
)


class DataFileError(InputError):
    """It is missing or damaged, and fetching it again would help."""

    def __init__(self, message: str, path: Path = Path()) -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise DataFileError(f"The data file {path} is missing. Check the path.", path)
    try:
        yield
    except InputError:
        raise
    except (PermissionError, MemoryError) as error:
        raise InputError(f"Cannot read {path}: {error!r}. Check its access and size.") from error
    except Exception as error:  # each format's library has its own kinds
        if re.search("Object arrays|Python objects", str(error)):
            fix = "Save plain arrays: labels.astype(str), and images of one size."
            raise InputError(f"{path} holds Python objects, which are unsafe. {fix}") from error
        fault = f"The data file {path} ({path.stat().st_size:,} bytes) is truncated or damaged"
        raise DataFileError(f"{fault}: {error}. Fetch or copy it again.", path) from error


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".npy") and not path.is_dir()


def read_npy(path: Path) -> np.ndarray:
    """Mapped, so that only the rows in use are read."""
    with reading(path):
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Keys in lower case. Object arrays, which need unpickling, are refused."""
    with reading(path), np.lib.npyio.NpzFile(path) as archive:  # type: ignore[arg-type]
        return {key.lower(): archive[key] for key in archive.files}


def rows_of_array_file(path: Path, name: str) -> Rows:
    if path.suffix.lower() == ".npy":
        return Rows(np.array(read_npy(path)))
    arrays, names = read_npz(path), {}
    for key, findings in arrays.items():
        is_labels = "labels" in find_roles([re.sub(SPLIT_WORD, "", key)])
        if is_labels and findings.ndim == 2 and findings.shape[1] > 1 and findings.max() == 1:
            # An image's only finding is its class. Those with none or several form a class each.
            counts, last = findings.sum(axis=1), findings.shape[1]
            arrays[key] = np.select([counts == 0, counts > 1], [last, last + 1], findings.argmax(1))
            names = {last: "none", last + 1: "several"}
    if path.name.lower().startswith("chestmnist"):
        names |= dict(enumerate(CHEST_FINDINGS.split()))
    rows = rows_in_memory(arrays, name)
    return replace(rows, class_names=names | rows.class_names, labels_from=path.name)
