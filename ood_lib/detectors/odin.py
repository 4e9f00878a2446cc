"""ODIN: temperature scaling and input perturbation."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.models.inference import ascent, batches, logits
from ood_lib.support.errors import check_not_negative, check_positive


class ODIN(ClassifierDetector):
    r"""The score is that of ``msp`` at a temperature T, after a step g that raises its confidence.

    .. math:: s(x) = 1 - \max_c \operatorname{softmax}_c \frac{f(x + e \operatorname{sign} g)}{T}

    From Liang et al. (2018), with their CIFAR-10 values: they are not tuned on outliers here.

    Parameters
    ----------
    temperature : float, default 1000
        T.
    magnitude : float, default 0.0014
        e, for pixels in 0-1.
    """

    name = "odin"
    labels_only_train = True

    temperature: float = setting(1000.0, check_positive)
    magnitude: float = setting(0.0014, check_not_negative)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        network = self.networks_[0]

        def confidence(batch: torch.Tensor) -> torch.Tensor:
            return (network(batch) / self.temperature).log_softmax(1).amax(1)

        steps = torch.cat([ascent(confidence, batch).cpu() for batch in batches(network, inputs)])
        outputs = logits(network, inputs + self.magnitude * steps).double()
        return 1 - (outputs / self.temperature).softmax(1).amax(1).numpy()
