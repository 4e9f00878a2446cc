"""Readers for the data sets of photographs, in the layouts that they are published in."""

from __future__ import annotations

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.data import formats
from ood_lib.data.caching import stamp
from ood_lib.data.files import ImageFiles
from ood_lib.data.formats import Content
from ood_lib.errors import InputError
from ood_lib.images.decode import decode, to_rgb
from ood_lib.images.files import explained
from ood_lib.images.npz import read_npy

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
SMALL = (64, 64, 3)  # the shape of such a set as the known side, unless image_size says otherwise
OBJECTNET_BORDER = 2  # red, so that its images are recognised if they leak into a training set
SC_OOD_GROUPS = ("joint", "disjoint")
_one_reader = threading.Lock()  # a process may have an LMDB database open only once
FileSplit = tuple[ImageFiles, np.ndarray]


def _image_names(folder: Path) -> list[str]:
    """Relative and sorted. Unlike a user's folder, a data set holds lists and notes as well."""
    names = []
    for parent, subfolders, files in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX"))]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        names += [
            prefix + name
            for name in files
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
        ]
    if not names:
        raise InputError(f"The folder {folder} holds no images. Unpack the data set into it.")
    return sorted(names)


def _labelled(folder: Path, labels: dict[str, Any], border: int = 0) -> FileSplit:
    paths = [os.path.join(folder, name) for name in labels]
    return ImageFiles.of(paths, SMALL, border), np.array(list(labels.values()))


def _by_subfolder(folder: Path) -> dict[str, str]:
    return {name: name.split("/")[0] if "/" in name else "" for name in _image_names(folder)}


def _by_list(folder: Path, listing: Path) -> dict[str, str]:
    """The label that a list of "name label ..." lines gives each image that is present."""
    rows = (line.split() for line in formats.read_lines(listing))
    listed = {row[0].lstrip("/"): row[1] for row in rows if len(row) > 1}
    names = _image_names(folder)
    if missing := [name for name in names if name not in listed]:
        raise InputError(
            f"{listing} has no label for {len(missing):,} image(s) in {folder}, such as "
            f"{missing[0]}. Fetch the list again, or remove them."
        )
    return {name: listed[name] for name in names}


def _numbered(train: FileSplit | None, test: FileSplit) -> Content:
    """Classes numbered in the order of their names, as torchvision numbers them."""
    classes = np.unique(np.concatenate([split[1] for split in (train, test) if split]))

    def numbers(split: FileSplit) -> FileSplit:
        return split[0], np.searchsorted(classes, split[1])

    return numbers(train) if train else None, numbers(test), dict(enumerate(classes.tolist()))


def image_folders(folder: Path, border: int = 0) -> Content:
    """Test images only, loose or with a subfolder for each class."""
    return _numbered(None, _labelled(folder, _by_subfolder(folder), border))


def objectnet(folder: Path) -> Content:
    return image_folders(folder, OBJECTNET_BORDER)


def odin(folder: Path) -> Content:
    files = ImageFiles.of([folder / name for name in _image_names(folder)], (32, 32, 3))
    return None, (files, np.zeros(len(files), np.int64)), {}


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
    """As LSUN is published. ``paths`` holds the database's keys."""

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


def lsun_lmdb(folder: Path) -> Content:
    images = LmdbImages.in_database(folder, SMALL)
    return None, (images, np.zeros(len(images), np.int64)), {}


def imagenet(folder: Path) -> Content:
    test = _by_subfolder(folder / "val")
    if "" in test.values():
        raise InputError(
            f"The images in {folder / 'val'} lack a subfolder for each class. To sort them, remove "
            f"that folder, put ILSVRC2012's archives in {folder} and call "
            "torchvision.datasets.ImageNet on it with split='val'."
        )
    train = folder / "train"
    return _numbered(
        _labelled(train, _by_subfolder(train)) if train.is_dir() else None,
        _labelled(folder / "val", test),
    )


def imagenet32(folder: Path) -> Content:
    """The downsampled release of Chrabaszcz et al., as .npz files or in CIFAR's format."""

    def batches(pattern: str) -> list[Path]:
        paths = [*folder.glob(pattern), *folder.glob(f"Imagenet32_*/{pattern}")]
        one_copy_each = {path.stem: path for path in paths if path.suffix in ("", ".npz")}
        return sorted(one_copy_each.values(), key=lambda path: (len(path.stem), path.stem))

    def read(paths: list[Path]) -> formats.Part:
        images, labels = formats.read_cifar(paths, "labels")
        return images, labels.astype(np.int64) - 1

    train, test = batches("train_data_batch_*"), batches("val_data*")
    return read(train) if train else None, read(test or [folder / "val_data"]), {}


def tiny_imagenet(folder: Path) -> Content:
    """Its own test split has no labels, so the validation split stands in, as is usual."""
    train, test = folder / "train", folder / "val"
    if (test / "images").is_dir():
        labelled = _labelled(
            test / "images", _by_list(test / "images", test / "val_annotations.txt")
        )
    else:  # sorted into class folders, as many training scripts leave it
        labelled = _labelled(test, _by_subfolder(test))
    return _numbered(_labelled(train, _by_subfolder(train)) if train.is_dir() else None, labelled)


def places365(folder: Path) -> Content:
    def split(pattern: str, listing: str) -> FileSplit | None:
        for images in (folder / pattern.format(size) for size in ("256", "large")):
            if images.is_dir():
                files, labels = _labelled(images, _by_list(images, folder / listing))
                return files, labels.astype(np.int64)
        return None

    test = split("val_{}", "places365_val.txt")
    if test is None:
        raise InputError(f"{folder} lacks val_256/ and val_large/. Unpack one of them there.")
    # "/a/apartment_building/outdoor 8"
    rows = (line.split() for line in formats.read_lines(folder / "categories_places365.txt"))
    names = {number: row[0][3:].replace("/", "-") for number, row in enumerate(rows)}
    return split("data_{}_standard", "places365_train_standard.txt"), test, names


def cifar10_1(folder: Path) -> Content:
    images, labels = (
        read_npy(folder / f"cifar10.1_v6_{part}.npy").copy() for part in ("data", "labels")
    )
    names = "airplane automobile bird cat deer dog frog horse ship truck"
    return None, (images, labels), dict(enumerate(names.split()))


def sc_ood(folder: Path, listing: str) -> Content:
    """A line is a path below images/, then a dict whose sc_label is CIFAR-10's class or -1."""
    groups = {}
    for line in formats.read_lines(folder / listing):
        match = re.fullmatch(r"(\S+)\s+(?:\{.*sc_label['\"]\s*:\s*(-?\d+).*\}|(-?\d+))", line)
        if match is None:
            raise InputError(
                f"{folder / listing} has a line without a path and an sc_label: {line[:80]!r}. "
                "Fetch SC-OOD's lists again."
            )
        groups[match[1]] = "joint" if int(match[2] or match[3]) >= 0 else "disjoint"
    return None, _labelled(folder / "images", groups), {}
