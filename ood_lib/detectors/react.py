"""ReAct: rectified activations."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import check_share


class ReAct(ClassifierDetector):
    r"""The score is the energy, with the features z capped before the last layer W, b.

    .. math:: s(x) = -\log \sum_j \exp (W \min(z, c) + b)_j

    From Sun et al. (2021).

    Parameters
    ----------
    quantile : float, default 0.9
        The cap c is this quantile of all the known images' features.
    """

    name = "react"
    labels_only_train = True
    _saved_arrays = ("cap",)

    quantile: float = setting(0.9, check_share)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        self.cap_ = np.quantile(self._features(inputs).numpy(), self.quantile)

    def _score(self, inputs: torch.Tensor) -> torch.Tensor:
        return -self.last_layer()(self._features(inputs).clamp(max=float(self.cap_))).logsumexp(1)
