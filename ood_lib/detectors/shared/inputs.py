"""Turn what a user passes into the tensor that a detector works on."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.features.extraction import extract_features
from ood_lib.images.arrays import as_array, as_batch, as_list, as_pictures, is_single_image
from ood_lib.images.containers import rows_in_memory
from ood_lib.images.decode import Pictures
from ood_lib.images.files import are_files, is_path
from ood_lib.images.reading import read_rows, table_of
from ood_lib.images.rows import known_rows, some
from ood_lib.images.scale import (
    BYTES,
    EIGHT_BIT,
    FLOAT,
    INTEGER,
    SIXTEEN_BIT,
    UNIT,
    Range,
    Scale,
    find_scale,
    kind_of,
    sample,
)
from ood_lib.support.errors import InputError

# Values above this are taken for 0-255 pixels; noisy or standardised 0-1 pixels stay below it.
SURELY_BYTES = 16
FEWEST_PIXELS = 64
Images = np.ndarray | list[Any]


def read_training(
    source: Any, labels: Any, backbone: Backbone | None
) -> tuple[Images, Any, InputFormat]:
    """The labelled images of the training split, their labels, and the format that they set."""
    rows = known_rows(read_rows(source, "images", labels), "images")
    skipped = (
        [f"images has files that are no images: {some(rows.skipped)}."] if rows.skipped else []
    )
    _warn([*rows.warnings, *skipped])
    images = _checked(rows.images, backbone, "images")
    found = InputFormat.of(images, backbone)
    return images, rows.labels, replace(found, scale=replace(found.scale, features=rows.features))


def _checked(images: Any, backbone: Backbone | None, name: str) -> Images:
    """One array. A backbone also takes images of several sizes, and reads files one by one."""
    if not (backbone and isinstance(images, list) and images):
        return as_array(images, name)
    if are_files(images):
        return images
    arrays = as_list(images, name)
    is_uniform = len({(array.shape, array.dtype) for array in arrays}) == 1
    return np.stack(arrays) if is_uniform else arrays


def _pictures(images: Any, name: str, known: Scale | None) -> tuple[Pictures, Scale, list[str]]:
    if not are_files(images):
        return as_pictures(images, name, known)
    table = table_of(read_rows(images, name), name, known)
    if len(table) > len(images):
        page = next(page for page in table.names if "#" in page)
        raise InputError(f"{name} has a file of several pages. Name each, as in {page}.")
    assert table.pictures is not None
    return table.pictures, table.scale, table.warnings


@dataclass(frozen=True)
class InputFormat:
    """Learnt from the training images, and applied to every later array."""

    shape: tuple[int, ...]  # of one training image, channels last
    scale: Scale
    is_pixels: bool  # False for features and standardised images, whose values stay as they are
    backbone: Backbone | None

    @classmethod
    def of(cls, images: Images, backbone: Backbone | None) -> InputFormat:
        """From what ``read_training`` gave."""
        shape: tuple[int, ...] = getattr(images, "shape", (0, 0, 0))
        if is_single_image(shape[:3]):
            _warn([f"images is read as {shape[0]} strips of {shape[1:3]}, not as a single image."])
        if backbone:
            _, scale, cautions = _pictures(images, "images", None)
            _warn(cautions)
            is_array = isinstance(images, np.ndarray)
            shape = shape[1:] if is_array else (*backbone.shape, 3)
            return cls(shape, scale, True, backbone)
        array = np.asarray(images)
        if array.ndim == 2:
            return cls(array.shape[1:], _vector_scale(array, "images", None)[0], False, None)
        scale, cautions = find_scale(sample(array), "images")
        black, white, _ = scale.ranges[kind := kind_of(array)]
        is_plain = black >= 0 and (white <= 1 or SURELY_BYTES < white <= 255)
        if kind == SIXTEEN_BIT:
            _warn(cautions)
        scale = replace(scale, is_grey=array.shape[3] < 3)
        return cls(array.shape[1:], scale, is_plain or kind in (EIGHT_BIT, SIXTEEN_BIT), None)

    def check(self, images: Any, name: str) -> Any:
        if is_path(images):
            raise InputError(
                f"{name} must be arrays, a Dataset or a list of files, not a path, since the "
                "scores carry no names. For folders, use ood_lib.detect."
            )
        images = rows_in_memory(images, name, self.scale.features).images
        is_alike = len(self.shape) == 1 or tuple(getattr(images, "shape", ())[1:]) == self.shape[:2]
        if self.backbone or not is_alike:
            images, doubts = as_batch(images, name, self.scale)
            _warn(doubts)
        checked = _checked(images, self.backbone, name)
        if not self.backbone and (shape := np.shape(checked)[1:]) != self.shape:
            raise InputError(
                f"{name} holds images of shape {shape}, but the training images have "
                f"shape {self.shape}. Resize them; pass a single image as image[None]."
            )
        return checked

    def convert(self, images: Any, name: str, device: torch.device) -> torch.Tensor:
        """float32 on the CPU: (N, channels, height, width), or (N, features)."""
        images = self.check(images, name)
        # Our own crops of photos are 8-bit, whatever the known images are.
        warn = name != "outliers" or getattr(images, "dtype", None) != np.uint8
        if self.backbone:
            pictures, _, cautions = _pictures(images, name, self.scale)
            _warn(cautions if warn else [])
            features = extract_features(pictures, self.backbone, device)
            for position, reason in features.problems.items():
                file = getattr(images[position], "address", images[position])
                raise InputError(f"Cannot use {name}[{position}], {file}: {reason}.")
            return torch.from_numpy(features.vectors)
        if images.ndim == 2:
            _warn(_vector_scale(images, name, self.scale)[1] if self.scale.ranges else [])
            return torch.from_numpy(np.array(images, np.float32, order="C"))
        known = self.scale if self.scale.ranges else None
        scale, cautions = find_scale(sample(images), name, known)
        values = self._range(scale, images, name).to_unit(images)
        _warn(cautions if warn and known else [])
        return torch.from_numpy(np.ascontiguousarray(values)).permute(0, 3, 1, 2)

    def _range(self, scale: Scale, array: np.ndarray, name: str) -> Range:
        """A network takes any numbers, so floats are never stretched for it."""
        is_raw = kind_of(array) in (EIGHT_BIT, SIXTEEN_BIT)
        if not self.is_pixels:
            if is_raw and array.max() > SURELY_BYTES:
                raise InputError(
                    f"{name} holds raw {array.dtype} pixels, but the training images were neither "
                    "0-1 nor 0-255. Prepare both in the same way."
                )
            return UNIT
        found = scale.ranges[kind_of(array)]
        if is_raw or not found.is_stretched or found == self.scale.ranges.get(SIXTEEN_BIT):
            return found
        return BYTES if found.white > SURELY_BYTES else UNIT

    def to_header(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "scale": self.scale.to_header() | {"is_pixels": self.is_pixels},
        }

    @classmethod
    def from_header(cls, header: dict[str, Any], backbone: Backbone | None) -> InputFormat:
        stored = header["scale"]
        scale = Scale.from_header(stored) if "ranges" in stored else _first_version(**stored)
        return cls(tuple(header["shape"]), scale, stored["is_pixels"], backbone)


def _vector_scale(vectors: np.ndarray, name: str, known: Scale | None) -> tuple[Scale, list[str]]:
    """Features may have any range. Long vectors in a range of pixels are flattened images."""
    if (
        vectors.shape[1] < FEWEST_PIXELS
        or not (rows := np.array(sample(vectors), np.float32)).any()
    ):
        return Scale(), []
    if known is not None:  # a typical row tells how they were prepared; the others may be outliers
        rows = rows.clip(np.median(rows.min(axis=1)), np.median(rows.max(axis=1)))
    own = find_scale([rows], name)[0]
    if known is None or not any(each.ranges[FLOAT].is_usual for each in (own, known)):
        return own, []
    return own, find_scale([rows], name, known)[1]


def _first_version(divisor: float, is_pixels: bool) -> Scale:
    """Such a file holds no ranges. Its detector divided by the largest value of the type."""
    ranges = {EIGHT_BIT: BYTES, SIXTEEN_BIT: Range(0, 65535)} if is_pixels else {}
    return Scale(ranges | ({FLOAT: BYTES, INTEGER: BYTES} if divisor == 255 else {}))


def _warn(cautions: list[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, stacklevel=4)
