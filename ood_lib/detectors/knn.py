"""Nearest neighbours in pixel space."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.base import Detector
from ood_lib.errors import check_count
from ood_lib.geometry import nearest
from ood_lib.storage import Arrays


class KNN(Detector):
    """The score is the mean Euclidean distance to the k nearest training images.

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

    def __init__(self, k: int = 8, *, seed: int = 0, device: str | None = None) -> None:
        self.k = k
        self.seed = seed
        self.device = device

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("k", self.k)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self.references_ = inputs.flatten(1).numpy()

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return nearest(inputs.flatten(1).numpy(), self.references_, self.k)[0].mean(axis=1)

    def _state(self) -> Arrays:
        return {"references": self.references_}

    def _restore(self, state: Arrays) -> None:
        self.references_ = state["references"]
