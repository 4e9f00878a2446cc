"""Mahalanobis distance to the nearest class."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import InputError
from ood_lib.geometry import Gaussians
from ood_lib.models.backbones import is_backbone
from ood_lib.models.inference import layer_features
from ood_lib.storage import Arrays, prefixed, under

MOST_FEATURES = 8192


class Mahalanobis(ClassifierDetector):
    """The score is min over classes c of (z - m_c)' S^-1 (z - m_c), averaged over layers.

    This is Lee et al. (2018) as Mariani et al. use it: no input perturbation, and no layer
    weights tuned on outliers. With a frozen backbone z is its output, and with ``model=None``
    the input itself; then nothing is trained.
    """

    name = "mahalanobis"
    needs_model = False

    def _layers(self, inputs: torch.Tensor) -> list[np.ndarray]:
        if self.networks_:
            return layer_features(self.networks_[0], inputs)
        return [inputs.flatten(1).numpy()]

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self.networks_ = []
        if self.model is not None and not is_backbone(self.model):
            super()._fit(inputs, targets, batch)
        layers = self._layers(inputs)
        if (widest := max(layer.shape[1] for layer in layers)) > MOST_FEATURES:
            raise InputError(
                f"A covariance of {widest:,} features is too large (at most {MOST_FEATURES:,}). "
                "Use a network or a backbone as the model."
            )
        self.gaussians_ = [Gaussians.fit(layer, targets) for layer in layers]

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        pairs = zip(self.gaussians_, self._layers(inputs), strict=True)
        return np.mean([g.squared_distances(layer).min(axis=1) for g, layer in pairs], axis=0)

    def _state(self) -> Arrays:
        state = super()._state() | {"layers": np.array(len(self.gaussians_))}
        for layer, gaussians in enumerate(self.gaussians_):
            state |= prefixed(f"layer{layer}", asdict(gaussians))
        return state

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        layers = range(int(state["layers"]))
        self.gaussians_ = [Gaussians(**under(f"layer{layer}", state)) for layer in layers]
