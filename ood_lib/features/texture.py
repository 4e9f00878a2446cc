"""Weigh a backbone's class token and its texture features against each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ood_lib.features.backbones import Backbone
from ood_lib.support.storage import Arrays

PARTS = 7  # of equal width: the class token, and a mean and a deviation at three depths
LARGEST_SHARE = 0.01  # of the variance, for one direction
MOST_TO_FIT = 3000


def class_token(vectors: np.ndarray, backbone: Backbone | None) -> np.ndarray:
    """The features that say what an image shows, and are the least moved by how it was taken."""
    return vectors[:, : vectors.shape[1] // PARTS] if backbone and backbone.texture else vectors


def even_scales(vectors: np.ndarray, token_width: int) -> np.ndarray:
    """Factors that give the class token half of the variance, and each other feature a like part
    of the rest. Without texture they are 1."""
    if token_width == vectors.shape[1]:
        return np.ones(token_width, np.float32)
    variances = vectors[:: len(vectors) // MOST_TO_FIT + 1].var(axis=0).clip(min=1e-12)
    scales = (2 * variances[token_width:].size * variances) ** -0.5
    scales[:token_width] = (2 * variances[:token_width].sum()) ** -0.5
    return scales


@dataclass(frozen=True)
class Balance:
    """A linear map to even scales, after which no direction dominates. Without texture it changes
    nothing."""

    centre: Any = None
    scales: Any = None
    axes: Any = None  # the dominant directions
    excess: Any = None  # the share of each that is taken off

    @classmethod
    def fit(cls, vectors: np.ndarray, backbone: Backbone | None) -> Balance:
        if not (backbone and backbone.texture):
            return cls()
        sample = vectors[:: len(vectors) // MOST_TO_FIT + 1]
        centre = sample.mean(axis=0)
        scales = even_scales(sample, class_token(sample, backbone).shape[1])
        standardised = (sample - centre) * scales / len(sample) ** 0.5
        _, deviations, axes = randomized_svd(standardised, 32, n_iter=2, random_state=0)
        return cls(
            centre, scales, axes, 1 - LARGEST_SHARE**0.5 / deviations.clip(LARGEST_SHARE**0.5)
        )

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        if self.centre is None:
            return vectors
        standardised = (vectors - self.centre) * self.scales
        return standardised - (standardised @ self.axes.T * self.excess) @ self.axes

    def state(self) -> Arrays:
        return {name: value for name, value in vars(self).items() if value is not None}
