"""A feature vector for each patch of an image, through the cache of whole images."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.features.extraction import extract_features
from ood_lib.images.decode import Pictures
from ood_lib.support.errors import InputError

# A random projection keeps the distances, also in directions in which only a defect varies.
MOST_FEATURES = 128


@functools.cache
def _projection(features: int) -> np.ndarray:
    """Saved detectors depend on it, so it comes from the generator that NumPy has frozen."""
    axes, triangle = np.linalg.qr(np.random.RandomState(0).normal(size=(features, MOST_FEATURES)))
    return (axes * np.sign(triangle.diagonal())).astype(np.float32)


@dataclass(frozen=True)
class _PatchEncoder:
    """The cache holds flat float32: here the grid's shape, then the patches as pairs of float16."""

    backbone: Backbone
    block: int | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.backbone.shape

    @property
    def full_name(self) -> str:
        return f"patches of {self.backbone}"

    def cache_name(self, device: torch.device) -> str:
        return f"patches{self.block or ''}-{self.backbone.cache_name(device)}"

    def identity(self) -> str:
        return self.backbone.identity()

    def signature(self) -> list[float] | None:
        return self.backbone.signature()

    def encode(self, images: np.ndarray, device: torch.device) -> np.ndarray:
        patches = self.backbone.encode_patches(images, device, self.block)
        if not self.backbone.is_pixels:  # raw pixels keep their length, which is their brightness
            patches /= np.linalg.norm(patches, axis=3, keepdims=True).clip(min=1e-30)
        if patches.shape[3] > MOST_FEATURES:
            patches = patches @ _projection(patches.shape[3])
        padded = np.pad(patches, [(0, 0)] * 3 + [(0, patches.shape[3] % 2)]).astype(np.float16)
        grid = np.tile(np.array(patches.shape[1:3], np.float32), (len(images), 1))
        return np.c_[grid, np.ascontiguousarray(padded.reshape(len(images), -1)).view(np.float32)]


def extract_patches(
    pictures: Pictures,
    backbone: Backbone,
    block: int | None,
    device: torch.device,
    is_batch: bool = False,
) -> np.ndarray:
    """float16, of shape (images, rows, columns, features), as ``Backbone.encode_patches``."""
    encoder = cast(Backbone, _PatchEncoder(backbone, block))
    found = extract_features(pictures, encoder, device, is_batch)
    for reason in found.problems.values():
        raise InputError(f"An image changed during the run ({reason}). Run it again.")
    rows, columns = found.vectors[0, :2].astype(int)
    patches = np.ascontiguousarray(found.vectors[:, 2:]).view(np.float16)
    return patches.reshape(len(pictures), rows, columns, -1)
