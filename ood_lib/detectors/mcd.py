"""Maximum Classifier Discrepancy."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from ood_lib.detectors.reto import disagreement
from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.support.errors import check_positive
from ood_lib.training.task import Objective


@dataclass(frozen=True)
class Discrepancy(Objective):
    """The outputs are those of two heads, side by side."""

    margin: float

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        first, second = outputs.chunk(2, dim=1)
        return super().losses(first, wanted) + super().losses(second, wanted)

    def companion_loss(self, outputs: torch.Tensor) -> torch.Tensor:
        logs = outputs.unflatten(1, (2, -1)).log_softmax(2)
        first, second = -(logs.exp() * logs).sum(2).mean(0)
        return (self.margin - (first - second)).relu()

    def correct(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return super().correct(outputs.unflatten(1, (2, -1)).sum(1), wanted)


class MCD(TwoStageDetector):
    r"""Two heads on one network learn to disagree on the batch, by their softmax outputs p1 and p2.

    .. math:: s(x) = \|p_1(x) - p_2(x)\|_1

    The loss adds max(margin - (H(p1) - H(p2)), 0), with H the mean entropy on images of the batch
    (Yu and Aizawa, 2019). They alternate this step with a purely supervised one. Ours has both
    losses in each step, and both heads start from the shared classifier: ``init`` is
    "pretrained" by default.

    Parameters
    ----------
    margin : float, default 1.2
        The gap in entropy that the heads aim at.
    """

    name = "mcd"
    needs_batch = True

    margin: float = setting(1.2, check_positive)
    init: str = setting("pretrained")

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task, classes = self._first_stage(inputs, targets), torch.arange(len(self.classes_))
        self.networks_ = [self._with_outputs(classes.repeat(2))]
        self._train([replace(task, objective=Discrepancy(self.margin), companions=batch)], "MCD")
        self.networks_ = [self._with_outputs(rows) for rows in (classes, classes + len(classes))]

    def _with_outputs(self, rows: torch.Tensor) -> nn.Module:
        network = copy.deepcopy(self.networks_[0])
        network.keep_outputs(rows)
        return network

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return 2 * disagreement(self._probabilities(inputs))
