"""Check images and labels that are held in memory, and put their axes in one order."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image

from ood_lib.images.decode import read_values, survey, values_of
from ood_lib.images.files import ImageFile, UnreadableImageError, are_files
from ood_lib.images.scale import FLOAT, INTEGER, Scale, find_scale, kind_of, sample
from ood_lib.support.errors import InputError

CHANNEL_COUNTS = (1, 3, 4)
LARGEST_VALUE = np.float64(np.finfo(np.float32).max)


def _to_numpy(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    return values_of(value) if isinstance(value, Image.Image) else np.asarray(value)


def _one_image(item: Any, name: str) -> np.ndarray:
    try:
        if are_files([item]):
            item = ImageFile.at(item)
            name = f"{name}, {item.address}"
            if item.page is None and len(survey(item).pages) > 1:
                raise UnreadableImageError(f"it has several pages; name each: {item.address}#1")
        return read_values(item) if isinstance(item, ImageFile | bytes) else _to_numpy(item)
    except (ValueError, OSError) as error:  # also uneven nested lists, or a lazily opened file
        raise InputError(f"Cannot use {name}: {error}.") from error


def _checked(batch: np.ndarray, name: str, count: int, first: int = 0) -> np.ndarray:
    """With its channels last. ``batch`` starts at the index ``first`` of ``count`` images."""
    if batch.size == 0:
        raise InputError(f"{name} is empty. Give at least one image.")
    if batch.dtype.kind not in "buif":
        kind = type(batch.flat[0]).__name__ if batch.dtype == object else batch.dtype
        raise InputError(f"{name} must hold numbers, not {kind}. Give pixel arrays or paths.")
    if batch.dtype.kind == "f" and not max(-batch.min(), batch.max()) <= LARGEST_VALUE:
        index = first + np.argwhere(~(np.abs(np.atleast_1d(batch)) <= LARGEST_VALUE))[0, 0]
        raise InputError(
            f"{name} holds NaN, infinite or huge values (over {LARGEST_VALUE:.0e}), first at index "
            f"{index}. Remove or repair them."
        )
    shape = (count, *batch.shape[1:])
    if batch.ndim > 2 and max(shape[1:]) == batch[0].size > max(CHANNEL_COUNTS):
        return batch.reshape(len(batch), -1)  # vectors with spare axes, as pooling leaves them
    if batch.ndim not in (2, 3, 4):
        raise InputError(
            f"{name} has shape {shape}. Give (N, height, width), with channels first or "
            "last if there are any, or (N, features)."
        )
    if batch.ndim < 4:
        return batch[..., None] if batch.ndim == 3 else batch
    if shape[1] in CHANNEL_COUNTS and shape[3] in CHANNEL_COUNTS:
        doubt = f"{name} has shape {shape}, whose channels could be first or last"
        warnings.warn(f"{doubt}. They are read as last; if need be, move them there.", stacklevel=2)
    is_first = shape[3] not in CHANNEL_COUNTS and shape[1] < shape[3]
    return batch.transpose(0, 2, 3, 1) if is_first else batch


def as_list(items: list[Any], name: str) -> list[np.ndarray]:
    """Checked images of any sizes as (height, width, channels), or feature vectors."""
    arrays = (_one_image(item, f"{name}[{index}]") for index, item in enumerate(items))
    return [_checked(array[None], name, len(items), index)[0] for index, array in enumerate(arrays)]


def as_array(images: Any, name: str = "images") -> np.ndarray:
    """Return (N, height, width, channels), or (N, features), with the values unchanged."""
    if not (isinstance(images, list) and images):
        array = _to_numpy(images)
        return _checked(array, name, len(np.atleast_1d(array)))
    arrays = as_list(images, name)
    if {array.shape[2:] for array in arrays} == {(1,), (3,)}:  # grey among colour
        arrays = [array.repeat(3 // array.shape[2], axis=2) for array in arrays]
    first = arrays[0]
    for index, array in enumerate(arrays):
        if array.shape != first.shape:
            raise InputError(
                f"{name} holds images of different sizes: {first.shape} at index 0, and "
                f"{array.shape} at index {index}. Resize them to one size."
            )
        kinds = {kind_of(array), kind_of(first)}
        if array.ndim == 3 and len(kinds) > 1 and kinds != {FLOAT, INTEGER}:
            raise InputError(
                f"{name} holds {first.dtype} at index 0 and {array.dtype} at index {index}, whose "
                "ranges may differ. Prepare all in the same way."
            )
    return np.stack(arrays)


def is_single_image(shape: tuple[int, ...]) -> bool:
    """With its channels last. As a batch, its images would be mere strips."""
    return len(shape) == 3 and shape[2] in CHANNEL_COUNTS and min(shape[:2]) > max(CHANNEL_COUNTS)


def as_batch(images: Any, name: str, known: Scale | None) -> tuple[Any, list[str]]:
    """Three axes are grey images, or one colour image. The known images may tell which."""
    shape = tuple(getattr(images, "shape", ()))
    expects_vectors = known is None or known.is_grey is None
    if len(shape) != 3 or shape[1] == 1 or (shape[2] == 1 and expects_vectors):
        return images, []
    if is_single_image(shape):
        return [images], []
    if max(CHANNEL_COUNTS) < shape[0] == shape[1] != shape[2]:
        fix = "If the last axis counts them, pass np.moveaxis(images, -1, 0)."
        return images, [f"{name} has shape {shape}, and is read as {shape[0]} images. {fix}"]
    doubt = (
        f"{name} has shape {shape}, which is a single image in colour or {shape[0]} grey ones. "
        "Pass a single image as [image], and grey ones as images[..., None]."
    )
    if known and known.is_grey is False and shape[0] in (3, 4):
        raise InputError(doubt)
    return images, [f"{doubt} They are read as grey ones."] if known and shape[0] == 3 else []


def as_pictures(
    arrays: Any, name: str, known: Scale | None = None, strict: bool = True
) -> tuple[Any, Scale, list[str]]:
    """uint8 pixels from ``as_array`` or ``as_list``, their scale, and what to tell the user."""
    is_list = isinstance(arrays, list)
    for image in arrays if is_list else arrays[:1]:
        if image.ndim != 3 or image.shape[2] > 4:
            raise InputError(
                f"{name} must be grey or colour images, but holds one of shape {image.shape}. "
                "Give (N, height, width, channels), and a single image as [image]."
            )
    scale, cautions = find_scale(sample(arrays), name, known, strict)
    pictures = [scale.to_bytes(image) for image in arrays] if is_list else scale.to_bytes(arrays)
    if (first := pictures[0]).shape[2] in (2, 4) and np.isin(first[..., -1], (0, 255)).mean() < 0.5:
        cautions.append(
            f"{name} has {first.shape[2]} channels, and the last is read as transparency. If it is "
            "a measurement, give one channel or three."
        )
    return pictures, scale, cautions


def label_list(labels: Any, count: int, name: str = "labels") -> list[Any]:
    """Plain numbers or texts, with None for those that are missing."""

    def plain(item: Any) -> Any:
        if isinstance(item, torch.Tensor | np.ndarray | np.generic):
            item = item.tolist()
        if isinstance(item, list | tuple):
            if len(item) != 1:
                fix = "Give one label an image, not one-hot."
                raise InputError(f"{name} have {len(item)} values each. {fix}")
            return plain(item[0])
        if isinstance(item, float) and item.is_integer():
            return int(item)
        if isinstance(item, bytes):
            return item.decode()
        return item if isinstance(item, str | int | float) and item == item else None

    if hasattr(labels, "__array__"):
        labels = _to_numpy(labels).tolist()
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"{name} are missing. Give one label for each image.")
    values = [plain(item) for item in labels]
    if len(values) != count:
        raise InputError(f"There are {count} images but {len(values)} {name}. Give one for each.")
    return values


def as_labels(labels: Any, count: int, name: str = "labels") -> np.ndarray:
    if None in (values := label_list(labels, count, name)):
        raise InputError(f"Some {name} are missing (None or NaN). Remove or label those images.")
    return np.array(values)


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's position among them."""
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"The training images have one class only ({classes[0]}), and a classifier needs "
            "two. Add a class, or use a detector that needs no labels, such as knn."
        )
    return classes, targets
