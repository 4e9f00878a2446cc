"""What a data name selects: some classes of a source, and their images in a given shape."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ood_lib.data import corruptions
from ood_lib.data.caching import in_memory, on_disk, stamp
from ood_lib.data.catalogue import CLASS_GROUPS, GROUPS_NOTE, KNOWN_SETS, SC_OOD_SETS
from ood_lib.data.files import ImageFiles, Images, join
from ood_lib.data.layouts import SC_OOD_GROUPS
from ood_lib.data.names import DataName, parse_name
from ood_lib.data.sources import Source, load_known, load_source, source_identity
from ood_lib.errors import InputError, unknown_name
from ood_lib.images.decode import conform
from ood_lib.images.rows import unlabelled


@dataclass(frozen=True)
class Pool:
    """Some rows of a split. They are copied or resized only when they are asked for."""

    images: Images
    rows: np.ndarray
    labels: np.ndarray  # of those rows
    key: Hashable

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, positions: np.ndarray) -> Pool:
        rows = self.rows[positions]
        return Pool(self.images, rows, self.labels[positions], (self.key, rows.tobytes()))

    def is_ready(self, shape: tuple[int, ...]) -> bool:
        return isinstance(self.images, np.ndarray) and self.images.shape[1:] == shape

    def read(self, shape: tuple[int, ...], resize: str | None) -> np.ndarray:
        """All its images, as a new array."""
        if isinstance(self.images, ImageFiles):
            return self.images[self.rows].read(shape, resize)
        if self.is_ready(shape):
            return self.images[self.rows]
        return conform([self.images[row] for row in self.rows], shape, resize)

    def take(self, positions: np.ndarray, shape: tuple[int, ...], resize: str | None) -> np.ndarray:
        """Some of its images, as a new array. What had to be resized is kept for the next draw."""
        if self.is_ready(shape):
            return self.subset(positions).read(shape, resize)
        return in_memory((self.key, shape, resize), lambda: self.read(shape, resize))[positions]


@dataclass(frozen=True)
class Selection:
    name: DataName
    identity: str | Path
    source: Source
    classes: list[Any]
    notes: tuple[str, ...]

    def without_unlabelled(self) -> Selection:
        """A label such as "unknown" is no known class, unless the name asks for it."""
        blank = set() if self.name.classes else unlabelled(self.classes, self.source.class_names)
        return replace(self, classes=[c for c in self.classes if c not in blank] or self.classes)

    def pool(self, split: Literal["train", "test", "all"]) -> Pool:
        train, test = self.source.train, self.source.test
        if split == "all" and len(train[1]):
            images, labels = join(train[0], test[0]), np.concatenate([train[1], test[1]])
        else:
            images, labels = train if split == "train" else test
        return self._of_classes(images, labels, (self.source.key, split))

    def beside(self, known: Selection, split: Literal["train", "test"]) -> Pool:
        """A source that came unsplit gives all its images, unless it is the known side's too."""
        is_split = self.source.has_own_split or self.identity == known.identity
        return self.pool(split if is_split else "all")

    def published(self) -> Pool | None:
        """The test split as CIFAR-C has it, where that file is in the data folder."""
        corruption = self.name.corruption
        path = corruptions.published_file(str(self.identity), corruption) if corruption else None
        if path is None:
            return None
        key = stamp([path, path.with_name("labels.npy")]), self.name.severity
        return self._of_classes(*corruptions.read_published(path, self.name.severity), key)

    def corrupted(self, images: np.ndarray, seed: int) -> np.ndarray:
        corruption, severity = self.name.corruption, self.name.severity
        if corruption is None:
            return images
        return on_disk(
            (images, corruption, severity, seed),
            lambda: corruptions.corrupt(images, corruption, severity, seed),
        )

    def shared_classes(self, other: Selection) -> list[Any]:
        same_source = self.identity == other.identity
        return sorted(set(self.classes) & set(other.classes)) if same_source else []

    def is_another_copy_of(self, other: Selection) -> bool:
        """The same pictures in other files, whose classes cannot be compared."""

        def original(name: str) -> str:
            return (name in KNOWN_SETS and KNOWN_SETS[name].copy_of) or name

        is_alike = original(self.name.source) == original(other.name.source)
        return is_alike and self.identity != other.identity

    def _of_classes(self, images: Images, labels: np.ndarray, key: Hashable) -> Pool:
        rows = np.flatnonzero(np.isin(labels, self.classes))
        return Pool(images, rows, labels[rows], (key, tuple(self.classes)))


def select(text: str, full_resolution: bool = False, loaded: Selection | None = None) -> Selection:
    """``loaded`` lends its source if it is the same one, which may be too large to hold twice."""
    name = parse_name(text)
    if name.source in SC_OOD_SETS and name.classes and set(name.classes) <= set(SC_OOD_GROUPS):
        return _select_sc_ood(name)
    identity = source_identity(name.source)
    if loaded and loaded.identity == identity:
        source = loaded.source
    else:
        scale = loaded.source.scale if loaded and str(loaded.source.scale) else None
        source = load_source(name.source, scale)
    if full_resolution:
        source = source.at_full_resolution()
    notes = [source.note]
    groups = CLASS_GROUPS.get(name.source, {})
    if name.classes and groups.keys() & set(name.classes):
        items = (member for item in name.classes for member in groups.get(item, [item]))
        name = replace(name, classes=tuple(items))
        notes.append(GROUPS_NOTE)
    return Selection(name, identity, source, _select_classes(source, name.classes), tuple(notes))


def _select_sc_ood(name: DataName) -> Selection:
    known = SC_OOD_SETS[name.source]
    source = load_known(known)
    groups = [group for group in name.classes or () if group in source.test[1]]
    if not groups:
        raise InputError(f"SC-OOD's list has no images for {name.text}. Choose another data set.")
    return Selection(name, known.name, source, groups, (source.note,))


def _select_classes(source: Source, items: tuple[str, ...] | None) -> list[Any]:
    present = np.unique(np.concatenate([source.train[1], source.test[1]])).tolist()
    if items is None:
        return present
    by_name = {source.class_names[label]: label for label in present if label in source.class_names}
    by_name |= {str(label).removesuffix(".0"): label for label in present}
    chosen = []
    for item in items:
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
