"""Outlier Exposure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ood_lib.detectors.ensemble import uncertainty
from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.support.errors import check_positive
from ood_lib.training.task import Objective


@dataclass(frozen=True)
class UniformOnOutliers(Objective):
    weight: float

    def companion_loss(self, outputs: torch.Tensor) -> torch.Tensor:
        return -self.weight * outputs.log_softmax(1).mean()


class OutlierExposure(TwoStageDetector):
    r"""The classifier learns to be unsure of known outliers, and the score is that of ``msp``.

    .. math:: s(x) = 1 - \max_c p_c(x)

    From Hendrycks et al. (2019). Unlike theirs, it fine-tunes at a constant rate, as RETO does, on
    as many outliers as labelled images a step. ``init`` is "pretrained" by default.

    Parameters
    ----------
    outliers : images, optional
        Known outliers to train on. By default, crops of two embedded photographs.
    weight : float, default 0.5
        The loss adds this much of the outliers' cross-entropy to the uniform distribution.
    """

    name = "outlier-exposure"
    needs_outliers = True

    outliers: Any = setting(None)
    weight: float = setting(0.5, check_positive)
    init: str = setting("pretrained")

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task, objective = self._first_stage(inputs, targets), UniformOnOutliers(self.weight)
        self._train([replace(task, objective=objective, companions=batch)], "outlier exposure")

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(self._probabilities(inputs), "max-probability")
