"""ODIN: temperature scaling and input perturbation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from ood_lib.detectors.base import setting
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import check_not_negative, check_positive
from ood_lib.models.inference import ascent, mapped


@dataclass(eq=False, repr=False)
class ODIN(ClassifierDetector):
    """The score is 1 - max softmax(f(x + e sign(g)) / T), where the step g raises that maximum.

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

        def perturbed_logits(batch: torch.Tensor) -> torch.Tensor:
            return network(batch + self.magnitude * ascent(confidence, batch))

        outputs = mapped(perturbed_logits, network, inputs).double() / self.temperature
        return 1 - outputs.softmax(1).amax(1).numpy()
