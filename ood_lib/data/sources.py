"""Load a source of images: an embedded or a known data set, or the user's own files."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from ood_lib.data import photos
from ood_lib.data.caching import in_memory, stamp
from ood_lib.data.catalogue import KNOWN_SETS, KnownSet
from ood_lib.data.download import download
from ood_lib.data.pool import Source, small_copies
from ood_lib.data.splits import hold_out
from ood_lib.images.files import are_files
from ood_lib.images.npz import DataFileError, is_array_file
from ood_lib.images.reading import read_rows, table_of
from ood_lib.images.resizing import resize
from ood_lib.images.rows import Rows, check_unused, training_split
from ood_lib.images.scale import UNIT, Scale
from ood_lib.support.errors import InputError, unknown_name
from ood_lib.support.storage import data_dir, digest, user_path

TEST_SHARE = 0.4  # of a source that comes without a test split
# Of an image's own contrast. Neighbouring slices of one scan, and exposures, lie further apart.
REPEAT_TOLERANCE = 0.05


def _digits() -> Source:
    digits = load_digits()
    return _of_rows(Rows(UNIT.to_bytes(digits.images / 16), labels=digits.target), "digits")


EMBEDDED = {"digits": _digits, "photos": photos.of_sklearn, "photos-skimage": photos.of_skimage}


def source_identity(name: str) -> str | Path:
    """The name of an embedded or a known data set, or the absolute path of the user's own."""
    here, there = user_path(name), data_dir() / user_path(name)
    known = KNOWN_SETS.get(name)
    # A folder in the working directory keeps a name as plain as a collection's.
    is_own = known and not known.read and here.is_dir() and here.resolve() != there.resolve()
    if name in EMBEDDED or (known and not is_own):
        return name
    if name and (here.exists() or there.exists() or is_array_file(here)):
        return (there if there.exists() and not here.exists() else here).resolve()
    if len(here.parts) > 1:
        raise InputError(f"There is no file or folder {here}. Check the path.")
    raise unknown_name("data set", name, [*EMBEDDED, *KNOWN_SETS])


def load_source(name: str, known: Scale | None = None) -> Source:
    """A user's own files are read by the ``known`` side's scale, if it has one."""
    if isinstance(identity := source_identity(name), Path):
        source = _load_own(identity, known)
    elif name in EMBEDDED:
        source = _remembered(name, EMBEDDED[name])
        if Path(name).is_dir():
            caution = f"{name} names an embedded source. For the folder here, write ./{name}."
            source = replace(source, cautions=(caution,))
    else:
        try:
            source = load_known(KNOWN_SETS[name])
        except DataFileError as error:  # a download by another program may have been cut short
            source = _mended(KNOWN_SETS[name], error)
    for caution in source.cautions:
        warnings.warn(caution, stacklevel=2)
    return source


def _remembered(key: str, load: Callable[[], Source]) -> Source:
    return in_memory(key, lambda: replace(load(), key=key))


def _mended(known: KnownSet, error: DataFileError) -> Source:
    is_downloads = known.torchvision and error.path.parent == data_dir() / next(iter(known.places))
    if not is_downloads or error.path.suffix == ".npz":
        raise error
    try:
        download(known, damaged=error.path)
    except InputError as failure:
        raise InputError(f"{error} {failure}") from failure
    return load_known(known)


def load_known(known: KnownSet) -> Source:
    place = known.locate() or download(known)
    if is_array_file(place):
        source = _load_own(place)
    elif known.read:
        files = sorted(file for pattern in known.places.values() for file in place.glob(pattern))
        source = _remembered(f"{known.name} {stamp(files)}", partial(known.read, place))
    else:
        source = _load_collection(known, place)
    counts = {"training ": len(source.train[1]), "test ": len(source.test[1])}
    sizes = dict(zip(counts, known.sizes, strict=True))
    if not known.read or not (known.sizes[0] or source.has_own_split):
        kind = "test " if known.read else ""
        counts, sizes = {kind: sum(counts.values()) + source.repeats}, {kind: known.sizes[1]}
    if all(counts[kind] >= size for kind, size in sizes.items()):
        return source
    shares = (f"{counts[kind]:,} of {size:,} {kind}images" for kind, size in sizes.items() if size)
    caution = f"{known.name} is a partial copy: {' and '.join(shares)}"
    note = f"{caution}; {source.note}" if source.note else caution
    return replace(source, note=note, cautions=(*source.cautions, caution))


def _load_collection(known: KnownSet, place: Path) -> Source:
    rows = read_rows(place, known.name)
    if part := known.name.partition("-")[2]:
        folders = [name.split("/")[:-1] for name in rows.names]
        rows.labels = ["".join(each[-1:]) for each in folders]
        rows.keep([row for row, each in enumerate(folders) if part in each])
        if not rows.images:
            raise InputError(f"{place} has no folder {part}. Get it from {known.origin}.")
    load = partial(_of_rows, rows, known.name, unique=True)
    return _remembered(f"{known.name} {_state(rows)}", load)


def _load_own(path: Path, known: Scale | None = None) -> Source:
    rows = None if is_array_file(path) else read_rows(path, str(path))
    key = digest(_state(rows) if rows else stamp([path]), known and known.to_header())
    return _remembered(key, lambda: _of_rows(rows or read_rows(path, str(path)), str(path), known))


def _state(rows: Rows) -> str:
    """Changes with anything that changes the files, their classes or their splits."""
    return digest(stamp(file.path for file in rows.images), rows.names, rows.labels, rows.splits)


def _of_rows(rows: Rows, name: str, known: Scale | None = None, unique: bool = False) -> Source:
    """Validation serves if there is no test split. A source with no splits is divided here."""
    check_unused(rows, name)
    training = training_split(rows, name)
    used = training, "test" if "test" in rows.splits else "val"
    rows.keep([row for row, split in enumerate(rows.splits) if split in used])
    is_files, labels = are_files(rows.images), rows.column("labels")
    if not is_files and not any(label and isinstance(label, str) for label in labels):
        missing = 0 if rows.labels is None else -1  # numbers stay numbers
        rows.labels = [missing if label == "" else label for label in labels]
    table, files, is_shrunk = table_of(rows, name, known, strict=False), None, False
    if table.pictures is None:
        raise InputError(f"{name} holds feature vectors. Give images, or use detect or fit.")
    images, skipped, cautions = np.asarray(table.pictures), table.skipped, table.warnings
    if is_files:
        small = small_copies(rows.images)
        skipped |= {table.names[row]: reason for row, reason in small["problems"]}
        table, files = table.take(small["rows"]), images[small["rows"]]
        images, is_shrunk = small["images"], small["is_shrunk"]
    for file, reason in list(skipped.items())[:1]:
        cautions.append(f"Skipped {len(skipped)} file(s) in {name}, such as {file}: {reason}.")
    kept = np.flatnonzero(~_is_repeat(images)) if unique else np.arange(len(images))
    is_train, repeats = table.splits[kept] == training, len(images) - len(kept)
    has_own_split = bool(is_train.any() and not is_train.all())
    sides = (is_train, ~is_train) if has_own_split else hold_out(table.labels[kept], TEST_SHARE, 0)
    splits = {"train": kept[sides[0]], "test": kept[sides[1]]}
    train, test = ((images[at], table.labels[at]) for at in splits.values())
    source = Source(train, test, rows.class_names, has_own_split, cautions=tuple(cautions))
    if files is not None:
        originals = {split: (files[at], table.labels[at]) for split, at in splits.items()}
        source = replace(source, originals=originals, is_shrunk=is_shrunk)
    note = f"{repeats:,} repeat(s) removed from {name}" if repeats else ""
    return replace(source, note=note, repeats=repeats, scale=table.scale)


def _is_repeat(images: np.ndarray, step: int = 1000) -> np.ndarray:
    """For each image, whether an earlier one is the same, also if it was saved at another size."""
    rows = resize(images, 32, 32, "box").reshape(len(images), -1).astype(np.float64)
    squares, limit = (rows**2).sum(1), REPEAT_TOLERANCE**2 * rows.var(1) * rows.shape[1]
    found = np.zeros(len(rows), bool)
    for start in range(0, len(rows), step):
        block, stop = slice(start, start + step), start + step
        distance = squares[block, None] + squares[:stop] - 2 * rows[block] @ rows[:stop].T
        found[block] = np.tril(distance <= limit[block, None], start - 1).any(1)
    return found
