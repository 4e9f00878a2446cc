"""Read any source of images into a table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ood_lib.errors import InputError
from ood_lib.images.arrays import as_array, as_batch, as_labels, as_list, as_pictures, stack
from ood_lib.images.containers import are_paths, is_path, unpack_dataset
from ood_lib.images.folders import class_labels
from ood_lib.images.listing import Listing, list_files, read_headers
from ood_lib.images.npz import npz_parts
from ood_lib.images.scale import Scale
from ood_lib.images.table import ImageTable
from ood_lib.storage import user_path


def read_table(
    source: Any,
    name: str,
    *,
    labels: Any = None,
    groups: Any = None,
    known: ImageTable | None = None,
    skip: Sequence[Any] = (),
) -> ImageTable:
    """Without ``known``, these are the known images."""
    pattern = groups if isinstance(groups, str) else None
    scale = None if known is None else known.scale
    table = _collect(source, name, labels, skip, scale, None if pattern else groups)
    if pattern:
        found = [re.search(pattern, each) for each in table.names]
        table = replace(
            table, groups=np.array([(m and m[min(1, m.re.groups)]) or "" for m in found])
        )
    return replace(table, understood=f"{name}: {len(table):,} images.")


def _collect(
    source: Any,
    name: str,
    labels: Any = None,
    skip: Sequence[Any] = (),
    scale: Scale | None = None,
    groups: Any = None,
) -> ImageTable:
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


def _from_listing(whole: Listing, name: str, known: Scale | None) -> ImageTable:
    part = whole.parts()[0]
    listing, scale, cautions = read_headers(part, name, known)
    labels, class_paths, groups = listing.labels, listing.class_paths, listing.groups
    labels = labels or (class_paths and class_labels(class_paths))
    return ImageTable(
        listing.names,
        [file.path if file.is_whole_file else file for file in listing.files],
        labels=None if labels is None else np.array(labels),
        groups=None if groups is None else np.array(groups, str),
        scale=scale,
        skipped=listing.problems,
        warnings=_left_out(name, len(part.names), len(whole.names)) + cautions,
    )


def _from_npz(path: Path, name: str, known: Scale | None, groups: Any) -> ImageTable:
    parts, class_names = npz_parts(path)
    arrays = [np.atleast_1d(images) for images, _ in parts]
    if known is not None:
        images = arrays[0] if len(arrays) == 1 else [each for array in arrays for each in array]
        return _from_memory(images, name, None, known, groups)
    numbers = as_labels(parts[0][1], len(arrays[0]), f"labels in {path}").tolist()
    labels = [str(class_names.get(each, each)) for each in numbers] if class_names else numbers
    collection = _from_memory(arrays[0], name, labels, None, groups)
    left_out = _left_out(name, len(arrays[0]), sum(map(len, arrays)))
    return replace(collection, warnings=left_out + collection.warnings)


def _from_memory(
    images: Any, name: str, labels: Any, known: Scale | None, groups: Any
) -> ImageTable:
    images, doubts = as_batch(images, name, known)
    arrays = (
        as_list(images, name) if isinstance(images, list) and images else as_array(images, name)
    )
    collection = ImageTable(
        [str(position) for position in range(len(arrays))],
        labels=None if labels is None else as_labels(labels, len(arrays)),
        groups=None if groups is None else as_labels(groups, len(arrays), "groups").astype(str),
    )
    if arrays[0].ndim == 1:
        vectors = stack(arrays, name) if isinstance(arrays, list) else arrays
        return replace(collection, vectors=vectors.astype(np.float32, copy=known is None))
    pictures, scale, cautions = as_pictures(arrays, name, known)
    return replace(collection, pictures=pictures, scale=scale, warnings=doubts + cautions)
