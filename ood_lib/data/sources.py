"""Load a source of images: a known data set, or the user's own files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from ood_lib.data import csv_lists, own_files, photos
from ood_lib.data.caching import in_memory, stamp
from ood_lib.data.catalogue import KNOWN_SETS, KnownSet
from ood_lib.data.files import ImageFiles
from ood_lib.data.formats import Content
from ood_lib.data.splits import hold_out
from ood_lib.errors import InputError, unknown_name
from ood_lib.images.arrays import as_array, as_bytes, as_labels
from ood_lib.storage import data_dir, digest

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
    key: str = ""  # changes with the content

    def at_full_resolution(self) -> Source:
        if not self.originals:
            return self
        train, test = zip(self.originals, (self.train[1], self.test[1]), strict=True)
        return replace(self, train=train, test=test, originals=(), key=f"{self.key} in full")


def _digits() -> Source:
    digits = load_digits()
    return _checked("digits", [(digits.images / 16, digits.target)])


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
    path = Path(name).expanduser()
    return (
        data_dir() / path if name and not path.exists() and (data_dir() / path).exists() else path
    )


def source_identity(name: str) -> str | Path:
    return name if name in EMBEDDED or name in KNOWN_SETS else _own_path(name).resolve()


def load_source(name: str) -> Source:
    if name in EMBEDDED:
        if Path(name).is_dir():
            warnings.warn(
                f"{name} names an embedded source. For the folder here, write ./{name}.",
                stacklevel=2,
            )
        return _remembered(name, EMBEDDED[name])
    if name in KNOWN_SETS:
        return load_known(KNOWN_SETS[name])
    path = _own_path(name)
    if name and path.is_dir():
        return _load_lists(path, own_files.folder_lists(path))
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet of paths and labels as CSV.")
    if path.suffix.lower() in csv_lists.SUFFIXES:
        return _load_lists(path, csv_lists.csv_lists(path))
    if path.is_file() or path.suffix.lower() == ".npz":
        return _remembered(stamp([path]), lambda: _checked(path, *own_files.npz_parts(path)))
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


def _clean(name: object, parts: Sequence[Split]) -> list[Split]:
    if isinstance(parts[0][0], ImageFiles):
        return list(parts)
    arrays = [as_array(images, str(name)) for images, _ in parts]
    if arrays[0].dtype.name not in ("uint8", "uint16"):
        low, high = min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)
        # Standardised images, or integers of no usual range: stretch all parts alike.
        if low < 0 or high > 255:
            arrays = [(array.astype(np.float32) - low) / ((high - low) or 1) for array in arrays]
    return [
        (as_bytes(array, str(name)), as_labels(labels, len(array), f"labels in {name}"))
        for array, (_, labels) in zip(arrays, parts, strict=True)
    ]


def _checked(
    name: object,
    parts: Sequence[Split],
    class_names: dict[Any, str] | None = None,
    originals: Sequence[ImageFiles] = (),
) -> Source:
    """From (train, test), or from one part that is then split."""
    clean = _clean(name, parts)
    if len(clean) == 2:
        return Source(clean[0], clean[1], class_names or {}, originals=tuple(originals))
    images, labels = clean[0]
    splits = hold_out(labels, TEST_SHARE, seed=0)
    train, test = ((images[rows], labels[rows]) for rows in splits)
    files = tuple(whole[rows] for whole in originals for rows in splits)
    return Source(train, test, class_names or {}, has_own_split=False, originals=files)


def _from_content(name: object, content: Content) -> Source:
    train, test, names = content
    if train is not None:
        return _checked(name, [train, test], names)
    [(images, labels)] = _clean(name, [test])
    return Source((images[:0], labels[:0]), (images, labels), names, has_own_split=False)


def load_known(known: KnownSet) -> Source:
    place, layout = known.find() or known.download()

    def load() -> Source:
        if layout is None:
            source = _checked(place, *own_files.npz_parts(place))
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
        return replace(source, note=note, cautions=(partial,))

    files = [place] if layout is None else sorted(place.glob(layout.marker))
    return _remembered(f"{known.name} {stamp(files)}", load)


def _load_lists(place: Path, lists: list[own_files.FileList]) -> Source:
    def load() -> Source:
        parts, originals, cautions = own_files.read_lists(lists)
        return replace(_checked(place, parts, originals=originals), cautions=tuple(cautions))

    return _remembered(digest([(stamp(each.paths), each.labels) for each in lists]), load)
