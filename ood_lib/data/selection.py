"""What a data name selects: some classes of a source, and their images in a setting's shape."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.data import corruptions
from ood_lib.data.caching import on_disk, stamp
from ood_lib.data.catalogue import CLASS_GROUPS, GROUPS_NOTE, SC_OOD_GROUPS, SC_OOD_SETS
from ood_lib.data.names import DataName, parse_name
from ood_lib.data.pool import Part, Pool, Source
from ood_lib.data.sources import load_known, load_source, source_identity
from ood_lib.images.resizing import DEFAULT_METHOD
from ood_lib.images.rows import unlabelled
from ood_lib.support.errors import InputError, unknown_name


@dataclass(frozen=True)
class Selection:
    name: DataName
    identity: str | Path
    source: Source
    classes: list[Any]
    is_split: bool  # if not, each split has all the images
    shape: tuple[int, ...]
    resize: str | None  # None lets small copies stand for the files

    def pool(self, split: str) -> Pool:
        parts = {"train": self.source.train, "test": self.source.test}
        parts |= self.source.originals if self.resize else {}
        if not self.is_split:
            images, labels = map(np.concatenate, zip(*parts.values(), strict=True))
            split, parts = "all", {"all": (images, labels)}
        return self._of_classes(parts[split], (self.source.key, split, bool(self.resize)))

    def published(self) -> Pool | None:
        """The test split as CIFAR-C has it, where that file is in the data folder."""
        if path := corruptions.published_file(str(self.identity), self.name.corruption):
            key = stamp([path, path.with_name("labels.npy")]), self.name.severity
            return self._of_classes(corruptions.read_published(path, self.name.severity), key)
        return None

    def _of_classes(self, part: Part, key: Hashable) -> Pool:
        rows, method = np.flatnonzero(np.isin(part[1], self.classes)), self.resize or DEFAULT_METHOD
        return Pool(part, rows, (key, *self.classes), self.shape, method, self.source.border)

    def corrupted(self, images: np.ndarray, seed: int) -> np.ndarray:
        if self.name.corruption is None:
            return images
        arguments = images, self.name.corruption, self.name.severity, seed % 2**32
        return on_disk(arguments, lambda: corruptions.corrupt(*arguments))

    def shared_classes(self, other: Selection) -> list[Any]:
        same_source = self.identity == other.identity
        return sorted(set(self.classes) & set(other.classes)) if same_source else []


def select(
    text: str, resize: str | None, image_size: Any, known: Selection | None = None
) -> Selection:
    """Without ``known``, this is the known side. That sets the shape and the scale of the others,
    and lends them its source, which may be too large to hold twice."""
    name = parse_name(text)
    items, identity = name.classes, source_identity(name.source)
    if name.source in SC_OOD_SETS and items and set(items) <= set(SC_OOD_GROUPS):
        identity, source = SC_OOD_SETS[name.source].name, load_known(SC_OOD_SETS[name.source])
        if not (items := tuple(group for group in items if group in source.test[1])):
            raise InputError(f"SC-OOD's list has no images for {text}. Choose another data set.")
    elif known and known.identity == identity:
        source = known.source
    else:
        scale = known.source.scale if known and str(known.source.scale) else None
        source = load_source(name.source, scale)
    groups = CLASS_GROUPS.get(name.source, {})
    if items and groups.keys() & set(items):
        items = tuple(member for item in items for member in groups.get(item, [item]))
        source = replace(source, note="; ".join(filter(None, (source.note, GROUPS_NOTE))))
    classes = np.unique(np.concatenate([source.train[1], source.test[1]])).tolist()
    if items is not None:
        classes = _named_classes(items, classes, source.class_names)
    elif known is None:  # a label such as "unknown" is no known class, unless the name asks for it
        classes = sorted(set(classes) - unlabelled(classes, source.class_names)) or classes
        untaught = sorted(set(classes) - set(source.train[1].tolist()))
        if untaught and len(source.train[1]):
            classes = [label for label in classes if label not in untaught]
            names = ", ".join(str(source.class_names.get(label, label)) for label in untaught)
            left_out = f"left out for lack of training images: {names}"
            source = replace(source, note="; ".join(filter(None, (source.note, left_out))))
    is_split = known is None or source.has_own_split or identity == known.identity
    height, width = np.broadcast_to(image_size or source.shape[:2], 2).tolist()
    shape = known.shape if known else (height, width, source.shape[2])
    resize = resize or (DEFAULT_METHOD if image_size else None)
    return Selection(name, identity, source, classes, is_split, shape, resize)


def _named_classes(items: tuple[str, ...], labels: list[Any], names: dict[Any, str]) -> list[Any]:
    """Each item is a label, a class name or a range of numbers."""
    by_name = {names[label]: label for label in labels if label in names}
    by_name |= {str(label).removesuffix(".0"): label for label in labels}
    chosen = []
    for item in items:
        span = None if item in by_name else re.fullmatch(r"(\d+)\s*-\s*(\d+)", item)
        ends = [str(int(end)) for end in span.groups()] if span else [item]
        if missing := [end for end in ends if end not in by_name]:
            raise unknown_name("class", missing[0], by_name)
        if span:
            if not (numbers := range(int(span[1]), int(span[2]) + 1)):
                raise InputError(f"The range {item} runs backwards. Write {span[2]}-{span[1]}.")
            ends = [text for text in by_name if text.isdecimal() and int(text) in numbers]
        chosen += [by_name[text] for text in ends]
    return chosen
