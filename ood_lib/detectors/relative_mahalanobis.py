"""The Mahalanobis distance to the nearest class, less that to all known images."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.mahalanobis import Mahalanobis


class RelativeMahalanobis(Mahalanobis):
    """The score is min over classes c of D_c(z) - D_0(z), in the last features z.

    D_0 is the squared distance under one Gaussian for all classes (Ren et al., 2021).
    """

    name = "relative-mahalanobis"
    labels_only_train = False

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_encoder(inputs, targets)
        features = self._layers(inputs)[-1]
        self.gaussians_ = [self._gaussians(features, each) for each in (targets, targets * 0)]

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        features = self._layers(inputs)[-1]
        by_class, overall = (g.squared_distances(features).min(axis=1) for g in self.gaussians_)
        return by_class - overall
