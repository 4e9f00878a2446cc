"""The rows of the containers that Python users hold images in, and of NumPy's files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils import data

from ood_lib.errors import InputError
from ood_lib.images.arrays import label_list
from ood_lib.images.files import is_path
from ood_lib.images.npz import read_npy, read_npz
from ood_lib.images.rows import SPLIT_WORD, SPLITS, Rows, find_roles, plain, rows_of_columns

CHEST_FINDINGS = (
    "atelectasis cardiomegaly effusion infiltration mass nodule pneumonia pneumothorax "
    "consolidation edema emphysema fibrosis pleural hernia"
)


def unpack_dataset(images: Any, labels: Any = None) -> tuple[Any, Any]:
    """An array, a tensor or a list of single images; and their labels. Given labels win."""
    rows = rows_in_memory(images, "images")
    return rows.images, rows.labels if labels is None else labels


def rows_in_memory(source: Any, name: str, features: tuple[str, ...] = ()) -> Rows:
    """Each item is fetched once, since a Dataset may transform it at random."""
    if isinstance(source, Image.Image):
        return Rows([source])
    if isinstance(source, pd.DataFrame):
        if not source.columns.is_unique:  # such headings cannot be matched
            return Rows(source.to_numpy())
        rows = rows_of_columns({key: each.tolist() for key, each in source.items()}, name, features)
    elif isinstance(source, Mapping):
        return _rows_of_mapping(source, name, features)
    elif _is_images_and_labels(source):
        rows = rows_in_memory(source[0], name, features)
        return rows if source[1] is None else replace(rows, labels=source[1])
    else:
        if isinstance(source, np.ndarray | pd.Series | pd.Index) and source.dtype.kind in "OUT":
            source = source.tolist()
        has_items = isinstance(source, Iterable) or hasattr(source, "__getitem__")
        if not has_items or hasattr(source, "__array__") or isinstance(source, str | bytes):
            return Rows(source)
        columns = _columns_of_records(source)
        if columns.keys() <= {"image", "label"}:
            rows = Rows(columns["image"], labels=columns.get("label"))
        else:
            rows = rows_of_columns(columns, name, features)
    if not isinstance(rows.images, list):
        return rows
    # Hugging Face keeps an image that is not yet decoded as {"bytes": ..., "path": ...}.
    images = [
        each.get("bytes") or each.get("path") if isinstance(each, Mapping) else each
        for each in rows.images
    ]
    return replace(rows, images=images)


def _rows_of_mapping(source: Mapping[Any, Any], name: str, features: tuple[str, ...]) -> Rows:
    """Keys such as x_train, test_images or train alone divide it into splits."""
    columns = {
        key: column.tolist() if isinstance(column, pd.Series) else column
        for key, column in source.items()
    }
    class_names = {}
    for key in [key for key in columns if plain(key) in ("classnames", "labelnames", "classes")]:
        names = np.atleast_1d(columns[key]).astype(str).tolist()
        if len(set(names)) == len(names):  # or else they are a label for each image
            class_names = dict(enumerate(names)) if np.ndim(columns.pop(key)) else {}
    splits: dict[str, dict[str, Any]] = defaultdict(dict)
    others = dict(columns)
    for key in columns:
        if match := re.fullmatch(rf"(.*?)({SPLIT_WORD})(.*)", plain(key)):
            splits[SPLITS[match[2]]][match[1] + match[3] or "images"] = others.pop(key)
    parts = {split: part for split, part in splits.items() if _has_images(part)}
    if parts and "images" not in find_roles(columns):
        rows = _joined({key: _rows_of_mapping(part, name, features) for key, part in parts.items()})
        rows = replace(rows, unused=rows.unused | others)
    elif len(columns) == 1:  # whatever its name
        rows = rows_in_memory(next(iter(columns.values())), name, features)
    else:
        rows = rows_of_columns(columns, name, features)
        rows = replace(rows, images=rows_in_memory(rows.images, name).images)
    return replace(rows, class_names=class_names)


def _has_images(columns: dict[str, Any]) -> bool:
    return "images" in find_roles(columns) or any(
        getattr(column, "ndim", 0) > 1 for column in columns.values()
    )


def _joined(parts: dict[str, Rows]) -> Rows:
    arrays = [part.images for part in parts.values()]
    is_alike = all(isinstance(each, np.ndarray) for each in arrays) and (
        len({(each.shape[1:], each.dtype) for each in arrays}) == 1
    )
    columns: dict[str, Any] = {}
    for role in ("labels", "groups"):
        if any(getattr(part, role) is not None for part in parts.values()):
            columns[role] = [value for part in parts.values() for value in _filled(part, role)]
    return replace(
        parts.get("train") or next(iter(parts.values())),
        images=np.concatenate(arrays) if is_alike else [one for each in arrays for one in each],
        splits=[split for split, part in parts.items() for _ in range(len(part.images))],
        **columns,
    )


def _filled(part: Rows, role: str) -> list[Any]:
    values, count = getattr(part, role), len(part.images)
    return [None] * count if values is None else label_list(values, count, role)


def rows_of_array_file(path: Path, name: str) -> Rows:
    if path.suffix.lower() == ".npy":
        return Rows(np.array(read_npy(path)))
    arrays, names = read_npz(path), {}
    for key, findings in arrays.items():
        is_labels = "labels" in find_roles([re.sub(SPLIT_WORD, "", key)])
        if is_labels and findings.ndim == 2 and findings.shape[1] > 1 and findings.max() == 1:
            # An image's only finding is its class. Those with none or several form a class each.
            counts, last = findings.sum(axis=1), findings.shape[1]
            arrays[key] = np.select([counts == 0, counts > 1], [last, last + 1], findings.argmax(1))
            names = {last: "none", last + 1: "several"}
    if path.name.lower().startswith("chestmnist"):
        names |= dict(enumerate(CHEST_FINDINGS.split()))
    if not arrays:
        raise InputError(f"{path} holds no arrays. Save images and labels in it.")
    rows = rows_in_memory(arrays, name)
    return replace(rows, class_names=names | rows.class_names, labels_from=path.name)


def _columns_of_records(source: Any) -> dict[Any, list[Any]]:
    is_dataset = isinstance(source, data.Dataset | data.DataLoader)
    in_batches = isinstance(source, data.DataLoader) and source.batch_sampler is not None
    columns: dict[Any, list[Any]] = defaultdict(list)
    count = 0
    for record in _records(source):
        if not isinstance(record, Mapping):
            fields = record if _is_image_and_label(record, is_dataset) else [record]
            record = dict(zip(("image", "label"), fields, strict=False))
        is_batch = in_batches or any(getattr(each, "ndim", 0) == 4 for each in record.values())
        for key, value in record.items():
            columns[key] += [None] * (count - len(columns[key]))
            columns[key] += list(value) if is_batch and not _is_one_value(value) else [value]
        count = max(map(len, columns.values()), default=0)
    return columns


def _records(source: Any) -> Iterator[Any]:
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
        is_one_hot = labels.ndim == 2 and getattr(images, "ndim", 0) > 2  # and is refused later
        return is_one_hot or tuple(labels.shape[1:]) in ((), (1,))
    return isinstance(labels, Sequence) and not is_path(labels) and all(map(_is_one_value, labels))
