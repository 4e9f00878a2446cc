"""Readers for the file formats and the folders that data sets are published in."""

from __future__ import annotations

import gzip
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.data.pool import Part, Source
from ood_lib.images.files import ImageFile, has_image_suffix
from ood_lib.images.folders import list_files
from ood_lib.images.npz import read_npz, reading
from ood_lib.support.errors import InputError


def read_idx(folder: Path, prefix: str) -> Part:
    """MNIST's format, plain or gzipped."""

    def read(path: Path) -> np.ndarray:
        zipped = path.with_name(f"{path.name}.gz")
        path = zipped if zipped.exists() and not path.exists() else path
        with reading(path):
            content = path.read_bytes()
            if content[:2] == b"\x1f\x8b":
                content = gzip.decompress(content)
            shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)

    images = read(folder / f"{prefix}-images-idx3-ubyte")
    return images, read(folder / f"{prefix}-labels-idx1-ubyte")


class _ArraysOnly(pickle.Unpickler):
    """CIFAR is published as pickles. This rebuilds their arrays and refuses all other code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
        }
        if (key := f"{module}.{name}".replace("._core", ".core")) not in allowed:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return allowed[key]


def read_batch(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        is_npz = path.suffix == ".npz"
        return read_npz(path) if is_npz else _ArraysOnly(file, encoding="latin1").load()


def read_cifar(paths: Iterable[Path], label_key: str = "labels") -> Part:
    images, labels = [], []
    for path in paths:
        with reading(path):
            batch = read_batch(path)
            images.append(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
            labels += list(batch[label_key])
    return np.concatenate(images), np.array(labels)


def read_words(path: Path) -> list[list[str]]:
    """Of each line that is not blank."""
    with reading(path):
        return list(filter(None, map(str.split, path.read_text("utf-8-sig").splitlines())))


def read_folder(folder: Path, listing: Path | None = None) -> Part:
    """Files, labelled by their subfolder or by a list of "name label" lines."""
    files = list_files(folder)[0]
    names = [name for name in files if has_image_suffix(name) and "/." not in f"/{name}"]
    if not names:
        raise InputError(f"The folder {folder} holds no images. Unpack the data set into it.")
    labels = {name: name.split("/")[0] if "/" in name else "" for name in names}
    if listing:
        labels = {words[0].lstrip("/"): words[1] for words in read_words(listing) if words[1:]}
        if missing := [name for name in names if name not in labels]:
            raise InputError(f"{listing} has no label for {missing[0]}. Fetch the list again.")
    return np.array([files[name] for name in names]), np.array([labels[name] for name in names])


def numbered(train: Part | None, test: Part, **facts: Any) -> Source:
    """Classes numbered in the order of their names, as torchvision numbers them."""
    classes = np.unique(np.concatenate([part[1] for part in (train, test) if part]))
    train = train and (train[0], np.searchsorted(classes, train[1]))
    return Source.of(train, (test[0], np.searchsorted(classes, test[1])), classes.tolist(), **facts)


@contextmanager
def _transaction(database: Path) -> Iterator[Any]:
    try:
        import lmdb
    except ImportError as error:
        raise InputError(f"Reading {database} needs lmdb. Run pip install lmdb.") from error
    with reading(database), lmdb.open(str(database.parent), readonly=True, lock=False) as opened:
        # Reading past the end of a mapped file would kill the process.
        if database.stat().st_size < (opened.info()["last_pgno"] + 1) * opened.stat()["psize"]:
            raise EOFError("pages are missing")
        with opened.begin() as transaction:
            yield transaction


class _LmdbImage(ImageFile):
    def read_member(self) -> bytes:
        with _transaction(self.path) as transaction:
            return transaction.get(self.member.encode("latin1"))


def read_lmdb(database: Path) -> Part:
    with _transaction(database) as transaction:
        keys = [key.decode("latin1") for key in transaction.cursor().iternext(values=False)]
    return np.array([_LmdbImage(database, key) for key in keys]), np.zeros(len(keys), np.int64)
