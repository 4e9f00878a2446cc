"""Turn what a user passes into the tensor that a detector works on."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone, find_backbone, is_backbone
from ood_lib.features.extraction import extract_features
from ood_lib.images.arrays import as_array, as_batch, as_pictures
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

# Values above this are taken for 0-255 pixels; noisy or standardised 0-1 pixels stay below it.
SURELY_BYTES = 16


@dataclass(frozen=True)
class InputFormat:
    """Learnt from the training images, and applied to every later array."""

    shape: tuple[int, ...]  # of one training image, channels last
    scale: Scale
    is_pixels: bool  # False for features and standardised images, whose values stay as they are
    backbone: Backbone | None

    @classmethod
    def of(cls, array: np.ndarray, model: object) -> InputFormat:
        backbone = find_backbone(model) if is_backbone(model) else None
        if array.ndim == 2:
            return cls(array.shape[1:], Scale(), False, backbone)
        scale, cautions = find_scale(sample(array), "images")
        black, white, _ = scale.ranges[kind := kind_of(array)]
        is_plain = black >= 0 and (white <= 1 or SURELY_BYTES < white <= 255)
        is_pixels = is_plain or kind in (EIGHT_BIT, SIXTEEN_BIT)
        if backbone or kind == SIXTEEN_BIT:
            _warn(cautions)
        scale = replace(scale, is_grey=array.shape[3] < 3)
        return cls(array.shape[1:], scale, is_pixels, backbone)

    def check(self, images: Any, name: str) -> np.ndarray:
        if self.backbone or tuple(getattr(images, "shape", ())[1:]) != self.shape[:2]:
            images, doubts = as_batch(images, name, self.scale)
            _warn(doubts)
        array = as_array(images, name)
        if not self.backbone and array.shape[1:] != self.shape:
            raise InputError(
                f"{name} holds images of shape {array.shape[1:]}, but the training images have "
                f"shape {self.shape}. Resize them; pass a single image as image[None]."
            )
        return array

    def convert(self, images: Any, name: str, device: torch.device) -> torch.Tensor:
        """float32 on the CPU: (N, channels, height, width), or (N, features)."""
        array = self.check(images, name)
        if array.ndim == 2 and not self.backbone:
            return torch.from_numpy(np.array(array, np.float32, order="C"))
        if self.backbone:
            values, _, cautions = as_pictures(array, name, self.scale)
        else:
            known = self.scale if self.scale.ranges else None
            scale, cautions = find_scale(sample(array), name, known)
            cautions = cautions if known else []
            values = self._range(scale, array, name).to_unit(array)
        if name != "outliers" or array.dtype != np.uint8:  # such as our own crops of photos
            _warn(cautions)
        if self.backbone:
            return torch.from_numpy(extract_features(values, self.backbone, device).vectors)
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
        scale = self.scale.to_header() | {"is_pixels": self.is_pixels}
        return {
            "shape": self.shape,
            "scale": scale,
            "backbone": self.backbone and str(self.backbone),
        }

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> InputFormat:
        stored, name = header["scale"], header["backbone"]
        scale = Scale.from_header(stored) if "ranges" in stored else _first_version(**stored)
        return cls(tuple(header["shape"]), scale, stored["is_pixels"], name and find_backbone(name))


def _first_version(divisor: float, is_pixels: bool) -> Scale:
    """Such a file holds no ranges. Its detector divided by the largest value of the type."""
    ranges = {EIGHT_BIT: BYTES, SIXTEEN_BIT: Range(0, 65535)} if is_pixels else {}
    return Scale(ranges | ({FLOAT: BYTES, INTEGER: BYTES} if divisor == 255 else {}))


def _warn(cautions: list[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, stacklevel=4)
