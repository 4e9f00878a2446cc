"""Nearest neighbours in pixel space."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import Detector, setting
from ood_lib.detectors.shared.geometry import nearest
from ood_lib.support.errors import check_count


class KNN(Detector):
    r"""The score is the mean Euclidean distance to the k nearest training images.

    .. math:: s(x) = \frac{1}{k} \sum_{i=1}^{k} \|x - x_{(i)}\|

    It needs no labels.

    Parameters
    ----------
    k : int, default 8
        The number of neighbours, by default the RETO paper's.
    seed, device : optional
        Taken as by every detector, and unused: nothing is drawn, and the search is on the CPU.

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = KNN().fit(data.train_images)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.9
    True
    """

    name = "knn"
    needs_labels = False
    _saved_arrays = ("references",)

    k: int = setting(8, check_count, kw_only=False)
    seed: int = setting(0)
    device: str | None = setting(None)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self.references_ = inputs.flatten(1).numpy()

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return nearest(inputs.flatten(1).numpy(), self.references_, self.k)[0].mean(axis=1)
