"""GEN: generalised entropy."""

from __future__ import annotations

import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import check_count, check_positive


class GEN(ClassifierDetector):
    r"""The score is a generalised entropy of the M largest softmax outputs p.

    .. math:: s(x) = \frac{1}{M} \sum_{c=1}^{M} (p_c (1 - p_c))^\gamma

    From Liu et al. (2023), who take the sum.

    Parameters
    ----------
    gamma : float, default 0.1
        A small one gives weight to the unlikely classes.
    top : int, default 100
        How many classes count, at most.
    """

    name = "gen"
    labels_only_train = True

    gamma: float = setting(0.1, check_positive)
    top: int = setting(100, check_count)

    def _score(self, inputs: torch.Tensor) -> torch.Tensor:
        p = self._logits(inputs).softmax(1).sort(descending=True).values
        rest = 1 - p
        rest[:, 0] = p[:, 1:].sum(1)  # 1 - p would round to 0 for a confident output
        return (p * rest)[:, : self.top].pow(self.gamma).mean(1)
