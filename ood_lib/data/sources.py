"""Load a source of images: a known data set, or the user's own files."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from ood_lib.data import own_files, photos
from ood_lib.data.caching import in_memory, stamp
from ood_lib.data.catalogue import KNOWN_SETS, Collection, KnownSet
from ood_lib.data.files import ImageFiles
from ood_lib.data.formats import Content
from ood_lib.data.repeats import is_repeat
from ood_lib.data.splits import hold_out
from ood_lib.errors import InputError, unknown_name
from ood_lib.images.arrays import as_array, as_labels, as_pictures
from ood_lib.images.listing import is_listable, list_files
from ood_lib.images.npz import DataFileError, npz_parts
from ood_lib.images.scale import UNIT, Scale, sample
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
    key: str = ""  # changes with the content
    scale: Scale = field(default_factory=Scale)  # by which its values became 8 bits

    def at_full_resolution(self) -> Source:
        if not self.originals:
            return self
        train, test = zip(self.originals, (self.train[1], self.test[1]), strict=True)
        return replace(self, train=train, test=test, originals=(), key=f"{self.key} in full")


def _digits() -> Source:
    digits = load_digits()
    return _checked("digits", [(UNIT.to_bytes(digits.images / 16), digits.target)])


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
    if name and is_listable(path):
        return _load_listing(path, known)
    if path.is_file() or path.suffix.lower() in (".npz", ".npy"):
        key = digest(stamp([path]), known and known.to_header())
        return _remembered(key, lambda: _checked(path, *npz_parts(path), known=known))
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


def _checked(
    name: object,
    parts: Sequence[Split],
    class_names: dict[Any, str] | None = None,
    originals: Sequence[ImageFiles] = (),
    known: Scale | None = None,
) -> Source:
    """From (train, test), or from one part that is then split."""
    clean, scale, cautions = _clean(name, parts, known)
    has_own_split = len(clean) == 2
    if not has_own_split:
        images, labels = clean[0]
        splits = hold_out(labels, TEST_SHARE, seed=0)
        clean = [(images[rows], labels[rows]) for rows in splits]
        originals = [whole[rows] for whole in originals for rows in splits]
    source = Source(clean[0], clean[1], class_names or {}, has_own_split)
    return replace(source, cautions=tuple(cautions), originals=tuple(originals), scale=scale)


def _clean(
    name: object, parts: Sequence[Split], known: Scale | None = None
) -> tuple[list[Split], Scale, list[str]]:
    """All parts in 8 bits, by one scale."""
    if isinstance(parts[0][0], ImageFiles):
        return list(parts), Scale(), []
    arrays = [as_array(images, str(name)) for images, _ in parts]
    _, scale, cautions = as_pictures(
        [image for array in arrays for image in sample(array)], str(name), known, strict=False
    )
    clean = [
        (scale.to_bytes(array), as_labels(labels, len(array), f"labels in {name}"))
        for array, (_, labels) in zip(arrays, parts, strict=True)
    ]
    return clean, scale, cautions


def _from_content(name: object, content: Content) -> Source:
    train, test, names = content
    if train is not None:
        return _checked(name, [train, test], names)
    [(images, labels)] = _clean(name, [test])[0]
    return Source((images[:0], labels[:0]), (images, labels), names, has_own_split=False)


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
    if layout is None and is_listable(place):
        return _load_collection(known, place)

    def load() -> Source:
        if layout is None:
            source = _checked(place, *npz_parts(place))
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


def _load_collection(known: KnownSet, place: Path) -> Source:
    listing = list_files(place)

    def load() -> Source:
        parts, originals, scale, cautions = own_files.read_listing(place, listing, None)
        repeats = is_repeat(np.concatenate([images for images, _ in parts]))
        keep = np.split(~repeats, [len(parts[0][1])])[: len(parts)]
        source = _checked(
            place,
            [(x[rows], y[rows]) for (x, y), rows in zip(parts, keep, strict=True)],
            originals=[files[rows] for files, rows in zip(originals, keep, strict=True)],
        )
        notes = [f"{repeats.sum():,} repeat(s) removed from {known.name}"] * bool(repeats.any())
        if (size := len(repeats)) < (whole := known.sizes[1]):
            notes.insert(0, f"{known.name} is a partial copy: {size:,} of {whole:,} images")
            cautions.append(notes[0])
        return replace(source, scale=scale, cautions=tuple(cautions), note="; ".join(notes))

    return _remembered(f"{known.name} {own_files.state(listing, None)}", load)


def _load_listing(place: Path, known: Scale | None) -> Source:
    listing = list_files(place)

    def load() -> Source:
        parts, originals, scale, cautions = own_files.read_listing(place, listing, known)
        source = _checked(place, parts, originals=originals)
        return replace(source, scale=scale, cautions=tuple(cautions))

    return _remembered(own_files.state(listing, known), load)
