"""Load a source of images: a known data set, or the user's own files."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from ood_lib.data import photos
from ood_lib.data.caching import in_memory, stamp
from ood_lib.data.catalogue import KNOWN_SETS, Collection, KnownSet
from ood_lib.data.files import ImageFiles, is_repeat, small_copies
from ood_lib.data.formats import Content
from ood_lib.data.splits import hold_out
from ood_lib.errors import InputError, unknown_name
from ood_lib.images.arrays import as_labels
from ood_lib.images.files import are_files
from ood_lib.images.npz import DataFileError
from ood_lib.images.reading import read_rows, table_of
from ood_lib.images.rows import NO_SPLIT, Rows, with_meaning
from ood_lib.images.scale import UNIT, Scale
from ood_lib.storage import data_dir, digest, user_path

TEST_SHARE = 0.4  # of a source that comes without a test split
Split = tuple[Any, np.ndarray]  # an array of images or ``ImageFiles``, and labels


@dataclass(frozen=True)
class Source:
    """Images are uint8, (N, height, width, channels), or files yet to be read. All is read-only."""

    train: Split
    test: Split
    class_names: dict[Any, str] = field(default_factory=dict)
    has_own_split: bool = True
    note: str = ""
    cautions: tuple[str, ...] = ()  # warned of at each load
    originals: tuple[ImageFiles, ...] = ()  # of both splits, where those hold small copies
    is_shrunk: bool = False  # the originals are larger than the copies
    key: str = ""  # changes with the content
    scale: Scale = field(default_factory=Scale)  # by which its values became 8 bits

    def at_full_resolution(self) -> Source:
        if not self.originals:
            return self
        train, test = zip(self.originals, (self.train[1], self.test[1]), strict=True)
        return replace(self, train=train, test=test, originals=(), key=f"{self.key} in full")


def _digits() -> Source:
    digits = load_digits()
    return _of_rows(Rows(UNIT.to_bytes(digits.images / 16), labels=digits.target), "digits")


def _crops(name: str, content: Content, package: str) -> Source:
    note = f"{name} is crops of {len(content[2])} photographs that come with {package}"
    return replace(_from_content(name, content), note=note)


EMBEDDED: dict[str, Callable[[], Source]] = {
    "digits": _digits,
    "photos": lambda: _crops("photos", photos.sklearn_crops(), "scikit-learn"),
    "photos-skimage": lambda: _crops("photos-skimage", photos.skimage_crops(), "scikit-image"),
}


def _own_path(name: str) -> Path:
    """A relative path that leads nowhere from here may lead somewhere from the data folder."""
    path = user_path(name)
    return (
        data_dir() / path if name and not path.exists() and (data_dir() / path).exists() else path
    )


def _is_known(name: str) -> bool:
    """A folder in the working directory keeps a name as plain as a collection's."""
    known, here = KNOWN_SETS.get(name), user_path(name)
    if isinstance(known, Collection) and here.is_dir():
        return here.resolve() == (data_dir() / name).resolve()
    return known is not None


def source_identity(name: str) -> str | Path:
    return name if name in EMBEDDED or _is_known(name) else _own_path(name).resolve()


def load_source(name: str, known: Scale | None = None) -> Source:
    """A user's own files are read by the ``known`` side's scale, if it has one."""
    if name in EMBEDDED:
        if Path(name).is_dir():
            warnings.warn(
                f"{name} names an embedded source. For the folder here, write ./{name}.",
                stacklevel=2,
            )
        return _remembered(name, EMBEDDED[name])
    if _is_known(name):
        return _load_or_mend(KNOWN_SETS[name])
    path = _own_path(name)
    if (name and path.exists()) or path.suffix.lower() in (".npz", ".npy"):
        return _load_own(path, known)
    if len(path.parts) > 1:
        raise InputError(f"There is no file or folder {path}. Check the path.")
    raise unknown_name("data set", name, [*EMBEDDED, *KNOWN_SETS])


def _remembered(key: str, load: Callable[[], Source]) -> Source:
    def arrays_of(source: Source) -> list[np.ndarray]:
        return [item for item in (*source.train, *source.test) if isinstance(item, np.ndarray)]

    source = in_memory(key, lambda: replace(load(), key=key), arrays_of)
    for caution in source.cautions:
        warnings.warn(caution, stacklevel=2)
    return replace(source, class_names=dict(source.class_names))


def _of_rows(rows: Rows, name: object, known: Scale | None = None, unique: bool = False) -> Source:
    """Validation serves if there is no test split. A source with no splits is divided here."""
    rows = with_meaning(rows, str(name))
    if rows.splits is not None and set(rows.splits) != {NO_SPLIT}:
        test = "test" if "test" in rows.splits else "val"
        rows = rows.take([row for row, split in enumerate(rows.splits) if split in ("train", test)])
    if rows.labels is None:
        rows = replace(rows, labels=["" if are_files(rows.images) else 0] * len(rows.images))
    elif not any(isinstance(label, str) for label in rows.labels):  # numbers stay numbers
        rows = replace(rows, labels=[-1 if label is None else label for label in rows.labels])
    table, files, is_shrunk = table_of(rows, str(name), known, strict=False), None, False
    if table.pictures is None:
        raise InputError(f"{name} holds feature vectors. Give images, or use detect or fit.")
    if are_files(table.pictures):
        table, files, is_shrunk = small_copies(table)
    images, cautions = np.asarray(table.pictures), list(table.warnings)
    for file, reason in list(table.skipped.items())[:1]:
        cautions.append(
            f"Skipped {len(table.skipped)} file(s) in {name}, such as {file}: {reason}."
        )
    repeats = is_repeat(images) if unique else np.zeros(len(images), bool)
    kept = np.flatnonzero(~repeats)
    is_train = table.splits[kept] == "train"
    has_own_split = bool(is_train.any() and not is_train.all())
    sides = (is_train, ~is_train) if has_own_split else hold_out(table.labels[kept], TEST_SHARE, 0)
    train, test_rows = (kept[side] for side in sides)
    return Source(
        (images[train], table.labels[train]),
        (images[test_rows], table.labels[test_rows]),
        rows.class_names,
        has_own_split,
        note=f"{repeats.sum():,} repeat(s) removed from {name}" if repeats.any() else "",
        cautions=tuple(cautions),
        originals=() if files is None else (files[train], files[test_rows]),
        is_shrunk=is_shrunk,
        scale=table.scale,
    )


def _from_content(name: object, content: Content) -> Source:
    """The readers of published data sets give 8-bit images, with their channels last if any."""

    def checked(images: Any, labels: np.ndarray) -> Split:
        images = images[..., None] if len(images.shape) == 3 else images
        return images, as_labels(labels, len(images), f"labels in {name}")

    train, (images, labels), names = content
    test = checked(images, labels)
    if train is None:
        return Source((test[0][:0], test[1][:0]), test, names, has_own_split=False)
    return Source(checked(*train), test, names)


def _load_or_mend(known: KnownSet) -> Source:
    """A download by another program, or by release 0.1.0, may have been cut short."""
    try:
        return load_known(known)
    except DataFileError as error:
        if not known.can_download(error.path):
            raise
        try:
            known.download(damaged=error.path)
        except InputError as failure:
            raise InputError(f"{error} {failure}") from failure
    return load_known(known)


def load_known(known: KnownSet) -> Source:
    place, layout = known.find() or known.download()
    if layout is None and place.suffix != ".npz":
        return _load_collection(known, place)

    def load() -> Source:
        if layout is None:
            source = _of_rows(read_rows(place, str(place)), place)
        else:
            source = replace(_from_content(place, layout.read(place)), note=layout.note)
        sizes = len(source.train[0]), len(source.test[0])
        if sizes[0] >= known.sizes[0] and sizes[1] >= known.sizes[1]:
            return source
        if not (known.sizes[0] or source.has_own_split) and sum(sizes) >= known.sizes[1]:
            return source
        partial = f"{known.name} is a partial copy: " + " and ".join(
            f"{size:,} of {whole:,} {split} images"
            for size, whole, split in zip(sizes, known.sizes, ("training", "test"), strict=True)
            if whole
        )
        note = f"{source.note}; {partial}" if source.note else partial
        return replace(source, note=note, cautions=(*source.cautions, partial))

    files = [place] if layout is None else sorted(place.glob(layout.marker))
    return _remembered(f"{known.name} {stamp(files)}", load)


def _state(rows: Rows) -> str:
    """Changes with anything that changes the files, their classes or their splits."""
    files = stamp(dict.fromkeys(file.path for file in rows.images))
    return digest(files, rows.names, rows.labels, rows.splits)


def _load_collection(known: KnownSet, place: Path) -> Source:
    rows = read_rows(place, known.name)
    if part := known.name.partition("-")[2]:
        folders = [name.split("/")[:-1] for name in rows.names or ()]
        rows = replace(rows, labels=["".join(each[-1:]) for each in folders])
        rows = rows.take([row for row, each in enumerate(folders) if part in each])
        if not rows.images:
            raise InputError(f"{place} has no folder {part}. Get it from {known.origin}.")

    def load() -> Source:
        source = _of_rows(rows, known.name, unique=True)
        if (size := len(rows.images)) >= (whole := known.sizes[1]):
            return source
        partial = f"{known.name} is a partial copy: {size:,} of {whole:,} images"
        note = f"{partial}; {source.note}" if source.note else partial
        return replace(source, note=note, cautions=(*source.cautions, partial))

    return _remembered(f"{known.name} {_state(rows)}", load)


def _load_own(path: Path, known: Scale | None) -> Source:
    is_arrays = path.suffix.lower() in (".npz", ".npy") and not path.is_dir()
    rows = None if is_arrays else read_rows(path, str(path))
    key = digest(stamp([path]) if rows is None else _state(rows), known and known.to_header())
    return _remembered(key, lambda: _of_rows(rows or read_rows(path, str(path)), path, known))
