"""The largest logit."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector


class MaxLogit(ClassifierDetector):
    """The score is -max f(x), of one classifier's logits (Hendrycks et al., 2022)."""

    name = "maxlogit"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).amax(1).numpy()
