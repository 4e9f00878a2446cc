"""Turn what a user passes into the tensor that a detector works on."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone, find_backbone, is_backbone
from ood_lib.features.extraction import extract_features
from ood_lib.images.arrays import PixelScale, as_array, as_bytes


@dataclass(frozen=True)
class InputFormat:
    """Learnt from the training images, and applied to every later array."""

    shape: tuple[int, ...]  # of one training image, channels last
    scale: PixelScale
    backbone: Backbone | None

    @classmethod
    def of(cls, array: np.ndarray, model: object) -> InputFormat:
        backbone = find_backbone(model) if is_backbone(model) else None
        return cls(array.shape[1:], PixelScale.of(array), backbone)

    def check(self, images: Any, name: str) -> np.ndarray:
        array = as_array(images, name)
        if self.backbone:
            return as_bytes(array, name)
        if array.shape[1:] != self.shape:
            raise InputError(
                f"{name} holds images of shape {array.shape[1:]}, but the training images have "
                f"shape {self.shape}. Resize them; pass a single image as image[None]."
            )
        return array

    def convert(self, images: Any, name: str, device: torch.device) -> torch.Tensor:
        """float32 on the CPU: (N, channels, height, width), or (N, features)."""
        array = self.check(images, name)
        if self.backbone:
            features = extract_features(array, self.backbone, device)
            return torch.from_numpy(features.vectors)
        tensor = torch.from_numpy(np.ascontiguousarray(self.scale.apply(array, name)))
        return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor

    def to_header(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_header(cls, header: dict[str, Any]) -> InputFormat:
        return cls(tuple(header["shape"]), PixelScale(**header["scale"]), header["backbone"])
