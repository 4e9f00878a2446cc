"""A user's images, from files or from memory, and their feature vectors."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone, find_backbone
from ood_lib.features.extraction import Features, extract_features
from ood_lib.images.arrays import as_array, as_batch, as_labels, as_list, as_pictures, stack
from ood_lib.images.containers import are_paths, is_path, unpack_dataset
from ood_lib.images.decode import Pictures, open_picture
from ood_lib.images.files import ImageFile, UnreadableImageError
from ood_lib.images.folders import class_labels
from ood_lib.images.listing import Listing, list_files, read_headers
from ood_lib.images.npz import npz_parts
from ood_lib.images.scale import Scale
from ood_lib.storage import digest, user_path


@dataclass(frozen=True)
class Collection:
    names: list[str]
    pictures: Pictures | None = None
    own_vectors: np.ndarray | None = None  # when the user gave features in place of images
    given_labels: np.ndarray | None = None
    class_paths: np.ndarray | None = None  # whose subfolders are the classes
    groups: np.ndarray | None = None
    scale: Scale = field(default_factory=Scale)
    unlisted: dict[str, str] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # on how the images were read

    def features(self, backbone: Backbone | str | None, device: torch.device) -> Features:
        if self.own_vectors is not None and backbone is None:
            prints = np.array([digest(vector) for vector in self.own_vectors])
            return Features(self.own_vectors, prints, np.arange(len(prints)), {}, list(prints))
        if self.pictures is None or backbone is None:
            raise InputError(
                "The known and the new images must both be pictures, or both be feature vectors. "
                "Pass a single image as [image]."
            )
        chosen = find_backbone(backbone) if isinstance(backbone, str) else backbone
        return extract_features(self.pictures, chosen, device)

    def labels(self, positions: np.ndarray) -> np.ndarray:
        """Of the readable files only, so that a stray README does not count as a class."""
        if self.given_labels is not None:
            return self.given_labels[positions]
        if self.class_paths is not None:
            return np.array(class_labels(self.class_paths[positions].tolist()))
        return np.full(len(positions), "")

    def open(self, position: int, side: int) -> Image.Image | None:
        """None for features, and for a file that has gone since it was scored."""
        try:
            return None if self.pictures is None else open_picture(self.pictures[position], side)
        except UnreadableImageError:
            return None

    def subset(self, positions: Sequence[int] | np.ndarray) -> Collection:
        rows = np.asarray(positions, np.int64)
        columns = {
            name: column[rows]
            for name in ("own_vectors", "given_labels", "class_paths", "groups")
            if (column := getattr(self, name)) is not None
        }
        pictures = None if self.pictures is None else [self.pictures[row] for row in rows]
        return replace(self, names=[self.names[row] for row in rows], pictures=pictures, **columns)

    def _place(self, position: int) -> ImageFile | None:
        picture = None if self.pictures is None else self.pictures[position]
        return ImageFile.of(picture) if isinstance(picture, Path | ImageFile) else None

    def file(self, position: int) -> Path | None:
        """The file that holds the picture, which may be an archive."""
        return Path(os.path.abspath(place.path)) if (place := self._place(position)) else None

    def address(self, position: int) -> str | None:
        """Text that ``collect`` and ``find`` lead back to the picture from."""
        return place.address if (place := self._place(position)) else None

    def find(self, addresses: Iterable[str]) -> list[int | None]:
        def plain(address: str) -> str:
            return unicodedata.normalize("NFC", os.path.realpath(user_path(address)))

        own = ((self.address(at), at) for at in reversed(range(len(self.names))))
        positions = {plain(address): at for address, at in own if address}
        return [positions.get(plain(address)) for address in addresses]

    def to_header(self) -> dict[str, Any]:
        """Pictures are not stored. Files are noted, to be shown if they are still there."""
        places = list(filter(None, map(self._place, range(len(self.names)))))
        if len(places) < len(self.names):  # some were given in memory
            places = []
        files = [
            [os.path.abspath(place.path), place.member, place.page]
            if place.member or place.page is not None
            else place.address
            for place in places
        ]
        return {"names": self.names, "files": files, "scale": self.scale.to_header()}

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> Collection:
        scale = Scale.from_header(header.get("scale"))
        notes: list[Any] = [[n, "", None] if isinstance(n, str) else n for n in header["files"]]
        needed = scale if str(scale) else None
        files = [ImageFile(Path(path), member, page, needed) for path, member, page in notes]
        return cls(header["names"], files or None, scale=scale)


def collect(
    source: Any,
    name: str,
    labels: Any = None,
    skip: Sequence[Any] = (),
    scale: Scale | None = None,
    groups: Any = None,
) -> Collection:
    """``scale`` is that of the known images. Without it, these are the known images.

    ``skip`` names folders that may lie inside this one and are not part of it.
    """
    if is_path(source):
        if labels is not None:
            raise InputError(
                "A folder's labels are its subfolders, and a file holds its own. Leave out labels."
            )
        path = user_path(source)
        if path.suffix.lower() in (".npz", ".npy") and not path.is_dir():
            return _from_npz(path, name, scale, groups)
        others = [user_path(other) for other in skip if is_path(other)]
        listing = list_files(source, others, labelled=scale is None)
    else:
        images, own_labels = unpack_dataset(source)
        if labels is None and own_labels is not None:
            # New images need no labels, so theirs may be blank, or masks.
            with suppress(*([] if scale is None else [InputError])):
                labels = as_labels(own_labels, len(images))
        if not are_paths(images):
            return _from_memory(images, name, labels, scale, groups)
        given = None if labels is None else as_labels(labels, len(images)).tolist()
        listing = replace(Listing.of(images), labels=given)
    if groups is not None:
        listing = replace(listing, groups=as_labels(groups, len(listing.names), "groups").tolist())
    return _from_listing(listing, name, scale)


def _left_out(name: str, used: int, total: int) -> list[str]:
    caution = (
        f"{name} is divided into splits, so only its first split ({used:,} of {total:,}) counts as "
        "known: a test split may hold unknown kinds. To use more, put them in one set of classes."
    )
    return [caution] if used < total else []


def _from_listing(whole: Listing, name: str, known: Scale | None) -> Collection:
    part = whole.parts()[0]
    listing, scale, cautions = read_headers(part, name, known)
    labels, class_paths, groups = listing.labels, listing.class_paths, listing.groups
    return Collection(
        listing.names,
        [file.path if file.is_whole_file else file for file in listing.files],
        given_labels=None if labels is None else np.array(labels),
        class_paths=None if class_paths is None else np.array(class_paths, object),
        groups=None if groups is None else np.array(groups, str),
        scale=scale,
        unlisted=listing.problems,
        cautions=_left_out(name, len(part.names), len(whole.names)) + cautions,
    )


def _from_npz(path: Path, name: str, known: Scale | None, groups: Any) -> Collection:
    parts, class_names = npz_parts(path)
    arrays = [np.atleast_1d(images) for images, _ in parts]
    if known is not None:
        images = arrays[0] if len(arrays) == 1 else [each for array in arrays for each in array]
        return _from_memory(images, name, None, known, groups)
    numbers = as_labels(parts[0][1], len(arrays[0]), f"labels in {path}").tolist()
    labels = [str(class_names.get(each, each)) for each in numbers] if class_names else numbers
    collection = _from_memory(arrays[0], name, labels, None, groups)
    left_out = _left_out(name, len(arrays[0]), sum(map(len, arrays)))
    return replace(collection, cautions=left_out + collection.cautions)


def _from_memory(
    images: Any, name: str, labels: Any, known: Scale | None, groups: Any
) -> Collection:
    images, doubts = as_batch(images, name, known)
    arrays = (
        as_list(images, name) if isinstance(images, list) and images else as_array(images, name)
    )
    collection = Collection(
        [str(position) for position in range(len(arrays))],
        given_labels=None if labels is None else as_labels(labels, len(arrays)),
        groups=None if groups is None else as_labels(groups, len(arrays), "groups").astype(str),
    )
    if arrays[0].ndim == 1:
        vectors = stack(arrays, name) if isinstance(arrays, list) else arrays
        return replace(collection, own_vectors=vectors.astype(np.float32, copy=known is None))
    pictures, scale, cautions = as_pictures(arrays, name, known)
    return replace(collection, pictures=pictures, scale=scale, cautions=doubts + cautions)
