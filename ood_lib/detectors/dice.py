"""DICE: a sparse last layer."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import check_share


class DICE(ClassifierDetector):
    r"""The score is the energy, where a mask M drops the last layer's weights that add least.

    .. math:: s(x) = -\log \sum_c \exp ((M \odot W) z + b)_c

    A weight adds its value times the mean of its feature z on known images (Sun and Li, 2022).

    Parameters
    ----------
    quantile : float, default 0.7
        The share of the weights that is dropped.
    """

    name = "dice"
    labels_only_train = True
    _saved_arrays = ("sparse_weight",)

    quantile: float = setting(0.7, check_share)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        weight = self.last_layer().weight.numpy()
        added = weight * self._features(inputs).numpy().mean(0)
        self.sparse_weight_ = weight * (added > np.quantile(added, self.quantile))

    def _score(self, inputs: torch.Tensor) -> torch.Tensor:
        weight = torch.from_numpy(self.sparse_weight_)
        outputs = self._features(inputs) @ weight.T + self.last_layer().bias
        return -outputs.logsumexp(1)
