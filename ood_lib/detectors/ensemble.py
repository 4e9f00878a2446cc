"""The vanilla ensemble."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import entr

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import InputError, check_choice, check_count
from ood_lib.models.inference import probabilities

STATISTICS = ("entropy", "max-probability")


def uncertainty(member_probabilities: np.ndarray, statistic: str = "entropy") -> np.ndarray:
    mean = member_probabilities.mean(axis=0)
    if statistic == "entropy":
        return entr(mean).sum(axis=1)
    # 1 - max, summed from the other classes, which keeps very confident outputs apart.
    return np.sort(mean, axis=1)[:, :-1].sum(axis=1)


@dataclass(eq=False, repr=False)
class Ensemble(ClassifierDetector):
    """Classifiers that differ by their seed alone (Lakshminarayanan et al., 2017).

    With p the members' mean softmax output, the score is the entropy of p, or 1 - max p.
    """

    name = "ensemble"

    members: int = 5
    statistic: str = field(default="entropy", kw_only=True)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_count("members", self.members)
        check_choice("statistic", self.statistic, STATISTICS)
        if self.checkpoint is not None:
            raise InputError("A checkpoint is one classifier, not an ensemble. Use msp.")

    def _fewest_epochs(self) -> int:
        return 1

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._labelled_task(inputs, targets, self.members, self.epochs, self.learning_rate)
        self._train_classifiers(task)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(probabilities(self.networks_, inputs), self.statistic)
