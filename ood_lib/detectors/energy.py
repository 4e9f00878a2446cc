"""The energy of the logits."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector


class Energy(ClassifierDetector):
    """The score is -log sum exp f(x), of one classifier's logits (Liu et al., 2020)."""

    name = "energy"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).logsumexp(1).numpy()
