"""SHE: simplified Hopfield energy."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.classifiers import ClassifierDetector


class SHE(ClassifierDetector):
    r"""The score is low where the features z resemble the pattern m of the predicted class.

    .. math:: s(x) = -z \cdot m

    A pattern is the mean z of the class's correctly classified known images (Zhang et al., 2023),
    or of all its images if none is.
    """

    name = "she"
    _saved_arrays = ("patterns",)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        features = self._features(inputs)
        predicted = self.last_layer()(features).argmax(1).numpy()
        patterns = []
        for target in range(len(self.classes_)):
            is_own = targets == target
            is_right = is_own & (predicted == target)
            patterns.append(features[is_right if is_right.any() else is_own].mean(0))
        self.patterns_ = torch.stack(patterns).numpy()

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        features = self._features(inputs)
        predicted = self.last_layer()(features).argmax(1).numpy()
        return -(features.numpy() * self.patterns_[predicted]).sum(1)
