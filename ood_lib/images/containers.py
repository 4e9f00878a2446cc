"""Take images and their labels out of the containers that Python users hold them in."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils import data

from ood_lib.errors import InputError

# In lower case. An earlier one wins.
IMAGE_KEYS = (
    "image images img pixel_values bytes path filepath file_path image_path file filename "
    "file_name x data"
)
LABEL_KEYS = "label labels target targets class fine_label category y"


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def are_paths(images: Any) -> bool:
    return isinstance(images, list) and bool(images) and all(map(is_path, images))


def unpack_dataset(images: Any, labels: Any = None) -> tuple[Any, Any]:
    """An array, a tensor or a list of single images; and their labels. Given labels win."""
    images, own_labels = _unpack(images)
    return images, own_labels if labels is None else labels


def _unpack(source: Any) -> tuple[Any, Any]:
    if isinstance(source, Image.Image):
        return [source], None
    if isinstance(source, pd.DataFrame):
        if all(map(pd.api.types.is_numeric_dtype, source.dtypes)):
            return source.to_numpy(float), None
        source = dict(source.items())
    if isinstance(source, Mapping) or _is_images_and_labels(source):
        images, labels = _fields(source)
        return _unpack(images)[0], labels
    if isinstance(source, np.ndarray | pd.Series | pd.Index) and source.dtype.kind in "OUT":
        source = source.tolist()
    is_rows = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    if not is_rows or hasattr(source, "__array__") or isinstance(source, str | bytes):
        return source, None

    has_rows = isinstance(source, data.Dataset | data.DataLoader)
    in_batches = isinstance(source, data.DataLoader) and source.batch_sampler is not None
    images, labels = [], []
    for row in _rows(source):
        is_record = isinstance(row, Mapping) or _is_image_and_label(row, has_rows)
        image, label = _fields(row) if is_record else (row, None)
        if in_batches or getattr(image, "ndim", 0) == 4:
            images += list(image)
            labels += [None] * len(image) if label is None else list(label)
        else:
            images.append(image)
            labels.append(label)
    return images, None if all(label is None for label in labels) else labels


def _rows(source: Any) -> Iterator[Any]:
    if isinstance(source, data.DataLoader):
        return iter(_in_order(source))
    if isinstance(source, Iterable) or not hasattr(source, "__len__"):
        return iter(source)
    return (source[index] for index in range(len(source)))


def _in_order(loader: Any) -> Any:
    """Shuffling would part the scores from their images, and drop_last would lose some."""
    if loader.batch_size is None:
        return loader
    order = None if isinstance(loader.dataset, data.IterableDataset) else loader.sampler
    if isinstance(order, data.RandomSampler | data.WeightedRandomSampler):
        order = range(len(loader.dataset))
    elif isinstance(order, data.SubsetRandomSampler):
        order = order.indices
    return data.DataLoader(
        loader.dataset, loader.batch_size, sampler=order, collate_fn=loader.collate_fn
    )


def _fields(record: Any) -> tuple[Any, Any]:
    """The image or images of a pair or a dict, and the label or labels."""
    if not isinstance(record, Mapping):
        return record[0], record[1] if len(record) > 1 else None
    values = {str(key).lower(): value for key, value in record.items() if value is not None}
    image, label = (
        next((values[key] for key in wanted.split() if key in values), None)
        for wanted in (IMAGE_KEYS, LABEL_KEYS)
    )
    if image is None:
        raise InputError(
            f"Found the keys {', '.join(map(str, list(record)[:10]))}, but none named image or "
            "path. Rename the one that holds the images, or pass its value."
        )
    # Hugging Face keeps an image that is not yet decoded as {"bytes": ..., "path": ...}.
    return _fields(image)[0] if isinstance(image, Mapping) else image, label


def _is_one_value(value: Any) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.ndim < 2 and value.reshape(-1).shape[0] == 1
    return value is None or np.isscalar(value)


def _is_image_and_label(row: Any, is_from_dataset: bool) -> bool:
    if not isinstance(row, tuple | list) or not row:
        return False
    first = row[0]
    if is_from_dataset or is_path(first) or isinstance(first, Image.Image | bytes):
        return True
    dimensions = getattr(first, "ndim", 0)
    return dimensions > 1 or (dimensions == 1 and len(row) == 2 and _is_one_value(row[1]))


def _is_images_and_labels(source: Any) -> bool:
    if not isinstance(source, tuple | list) or len(source) != 2:
        return False
    images, labels = source
    if isinstance(source, list) and getattr(images, "ndim", 0) < 3:  # not a loader's batch
        return False
    is_sized = isinstance(images, Sequence | np.ndarray) and len(images) > 0
    if is_sized and isinstance(images[0], Number):  # two feature vectors
        return False
    if hasattr(labels, "shape"):
        return tuple(labels.shape[1:]) in ((), (1,))
    return isinstance(labels, Sequence) and not is_path(labels) and all(map(_is_one_value, labels))
