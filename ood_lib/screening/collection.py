"""A user's images, from a folder or from memory, and their feature vectors."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ood_lib.errors import InputError
from ood_lib.features.backbones import find_backbone
from ood_lib.features.extraction import Features, Pictures, extract_features
from ood_lib.images.arrays import as_array, as_bytes, as_labels, unpack_dataset
from ood_lib.images.decode import UnreadableImageError, open_picture
from ood_lib.images.folders import class_labels, list_files
from ood_lib.storage import digest


@dataclass(frozen=True)
class Collection:
    names: list[str]
    pictures: Pictures | None = None
    own_vectors: np.ndarray | None = None  # when the user gave features in place of images
    given_labels: np.ndarray | None = None
    is_folder: bool = False
    unlisted: dict[str, str] = field(default_factory=dict)

    def features(self, backbone: str | None, device: torch.device) -> Features:
        if self.own_vectors is not None and backbone is None:
            prints = np.array([digest(vector) for vector in self.own_vectors])
            return Features(self.own_vectors, prints, np.arange(len(prints)), {}, list(prints))
        if self.pictures is None or backbone is None:
            raise InputError(
                "The known and the new images must both be pictures, or both be feature vectors. "
                "Pass a single image as [image]."
            )
        return extract_features(self.pictures, find_backbone(backbone), device)

    def labels(self, positions: np.ndarray) -> np.ndarray:
        """Of the readable files only, so that a stray README does not count as a class."""
        if self.given_labels is not None:
            return self.given_labels[positions]
        if self.is_folder:
            return np.array(class_labels([self.names[position] for position in positions]))
        return np.full(len(positions), "")

    def open(self, position: int, side: int) -> Image.Image | None:
        """None for features, and for a file that has gone since it was scored."""
        try:
            return None if self.pictures is None else open_picture(self.pictures[position], side)
        except UnreadableImageError:
            return None


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def collect(source: Any, name: str, labels: Any = None, skip: Sequence[Any] = ()) -> Collection:
    """``skip`` names folders that may lie inside this one and are not part of it."""
    if is_path(source):
        if labels is not None:
            raise InputError("A folder's labels are its subfolders. Leave out labels.")
        listing = list_files(source, [Path(other) for other in skip if is_path(other)])
        return Collection(listing.names, listing.paths, is_folder=True, unlisted=listing.problems)

    if isinstance(source, tuple) and len(source) == 2 and np.ndim(source[1]) == 1:
        source, labels = source
    images, labels = unpack_dataset([source] if isinstance(source, Image.Image) else source, labels)
    pictures: Pictures | None = None
    vectors = None
    if _is_list_of(images, is_path):
        pictures = [Path(path) for path in images]
        names = [os.fspath(path) for path in images]
    else:
        if _is_list_of(images, lambda image: np.ndim(image) > 1):  # their sizes may differ
            pictures = [as_bytes(as_array([image], name), name)[0] for image in images]
        elif (images := as_array(images, name)).ndim == 2:
            vectors = images.astype(np.float32)
        else:
            pictures = as_bytes(images, name)
        names = [str(position) for position in range(len(images))]
    given = None if labels is None else as_labels(labels, len(names))
    return Collection(names, pictures, vectors, given)


def _is_list_of(items: Any, test: Any) -> bool:
    return isinstance(items, list | tuple) and len(items) > 0 and all(map(test, items))
