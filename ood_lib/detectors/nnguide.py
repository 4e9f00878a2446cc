"""NNGuide: the energy, guided by nearest neighbours."""

from __future__ import annotations

import numpy as np
import torch
from torch.nn import functional

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import check_count

ROWS_PER_BLOCK = 512


class NNGuide(ClassifierDetector):
    r"""The score is the energy, weighted by the k known images that give the largest terms.

    .. math:: s(x) = -E(x) \, \frac{1}{k} \sum_{i=1}^{k} E(x_i) \cos(z, z_i)

    E is the log-sum-exp of the logits, and z are the features (Park et al., 2023).

    Parameters
    ----------
    k : int, default 10
        The number of neighbours.
    """

    name = "nnguide"
    labels_only_train = True
    _saved_arrays = ("bank",)

    k: int = setting(10, check_count)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        directions, energies = self._directions_and_energies(inputs)
        self.bank_ = (directions * energies[:, None]).float().numpy()

    def _score(self, inputs: torch.Tensor) -> torch.Tensor:
        directions, energies = self._directions_and_energies(inputs)
        bank = torch.from_numpy(self.bank_)
        k, blocks = min(self.k, len(bank)), directions.float().split(ROWS_PER_BLOCK)
        guidance = torch.cat([(block @ bank.T).topk(k).values.mean(1) for block in blocks])
        return -guidance * energies

    def _directions_and_energies(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self._features(inputs)
        return functional.normalize(features), self.last_layer()(features).logsumexp(1)
