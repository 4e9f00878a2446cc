"""Accept images and labels in the forms that users hold them, and check them."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from ood_lib.errors import InputError
from ood_lib.images.decode import to_rgb

CHANNEL_COUNTS = (1, 3, 4)
FULL_SCALE = {"uint8": 255.0, "uint16": 65535.0}
# Floats above this are taken for 0-255 pixels; noisy or standardised 0-1 pixels stay below it.
SURELY_BYTES = 16


def _to_numpy(value: Any) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    if isinstance(value, Image.Image):
        return np.asarray(value if value.mode == "L" else to_rgb(value))
    return np.asarray(value)


def unpack_dataset(images: Any, labels: Any = None) -> tuple[Any, Any]:
    """Read a torch ``Dataset`` of images or (image, label) pairs. Given labels win."""
    if not isinstance(images, Dataset):
        return images, labels
    source: Any = images
    iterable = isinstance(images, IterableDataset)
    items = list(source) if iterable else [source[index] for index in range(len(source))]
    if not items or not isinstance(items[0], tuple | list):
        return items, labels
    if labels is None and len(items[0]) > 1:
        labels = [item[1] for item in items]
    return [item[0] for item in items], labels


def as_array(images: Any, name: str = "images") -> np.ndarray:
    """Return (N, height, width, channels), or (N, features), with the values unchanged."""
    if isinstance(images, str | os.PathLike):
        raise InputError(
            f"{name} must be an array, a tensor or a Dataset, not a path. "
            "For folders, use ood_lib.detect."
        )
    images, _ = unpack_dataset(images)
    if isinstance(images, list | tuple):
        images = [_to_numpy(image) for image in images]
        if len({image.shape for image in images}) > 1:
            raise InputError(f"{name} holds images of different sizes. Resize them to one size.")
    array = _to_numpy(images)
    if array.size == 0:
        raise InputError(f"{name} is empty. Give at least one image.")
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} must hold numbers, not {array.dtype}. Give pixel arrays.")
    if array.ndim not in (2, 3, 4):
        raise InputError(
            f"{name} has shape {array.shape}. Give (N, height, width), with channels first or "
            "last if there are any, or (N, features)."
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        rows = np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))
        raise InputError(
            f"{name} holds NaN or infinite values in {len(rows)} image(s), first at index "
            f"{rows[0]}. Remove or repair them."
        )
    if array.ndim == 3:
        return array[..., None]
    if array.ndim == 4 and array.shape[3] not in CHANNEL_COUNTS and array.shape[1] < array.shape[3]:
        return array.transpose(0, 2, 3, 1)
    return array


def as_labels(labels: Any, count: int, name: str = "labels") -> np.ndarray:
    def plain(item: Any) -> Any:
        return item.tolist() if isinstance(item, torch.Tensor | np.ndarray | np.generic) else item

    if labels is None:
        raise InputError(f"{name} are missing. Give one label for each image.")
    if isinstance(labels, list | tuple):
        labels = np.array([plain(item) for item in labels], dtype=object)
    array = _to_numpy(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} have shape {array.shape}. Give one label an image, not one-hot.")
    if len(array) != count:
        raise InputError(f"There are {count} images but {len(array)} {name}. Give one for each.")
    values = [plain(value) for value in array.tolist()]
    if any(not isinstance(value, str | bytes | int | float) or value != value for value in values):
        raise InputError(f"Some {name} are missing (None or NaN). Remove or label those images.")
    return np.array([value.decode() if isinstance(value, bytes) else value for value in values])


def encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each label's position among them."""
    classes, targets = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(
            f"The training images have one class only ({classes[0]}), and a classifier needs "
            "two. Add a class, or use a detector that needs no labels, such as knn."
        )
    return classes, targets


@dataclass(frozen=True)
class PixelScale:
    """How the training values map to 0-1, so that later arrays are read the same way."""

    divisor: float  # for later arrays whose own range does not tell
    is_pixels: bool  # False for features and for images that the user has standardised

    @classmethod
    def of(cls, array: np.ndarray) -> PixelScale:
        if array.ndim == 2:
            return cls(1.0, False)
        if array.dtype.name in FULL_SCALE:
            return cls(1.0, True)
        low, high = array.min(), array.max()
        if low >= 0 and SURELY_BYTES < high <= 255:
            return cls(255.0, True)
        return cls(1.0, bool(low >= 0 and high <= 1))

    def apply(self, array: np.ndarray, name: str) -> np.ndarray:
        divisor = self.divisor
        if self.is_pixels:
            high = array.max()
            guess = 1.0 if high <= 1 else 255.0 if high > SURELY_BYTES else divisor
            divisor = FULL_SCALE.get(array.dtype.name, guess)
        elif array.ndim == 4 and array.dtype.name in FULL_SCALE and array.max() > SURELY_BYTES:
            raise InputError(
                f"{name} holds raw {array.dtype} pixels, but the training images were neither "
                "0-1 nor 0-255. Prepare both in the same way."
            )
        return np.divide(array, divisor, dtype=np.float32)


def as_bytes(array: np.ndarray, name: str = "images") -> np.ndarray:
    """uint8 pixels, from an array that ``as_array`` has checked."""
    if array.ndim != 4 or array.shape[3] > 4:
        raise InputError(f"{name} must be grey or colour images, but has shape {array.shape}.")
    if array.dtype == np.uint8:
        return array
    low, high = float(array.min()), float(array.max())
    full = FULL_SCALE.get(array.dtype.name, 1.0 if high <= 1.001 else 255.0)
    if low < -0.001 or high > full * 1.001:
        raise InputError(
            f"{name} has values from {low:.3g} to {high:.3g}. Give pixels in 0-1 or 0-255, "
            "without normalising them."
        )
    return np.rint(np.multiply(array, 255 / full, dtype=np.float32)).clip(0, 255).astype(np.uint8)
