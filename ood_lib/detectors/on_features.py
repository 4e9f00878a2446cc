"""What the detectors that measure distances between features have in common."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.features.backbones import is_backbone
from ood_lib.models.inference import layer_features


class FeatureDetector(ClassifierDetector):
    """The features are a classifier's layers, a frozen backbone's output, or with ``model=None``
    the input itself. In the last two cases nothing is trained."""

    needs_model = False

    def _has_classifier(self) -> bool:
        return self.model is not None and not is_backbone(self.model)

    def _trains(self) -> bool:
        return self._has_classifier() and super()._trains()

    def _fit_encoder(self, inputs: torch.Tensor, targets: np.ndarray) -> None:
        self.networks_ = []
        if self._has_classifier():
            self._fit_classifier(inputs, targets)

    def _layers(self, inputs: torch.Tensor) -> list[np.ndarray]:
        if self.networks_:
            return layer_features(self.networks_[0], inputs)
        return [inputs.flatten(1).numpy()]
