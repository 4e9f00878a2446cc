"""Dirichlet prior networks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.distributions import Dirichlet, kl_divergence
from torch.nn import functional

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.support.errors import check_positive
from ood_lib.training.task import Objective


def dirichlet(concentrations: torch.Tensor) -> Dirichlet:
    return Dirichlet(concentrations, validate_args=False)  # the check would wait for the GPU


def predicted_dirichlet(outputs: torch.Tensor) -> Dirichlet:
    # Bounded smoothly: beyond about e^10, float32 loses the differences of log-gamma terms.
    return dirichlet((10 * (outputs / 10).tanh()).exp())


@dataclass(frozen=True)
class DirichletTargets(Objective):
    concentration: float

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        sharp = 1 + self.concentration * functional.one_hot(wanted, outputs.shape[1]).to(outputs)
        return kl_divergence(dirichlet(sharp), predicted_dirichlet(outputs))

    def companion_loss(self, outputs: torch.Tensor) -> torch.Tensor:
        flat = dirichlet(torch.ones_like(outputs))
        return kl_divergence(flat, predicted_dirichlet(outputs)).mean()


class DPN(TwoStageDetector):
    r"""The network predicts a Dirichlet distribution, whose differential entropy is the score.

    .. math:: s(x) = H(\text{Dirichlet}(\alpha)), \quad \alpha_c = e^{10 \tanh(f_c(x) / 10)}

    It learns, by KL divergence, a sharp one on known images and a flat one on known outliers
    (Malinin and Gales, 2018). Unlike theirs, our logits f are squashed and our gradients clipped,
    which keeps float32 stable.

    Parameters
    ----------
    outliers : images, optional
        Known outliers to train on. By default, crops of two embedded photographs.
    concentration : float, default 100
        How much more the sharp distribution puts on the true class.
    """

    name = "dpn"
    needs_outliers = True

    outliers: Any = setting(None)
    concentration: float = setting(100.0, check_positive)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task, objective = self._first_stage(inputs, targets), DirichletTargets(self.concentration)
        # This loss has far steeper gradients than the cross-entropy that the recipes are for.
        recipe = replace(task.recipe, largest_gradient=task.recipe.largest_gradient or 10.0)
        self._train([replace(task, recipe=recipe, objective=objective, companions=batch)], "DPN")

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return predicted_dirichlet(self._logits(inputs)).entropy().numpy()
