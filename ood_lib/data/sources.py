"""Load a source of images: a known data set, an .npz file or an image folder."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from ood_lib.data.arrays import as_array, as_bytes, as_labels
from ood_lib.data.catalogue import KNOWN_SETS, KnownSet
from ood_lib.data.decode import UnreadableImageError, conform, read_image, resized
from ood_lib.data.folders import class_labels, list_files
from ood_lib.data.formats import Part, read_npz
from ood_lib.data.splits import hold_out
from ood_lib.errors import InputError, unknown_name

TEST_SHARE = 0.4  # of a source that comes without a test split
LARGEST_FOLDER_SIDE = 64  # networks trained from scratch hold all images in memory
NPZ_KEYS = (("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("{}_x", "{}_y"))
UNSPLIT_NPZ_KEYS = (("images", "labels"), ("x", "y"), ("data", "target"), ("arr_0", "arr_1"))


@dataclass(frozen=True)
class Source:
    """Images are uint8, (N, height, width, channels)."""

    train: Part
    test: Part
    class_names: dict[Any, str] = field(default_factory=dict)
    has_own_split: bool = True
    note: str = ""


def source_identity(name: str) -> str | Path:
    return name if name == "digits" or name in KNOWN_SETS else Path(name).expanduser().resolve()


def load_source(name: str) -> Source:
    if name == "digits":
        digits = load_digits()
        return _checked(name, (digits.images / 16, digits.target))
    if name in KNOWN_SETS:
        return _load_known(KNOWN_SETS[name])
    path = Path(name).expanduser()
    if name and path.is_dir():
        return _load_folder(path)
    if path.is_file() or path.suffix.lower() == ".npz":
        return _load_npz(path)
    if len(path.parts) > 1:
        raise InputError(f"There is no file or folder {path}. Check the path.")
    raise unknown_name("data set", name, ["digits", *KNOWN_SETS])


def _checked(name: object, *parts: Part, class_names: dict[Any, str] | None = None) -> Source:
    """From (train, test), or from one part that is then split."""
    arrays = [as_array(images, str(name)) for images, _ in parts]
    low, high = min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)
    # Standardised images, or integers of no usual range: stretch all parts alike.
    if arrays[0].dtype.name not in ("uint8", "uint16") and (low < 0 or high > 255):
        arrays = [(array.astype(np.float32) - low) / ((high - low) or 1) for array in arrays]
    clean = [
        (as_bytes(array, str(name)), as_labels(labels, len(array), f"labels in {name}"))
        for array, (_, labels) in zip(arrays, parts, strict=True)
    ]
    if len(clean) == 2:
        return Source(clean[0], clean[1], class_names or {})
    images, labels = clean[0]
    train, test = ((images[rows], labels[rows]) for rows in hold_out(labels, TEST_SHARE, seed=0))
    return Source(train, test, class_names or {}, has_own_split=False)


def _load_known(known: KnownSet) -> Source:
    place = known.locate() or known.download()
    if place.is_file():
        source = _load_npz(place)
    else:
        train, test, names = known.read(place)
        source = _checked(place, train, test, class_names=names)
    train_size, test_size = len(source.train[0]), len(source.test[0])
    if train_size >= known.sizes[0] and test_size >= known.sizes[1]:
        return source
    note = (
        f"{known.name} is a partial copy: {train_size:,} of {known.sizes[0]:,} training images "
        f"and {test_size:,} of {known.sizes[1]:,} test images"
    )
    warnings.warn(note, stacklevel=2)
    return replace(source, note=note)


def _load_npz(path: Path) -> Source:
    arrays = read_npz(path)
    names = dict(enumerate(arrays["class_names"].astype(str))) if "class_names" in arrays else {}

    def part(images: str, labels: str) -> Part:
        unlabelled = np.zeros(arrays[images].shape[:1], np.int64)
        return arrays[images], arrays.get(labels, unlabelled)

    for images, labels in NPZ_KEYS:
        splits = [split for split in ("train", "test") if images.format(split) in arrays]
        if splits:
            parts = (part(images.format(split), labels.format(split)) for split in splits)
            return _checked(path, *parts, class_names=names)
    for images, labels in UNSPLIT_NPZ_KEYS:
        if images in arrays:
            return _checked(path, part(images, labels), class_names=names)
    raise InputError(
        f"{path} holds the arrays {sorted(arrays)}. Name them images and labels, or "
        "train_images, train_labels, test_images and test_labels."
    )


def _load_folder(root: Path) -> Source:
    splits = [root / "train", root / "test"]
    folders = splits if all(split.is_dir() for split in splits) else [root]
    contents = [_read_folder(folder) for folder in folders]
    sizes = Counter(image.shape[:2] for images, _ in contents for image in images)
    height, width = sizes.most_common(1)[0][0]
    parts = [(conform(images, (height, width, 3)), np.array(labels)) for images, labels in contents]
    if all((images == images[..., :1]).all() for images, _ in parts):
        parts = [(images[..., :1], labels) for images, labels in parts]
    return _checked(root, *parts)


def _read_folder(folder: Path) -> tuple[list[np.ndarray], list[str]]:
    listing = list_files(folder)
    images, skipped = {}, dict(listing.problems)
    for name, path in zip(listing.names, listing.paths, strict=True):
        try:
            image = read_image(path, LARGEST_FOLDER_SIDE)
        except UnreadableImageError as error:
            skipped[name] = str(error)
            continue
        shrink = min(1.0, LARGEST_FOLDER_SIDE / max(image.size))
        width, height = (max(1, round(side * shrink)) for side in image.size)
        images[name] = resized(image, height, width)
    if not images:
        raise InputError(f"The folder {folder} holds no readable image. Check the path.")
    if skipped:
        name, reason = next(iter(skipped.items()))
        warnings.warn(
            f"Skipped {len(skipped)} file(s) in {folder}, such as {name}: {reason}.", stacklevel=2
        )
    return list(images.values()), class_labels(list(images))
