"""The scores that are a plain function of one classifier's logits."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.ensemble import uncertainty


class MSP(ClassifierDetector):
    """The score is 1 - max softmax(f(x)) of one classifier (Hendrycks and Gimpel, 2017).

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = MSP(epochs=30).fit(data.train_images, data.train_labels)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.8
    True
    """

    name = "msp"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(self._probabilities(inputs), "max-probability")


class MaxLogit(ClassifierDetector):
    """The score is -max f(x), of one classifier's logits (Hendrycks et al., 2022)."""

    name = "maxlogit"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).amax(1).numpy()


class Energy(ClassifierDetector):
    """The score is -log sum exp f(x), of one classifier's logits (Liu et al., 2020)."""

    name = "energy"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).logsumexp(1).numpy()
