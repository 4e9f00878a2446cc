"""The vanilla ensemble."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.special import entr

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import InputError, check_choice, check_count, check_flag
from ood_lib.training.task import member_seed


def uncertainty(member_probabilities: np.ndarray, statistic: str = "entropy") -> np.ndarray:
    mean = member_probabilities.mean(axis=0)
    if statistic == "entropy":
        return entr(mean).sum(axis=1)
    # 1 - max, summed from the other classes, which keeps very confident outputs apart.
    return np.sort(mean, axis=1)[:, :-1].sum(axis=1)


class Ensemble(ClassifierDetector):
    r"""Classifiers that differ by their seed alone (Lakshminarayanan et al., 2017).

    .. math:: s(x) = -\sum_c p_c \log p_c \quad \text{or} \quad 1 - \max_c p_c

    Here p is the members' mean softmax output, and the first score is its entropy.

    Parameters
    ----------
    members : int, default 5
        The number of classifiers.
    statistic : {"entropy", "max-probability"}, default "entropy"
        Which of the two scores to give.
    reset_weights : bool, default False
        Draw the unfrozen weights of your own module anew for each member. Otherwise all members
        start from the weights that it has, and differ by the order of their images alone.

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = Ensemble(members=2, epochs=30).fit(data.train_images, data.train_labels)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.8
    True
    """

    name = "ensemble"
    can_skip_training = False

    members: int = setting(5, check_count, kw_only=False)
    statistic: str = setting("entropy", check_choice, known=["entropy", "max-probability"])
    reset_weights: bool = setting(False, check_flag)
    head: str = setting("mlp")

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.checkpoint is not None:
            raise InputError("A checkpoint is one classifier, not an ensemble. Use msp.")

    @classmethod
    def _settings_for_trained(cls, network: object) -> dict[str, object]:
        return {}

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._labelled_task(inputs, targets, self.epochs, self.learning_rate)
        seeds = [member_seed(self.seed, member) for member in range(self.members)]
        self._train_classifiers(*(replace(task, seed=seed) for seed in seeds))

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(self._probabilities(inputs), self.statistic)
