"""An ID/OOD setting: labelled known images, and a test batch with unknown ones mixed in."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from ood_lib.data.decode import conform
from ood_lib.data.formats import Part
from ood_lib.data.sources import Source, load_source, source_identity
from ood_lib.data.splits import stratified_order
from ood_lib.errors import InputError, check_count, check_seed, check_share, unknown_name


@dataclass(frozen=True)
class Setting:
    """``is_ood`` and ``test_labels`` are for measuring only: no detector sees them."""

    id_data: str
    ood_data: str
    train_images: np.ndarray
    train_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray
    is_ood: np.ndarray
    note: str  # says so when a data set is partial

    def __repr__(self) -> str:
        unknown = int(self.is_ood.sum())
        return (
            f"{self.id_data} against {self.ood_data}: {len(self.train_images):,} labelled images, "
            f"and a batch of {len(self.is_ood) - unknown:,} known and {unknown:,} unknown ones"
            + (f" ({self.note})" if self.note else "")
        )


def split_name(name: str) -> tuple[str, str | None]:
    """``source[:classes]``. A path may hold a colon of its own."""
    if not isinstance(name, str):
        raise InputError(f"A data name is text, such as 'cifar10:0-4', not {name!r}.")
    source, colon, classes = name.rpartition(":")
    if os.path.exists(name) or not colon or re.search(r"[\\/]", classes):
        return name, None
    return source, classes


def _select_classes(source: Source, classes: str | None) -> list[Any]:
    present = np.unique(np.concatenate([source.train[1], source.test[1]])).tolist()
    if classes is None:
        return present
    by_name = {source.class_names[label]: label for label in present if label in source.class_names}
    by_name |= {str(label).removesuffix(".0"): label for label in present}
    chosen = []
    for item in (item.strip() for item in classes.split(",")):
        span = None if item in by_name else re.fullmatch(r"(\d+)\s*-\s*(\d+)", item)
        if span is None:
            if item not in by_name:
                raise unknown_name("class", item, by_name)
            chosen.append(by_name[item])
            continue
        first, last = int(span[1]), int(span[2])
        if first > last:
            raise InputError(f"The class range {item} runs backwards. Write {last}-{first}.")
        for end in (first, last):
            if str(end) not in by_name:
                raise unknown_name("class", str(end), by_name)
        chosen += [v for k, v in by_name.items() if k.isdecimal() and first <= int(k) <= last]
    return chosen


def _of_classes(part: Part, classes: list[Any]) -> Part:
    wanted = np.isin(part[1], classes)
    return part[0][wanted], part[1][wanted]


def _test_counts(known: int, unknown: int, size: int | None, ratio: float | None) -> list[int]:
    if size is None and ratio is None:
        return [known, unknown]
    ratio = unknown / (known + unknown) if ratio is None else ratio
    largest = int(min(known / (1 - ratio), unknown / ratio) + 1e-6)
    size = largest if size is None else size
    counts = [size - round(size * ratio), round(size * ratio)]
    if counts[0] > known or counts[1] > unknown:
        raise InputError(
            f"A test set of {size:,} with an OOD share of {ratio:.3g} needs {counts[0]:,} known "
            f"and {counts[1]:,} unknown images, but there are {known:,} and {unknown:,}. "
            f"Use a test size of at most {largest:,}."
        )
    if not all(counts):
        raise InputError(
            f"A test set of {size:,} with an OOD share of {ratio:.3g} lacks known or unknown "
            "images. Raise the test size, or move the share towards 0.5."
        )
    return counts


def _without_repeats(train: Part, test_images: np.ndarray) -> Part:
    """Drop training images that repeat each other or a test image, so that no two sets overlap."""
    seen = {image.tobytes() for image in test_images}
    keep = []
    for index, image in enumerate(train[0]):
        if (content := image.tobytes()) not in seen:
            seen.add(content)
            keep.append(index)
    return train[0][keep], train[1][keep]


def load_sides(id_data: str, ood_data: str) -> tuple[Part, Part, Part, str]:
    """The training images, the known and the unknown test images, and a note on partial data."""
    (id_name, id_classes), (ood_name, ood_classes) = split_name(id_data), split_name(ood_data)
    one_source = source_identity(id_name) == source_identity(ood_name)
    id_source = load_source(id_name)
    ood_source = id_source if one_source else load_source(ood_name)
    known, unknown = (
        _select_classes(id_source, id_classes),
        _select_classes(ood_source, ood_classes),
    )
    if one_source and (shared := sorted(set(known) & set(unknown))):
        raise InputError(
            f"The ID and OOD classes overlap: {', '.join(map(str, shared))} in both {id_data} "
            f"and {ood_data}. Give each class to one side."
        )

    ood_test = ood_source.test
    if not (one_source or ood_source.has_own_split):
        images, labels = (np.concatenate(p) for p in zip(ood_source.train, ood_test, strict=True))
        ood_test = images, labels
    train = _of_classes(id_source.train, known)
    sides = [_of_classes(id_source.test, known), _of_classes(ood_test, unknown)]
    for name, (images, _) in zip((id_data, id_data, ood_data), (train, *sides), strict=True):
        if not len(images):
            raise InputError(f"{name} has too few images to train and test on. Add more.")

    shape = train[0].shape[1:]
    known_test, unknown_test = ((conform(images, shape), labels) for images, labels in sides)
    train = _without_repeats(train, np.concatenate([known_test[0], unknown_test[0]]))
    note = "; ".join(dict.fromkeys(s.note for s in (id_source, ood_source) if s.note))
    return train, known_test, unknown_test, note


def load_setting(
    id_data: str,
    ood_data: str,
    *,
    train_size: int | None = None,
    test_size: int | None = None,
    ood_ratio: float | None = None,
    seed: int = 0,
) -> Setting:
    """By default, all training images and the whole test split of both sides.

    The unknown images are brought to the size and the channels of the known ones.
    """
    check_seed(seed)
    for name, size in (("train_size", train_size), ("test_size", test_size)):
        if size is not None:
            check_count(name, size, minimum=2)
    if ood_ratio is not None:
        check_share("ood_ratio", ood_ratio)
    train, known_test, unknown_test, note = load_sides(id_data, ood_data)
    sides = [known_test, unknown_test]
    random = np.random.default_rng(seed)
    counts = _test_counts(len(sides[0][0]), len(sides[1][0]), test_size, ood_ratio)
    picks = [random.permutation(len(side[0]))[:n] for side, n in zip(sides, counts, strict=True)]
    known, unknown = (
        (side[0][p], side[1][p].astype(object)) for side, p in zip(sides, picks, strict=True)
    )
    order = random.permutation(sum(counts))
    test_images, test_labels = (
        np.concatenate(pair)[order] for pair in zip(known, unknown, strict=True)
    )
    if train_size is not None:
        if train_size > len(train[0]):
            raise InputError(
                f"train_size is {train_size:,}, but {id_data} has {len(train[0]):,} training "
                "images. Lower it."
            )
        rows = np.sort(stratified_order(train[1], seed)[:train_size])
        train = train[0][rows], train[1][rows]
    is_ood = order >= counts[0]
    return Setting(id_data, ood_data, *train, test_images, test_labels, is_ood, note)
