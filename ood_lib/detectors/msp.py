"""Maximum softmax probability."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.ensemble import uncertainty


class MSP(ClassifierDetector):
    """The score is 1 - max softmax(f(x)) of one classifier (Hendrycks and Gimpel, 2017)."""

    name = "msp"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(self._probabilities(inputs), "max-probability")
