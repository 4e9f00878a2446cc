"""A linear classifier of the known classes, by which the causes of flags are told apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ood_lib.detectors.shared.kernel_ridge import KernelRidge
from ood_lib.screening.embedding import KnownImages, Sample

SURE = 0.5  # of the usual margin: the most that a new kind leaves the classifier


class Classifier(NamedTuple):
    """A ridge regression of the classes on the class tokens, which a new look moves least."""

    classes: np.ndarray  # of the outputs' columns
    centre: np.ndarray
    weights: np.ndarray
    usual_margin: float  # of the known images, each left out of the fit

    @classmethod
    def fit(cls, known: KnownImages) -> Classifier:
        known = known.one_of_each_group(2000)
        centre = known.tokens.mean(axis=0, dtype=np.float64)
        spread = np.linalg.norm(known.tokens - centre) / len(known) ** 0.5 or 1.0
        points = torch.from_numpy((known.tokens - centre) / spread).float()
        classes, targets = np.unique(known.targets, return_inverse=True)
        one_hot = torch.eye(len(classes))[targets]
        one_hot -= one_hot.mean(0)
        regression = KernelRidge(points @ points.T, 0.5, np.arange(len(known)))
        weights = (points.T @ regression.solve(one_hot)).numpy() / spread
        usual = float(np.median(_margins(regression.left_out_mean(one_hot).numpy())))
        return cls(classes, centre.astype(np.float32), weights, max(usual, 1e-9))

    def outputs(self, sample: Sample) -> np.ndarray:
        return (sample.tokens - self.centre) @ self.weights

    def sureness(self, outputs: np.ndarray) -> np.ndarray:
        """The margin between the two best classes, as a share of the usual one."""
        return _margins(outputs) / self.usual_margin


def _margins(outputs: np.ndarray) -> np.ndarray:
    return np.ptp(np.sort(outputs)[:, -2:], axis=1)
