"""Nearest neighbours in feature space."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import FeatureDetector
from ood_lib.detectors.shared.geometry import nearest, unit_length
from ood_lib.support.errors import check_count


class FeatureKNN(FeatureDetector):
    r"""The score is the distance to the kth nearest known image, in features of unit length.

    .. math:: s(x) = \left\| \frac{z}{\|z\|} - \frac{z_{(k)}}{\|z_{(k)}\|} \right\|

    From Sun et al. (2022), who take k = 50 for CIFAR-10's 50,000 images.

    Parameters
    ----------
    k : int, optional
        By default, a thousandth of the known images.
    """

    name = "feature-knn"
    labels_only_train = True
    _saved_arrays = ("references",)

    k: int | None = setting(None, check_count)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_encoder(inputs, targets)
        self.references_ = unit_length(self._layers(inputs)[-1])

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        k = self.k or max(1, len(self.references_) // 1000)
        return nearest(unit_length(self._layers(inputs)[-1]), self.references_, k)[0][:, -1]
