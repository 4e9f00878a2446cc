"""ViM: virtual-logit matching."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import logsumexp

from ood_lib.detectors.last_layer import LastLayerDetector
from ood_lib.errors import InputError, check_count
from ood_lib.storage import Arrays


@dataclass(eq=False, repr=False)
class ViM(LastLayerDetector):
    """The score is a |r| - log sum exp f(x), with r the features outside their principal space.

    That space has ``dimensions`` (None: half of those in which the known features vary), and a
    makes the mean of a |r| equal the mean largest logit on known images (Wang et al., 2022).
    """

    name = "vim"
    labels_only_train = True

    dimensions: int | None = field(default=None, kw_only=True)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.dimensions is not None:
            check_count("dimensions", self.dimensions)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        features, (weights, bias) = self._features(inputs), self._weights_and_bias()
        self.origin_ = -np.linalg.pinv(weights) @ bias
        centred = features - self.origin_
        variances, axes = np.linalg.eigh(centred.T @ centred)
        # Dead units would otherwise fill the residual space, and leave nothing in it to measure.
        dimensions = self.dimensions or max(1, int((variances > 1e-10 * variances[-1]).sum()) // 2)
        if dimensions >= len(axes):
            raise InputError(f"There are {len(axes)} features. Set dimensions below that.")
        residual_axes = axes[:, : len(axes) - dimensions]
        length = np.linalg.norm(centred @ residual_axes, axis=1).mean()
        scale = abs(self._logits_of(features).max(axis=1).mean()) / max(length, 1e-12)
        self.projection_ = np.ascontiguousarray(scale * residual_axes)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        features = self._features(inputs)
        virtual_logit = np.linalg.norm((features - self.origin_) @ self.projection_, axis=1)
        return virtual_logit - logsumexp(self._logits_of(features), axis=1)

    def _state(self) -> Arrays:
        return super()._state() | {"origin": self.origin_, "projection": self.projection_}

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        self.origin_, self.projection_ = state["origin"], state["projection"]
