"""The rows of the containers that Python users hold images in."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils import data

from ood_lib.images.files import ImageFile, is_path
from ood_lib.images.rows import (
    SPLIT_WORD,
    SPLITS,
    Rows,
    find_roles,
    plain,
    rows_of_columns,
    unlabelled,
)


def rows_in_memory(source: Any, name: str, features: tuple[str, ...] = ()) -> Rows:
    """Each item is fetched once, since a Dataset may transform it at random."""
    if isinstance(source, Image.Image) or _is_upload(source):
        return Rows([_content(source)])
    if isinstance(source, Mapping):
        return _rows_of_mapping(source, name, features)
    if _is_images_and_labels(source):
        return replace(rows_in_memory(source[0], name, features), labels=source[1])
    if isinstance(source, np.ndarray | pd.Series | pd.Index) and source.dtype.kind in "OUT":
        source = source.tolist()
    has_items = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if isinstance(source, pd.DataFrame):
        if not source.columns.is_unique:  # such headings cannot be matched
            return Rows(source.to_numpy())
        rows = rows_of_columns({key: each.tolist() for key, each in source.items()}, name, features)
    elif not has_items or hasattr(source, "__array__") or isinstance(source, str):
        return Rows(source)
    elif (columns := _columns_of_records(source)).keys() <= {"image", "label"}:
        rows = Rows(columns["image"], labels=columns.get("label"))
    else:
        rows = rows_of_columns(columns, name, features)
    if isinstance(rows.images, list):
        rows.images = list(map(_content, rows.images))
    # The numbers stay the labels, but one that stands for "unknown" must not become a class.
    rows.class_names = {at: text for at, text in enumerate(_classes(source)) if unlabelled([text])}
    return rows


def transforms_at_random(source: Any) -> bool:
    """Does a Dataset give other pixels when an item is fetched again?"""
    dataset: Any = source.dataset if isinstance(source, data.DataLoader) else source
    if not isinstance(dataset, data.Dataset) or isinstance(dataset, data.IterableDataset):
        return False
    some = data.Subset(dataset, range(min(len(dataset), 16)))  # type: ignore[arg-type]
    once, again = ([*chain(*_columns_of_records(some).values())] for _ in range(2))
    pairs = zip(once, again, strict=True)
    return any(np.ndim(a) > 1 and not np.array_equal(a, b) for a, b in pairs)


def _is_upload(value: Any) -> bool:
    is_open = hasattr(value, "read") and not isinstance(value, ImageFile)
    return is_open or isinstance(value, bytes | bytearray)


def _content(image: Any) -> Any:
    """Hugging Face keeps an image that is not yet decoded as {"bytes": ..., "path": ...}."""
    if _is_upload(image):
        with suppress(AttributeError, OSError):  # the program may have looked into an open file
            image.seek(0)
        return bytes(image) if isinstance(image, bytes | bytearray) else image.read()
    return image.get("bytes") or image.get("path") if isinstance(image, Mapping) else image


def _classes(source: Any) -> Sequence[Any]:
    """As torchvision's ImageFolder and Hugging Face's data sets name theirs."""
    while isinstance(source, data.DataLoader | data.Subset):
        source = source.dataset
    if isinstance(features := getattr(source, "features", None), Mapping):
        return getattr(features.get(find_roles(features).get("labels")), "names", ())
    return classes if isinstance(classes := getattr(source, "classes", ()), list) else ()


def _rows_of_mapping(source: Mapping[Any, Any], name: str, features: tuple[str, ...]) -> Rows:
    """Keys such as x_train, test_images or train alone divide it into splits."""
    columns, class_names = {}, {}
    for key, column in source.items():
        column = column.tolist() if isinstance(column, pd.Series) else column
        is_names = plain(key) in ("classnames", "labelnames", "targetnames", "classes")
        if is_names and np.ndim(column) == 1 and len(set(column)) == len(column):
            class_names = dict(enumerate(np.asarray(column).astype(str).tolist()))
        else:
            columns[key] = column
    splits: dict[str, dict[str, Any]] = defaultdict(dict)
    others = dict(columns)
    for key in columns:
        if match := re.fullmatch(rf"(.*?)({SPLIT_WORD})(?:set)?(.*)", plain(key)):
            splits[SPLITS[match[2]]][match[1] + match[3] or "images"] = others.pop(key)
    parts = {split: part for split, part in splits.items() if _has_images(part)}
    if parts and "images" not in find_roles(columns):
        rows = _joined({key: _rows_of_mapping(part, name, features) for key, part in parts.items()})
        rows.unused |= others
    elif len(columns) == 1:  # whatever its name
        rows = rows_in_memory(columns.popitem()[1], name, features)
    else:
        rows = rows_of_columns(columns, name, features)
        rows.images = rows_in_memory(rows.images, name).images
    rows.class_names |= class_names
    return rows


def _has_images(columns: dict[str, Any]) -> bool:
    dimensions = (getattr(column, "ndim", 0) for column in columns.values())
    return "images" in find_roles(columns) or max(dimensions) > 1


def _joined(parts: dict[str, Rows]) -> Rows:
    arrays = [part.images for part in parts.values()]
    forms = {(x.shape[1:], x.dtype) if isinstance(x, np.ndarray) else None for x in arrays}
    is_alike = len(forms) == 1 and None not in forms
    images = np.concatenate(arrays) if is_alike else [image for each in arrays for image in each]
    splits = [split for split, part in parts.items() for _ in range(len(part.images))]
    rows = replace(parts.get("train") or next(iter(parts.values())), images=images, splits=splits)
    for role in ("labels", "groups"):
        if any(getattr(part, role) is not None for part in parts.values()):
            setattr(rows, role, [value for part in parts.values() for value in part.column(role)])
    return rows


def _columns_of_records(source: Any) -> dict[Any, list[Any]]:
    """A record is a dict, a pair of image and label or an image; or a batch of these."""
    is_dataset = isinstance(source, data.Dataset | data.DataLoader)
    in_batches = isinstance(source, data.DataLoader) and source.batch_sampler is not None
    columns: dict[Any, list[Any]] = defaultdict(list)
    for record in _in_order(source):
        if not isinstance(record, Mapping):
            fields = record if _is_image_and_label(record, is_dataset) else [record]
            record = dict(zip(("image", "label"), fields, strict=False))
        is_batch = in_batches or any(getattr(each, "ndim", 0) == 4 for each in record.values())
        count = max(map(len, columns.values()), default=0)
        for key, value in record.items():
            columns[key] += [None] * (count - len(columns[key]))
            columns[key] += list(value) if is_batch and not _is_one_value(value) else [value]
    return columns


def _in_order(source: Any) -> Iterable[Any]:
    """A loader's shuffling would part the scores from their images, and drop_last lose some."""
    if not isinstance(source, Iterable) and hasattr(source, "__len__"):
        return (source[index] for index in range(len(source)))
    if not isinstance(source, data.DataLoader) or source.batch_size is None:
        return source
    dataset: Any = source.dataset
    order = None if isinstance(dataset, data.IterableDataset) else source.sampler
    if isinstance(order, data.RandomSampler | data.WeightedRandomSampler):
        order = range(len(dataset))
    elif isinstance(order, data.SubsetRandomSampler):
        order = order.indices
    return data.DataLoader(dataset, source.batch_size, sampler=order, collate_fn=source.collate_fn)


def _is_one_value(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return tuple(value.shape) in ((), (1,))
    return value is None or np.isscalar(value)


def _is_image_and_label(row: Any, is_from_dataset: bool) -> bool:
    if not isinstance(row, tuple | list) or not row:
        return False
    if is_from_dataset or is_path(row[0]) or isinstance(row[0], Image.Image | bytes):
        return True
    dimensions = getattr(row[0], "ndim", 0)
    return dimensions > 1 or (dimensions == 1 and len(row) == 2 and _is_one_value(row[1]))


def _is_images_and_labels(source: Any) -> bool:
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    images, labels = source
    if isinstance(source, list) and getattr(images, "ndim", 0) < 3:  # not a loader's batch
        return False
    if isinstance(images, Sequence | np.ndarray) and len(images) and isinstance(images[0], Number):
        return False  # two feature vectors
    if hasattr(labels, "shape"):
        is_one_hot = labels.ndim == 2 and getattr(images, "ndim", 0) > 2  # and is refused later
        return is_one_hot or tuple(labels.shape[1:]) in ((), (1,))
    return isinstance(labels, Sequence) and not is_path(labels) and all(map(_is_one_value, labels))
