"""The two regressions of kernel RETO: on the labelled images, and on those with a batch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch.nn import functional

from ood_lib.models.kernel_ridge import KernelRidge

SHARE_FLOOR, SHARE_CEILING = 0.02, 0.9


@dataclass(frozen=True)
class Constants:
    """Chosen on the development splits. Scores are in standard deviations of known images."""

    sharpness: float = 2.0
    ridge: float = 0.15
    batch_ridge: float = 2.0  # high, so that two or three look-alikes do not make a new kind
    class_weight: float = 0.625
    batch_weight: float = 80.0
    label_weight: float = 5.5
    threshold: float = 3.0  # the score that earns half the label, when a tenth is unknown
    rounds: int = 10


@dataclass
class KnownModel:
    """Novelty is ``(variance, best class score) @ weights + offset``.

    Over the labelled images, each left out in turn, it has median 0 and deviation 1.
    """

    constants: Constants
    points: torch.Tensor
    targets: torch.Tensor
    weights: torch.Tensor = field(default_factory=torch.Tensor)
    offset: torch.Tensor = field(default_factory=torch.Tensor)

    def fit(self) -> KnownModel:
        left_out = self.regression.leave_one_out()
        best_class = left_out.mean(self._class_targets()).amax(1)
        parts = torch.stack([left_out.variance, best_class], dim=1)
        weights = torch.tensor([1, -self.constants.class_weight]) / _deviation(parts)
        self.weights = weights / _deviation(parts @ weights)
        self.offset = -(parts @ self.weights).median()
        return self

    @cached_property
    def regression(self) -> KernelRidge:
        ridges = torch.full([len(self.points)], self.constants.ridge)
        return KernelRidge(self.points, self.constants.sharpness, ridges)

    def _class_targets(self) -> torch.Tensor:
        one_hot = functional.one_hot(self.targets).float()
        return one_hot - 1 / one_hot.shape[1]

    def class_scores(self, queries: torch.Tensor) -> torch.Tensor:
        return self.regression.mean(queries, self.regression.coefficients(self._class_targets()))

    def novelty_and_variance(self, queries: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        variance = self.regression.variance(queries)
        parts = torch.stack([variance, self.class_scores(queries).amax(1)], dim=1)
        return parts @ self.weights + self.offset, variance


def _deviation(values: torch.Tensor) -> torch.Tensor:
    """1 where the values do not vary: with one class, or with two images."""
    deviation = values.std(0)
    return torch.where(deviation > 1e-5, deviation, 1.0)


@dataclass
class BatchModel:
    """``labels`` is how much of the made-up label each batch image holds."""

    known: KnownModel
    points: torch.Tensor
    share: torch.Tensor = field(default_factory=torch.Tensor)
    typical_gain: torch.Tensor = field(default_factory=torch.Tensor)
    labels: torch.Tensor = field(default_factory=torch.Tensor)

    @cached_property
    def regression(self) -> KernelRidge:
        points, constants = torch.cat([self.known.points, self.points]), self.known.constants
        own_ridges = torch.full([len(self.points)], constants.batch_ridge)
        return KernelRidge(
            points, constants.sharpness, torch.cat([self.known.regression.ridges, own_ridges])
        )

    def fit_and_score(self) -> torch.Tensor:
        """The batch's scores, each image left out of its own."""
        constants = self.known.constants
        novelty, variance = self.known.novelty_and_variance(self.points)
        left_out = self.regression.leave_one_out(first=len(self.known.points))
        gain = self._gain(variance, left_out.variance)
        # Half of the known images lie below 0, and few unknown ones do.
        self.share = (1 - 2 * (novelty <= 0).float().mean()).clamp(0, SHARE_CEILING)
        self.typical_gain = gain.median()
        odds = float((self.share + SHARE_FLOOR) / (1 + SHARE_FLOOR - self.share))

        scores = start = self._with_gain(novelty, gain)
        self.labels = torch.zeros(len(scores), 1)
        for _ in range(constants.rounds):
            log_odds = 2 * (scores - constants.threshold) + math.log(odds / 0.1)
            self.labels = log_odds.sigmoid()[:, None]
            scores = start + constants.label_weight * left_out.mean(self.labels)[:, 0]
        return scores

    def score(self, queries: torch.Tensor) -> torch.Tensor:
        """For images that were not in the batch."""
        novelty, variance = self.known.novelty_and_variance(queries)
        gain = self._gain(variance, self.regression.variance(queries))
        targets = torch.cat([torch.zeros(len(self.known.points), 1), self.labels])
        disagreement = self.regression.mean(queries, self.regression.coefficients(targets))[:, 0]
        return self._with_gain(novelty, gain) + self.known.constants.label_weight * disagreement

    def _gain(self, without_batch: torch.Tensor, with_batch: torch.Tensor) -> torch.Tensor:
        ridge = self.known.constants.ridge
        return ((without_batch + ridge) / (with_batch + ridge)).log()

    def _with_gain(self, novelty: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        weight = self.known.constants.batch_weight * self.share
        return novelty + weight * (gain - self.typical_gain)
