"""The regressions of kernel RETO: on the labelled images, and on those with a batch."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch.nn import functional

from ood_lib.detectors.kernel_ridge import KernelRidge

SHARE_FLOOR, SHARE_CEILING = 0.02, 0.9


@dataclass(frozen=True)
class Constants:
    """Chosen on the development splits. Scores are in standard deviations of known images."""

    ridge: float = 0.15
    batch_ridge: float = 2.0  # high, so that two or three look-alikes do not make a new kind
    # Of the variance and the best class score: by position, then by direction.
    novelty_weights: tuple[float, ...] = (0.72, -1.0, 1.0, -0.625)
    batch_weight: float = 80.0
    label_weight: float = 5.5
    threshold: float = 3.0  # the score that earns half the label, when a tenth is unknown
    rounds: int = 10


@dataclass
class KnownModel:
    """Two views of the features, each with a regression of the classes.

    Novelty is a weighted sum of their variances and best class scores. Over the labelled images,
    each left out in turn, it has median 0 and deviation 1.
    """

    constants: Constants
    vectors: torch.Tensor
    targets: torch.Tensor
    weights: torch.Tensor = field(default_factory=torch.Tensor)
    offset: torch.Tensor = field(default_factory=torch.Tensor)

    def fit(self) -> KnownModel:
        columns = []
        for regression in self.regressions:
            left_out = regression.leave_one_out()
            columns += [left_out.variance, left_out.mean(self._class_targets()).amax(1)]
        parts = torch.stack(columns, dim=1)
        weights = torch.tensor(self.constants.novelty_weights) / _deviation(parts)
        self.weights = weights / _deviation(parts @ weights)
        self.offset = -(parts @ self.weights).median()
        return self

    def by_position(self, vectors: torch.Tensor) -> torch.Tensor:
        """Centred, and scaled so that the labelled images have a mean squared length of 1."""
        spread = float(self.vectors.var(0, correction=0).sum().sqrt())
        return (vectors - self.vectors.mean(0)) / (spread or 1.0)

    def by_direction(self, vectors: torch.Tensor) -> torch.Tensor:
        centre = functional.normalize(self.vectors).mean(0)
        return functional.normalize(functional.normalize(vectors) - centre)

    def _views(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.by_position(vectors), self.by_direction(vectors)

    @cached_property
    def regressions(self) -> list[KernelRidge]:
        ridges = torch.full([len(self.vectors)], self.constants.ridge)
        return [KernelRidge(points, ridges) for points in self._views(self.vectors)]

    def _class_targets(self) -> torch.Tensor:
        one_hot = functional.one_hot(self.targets).float()
        return one_hot - 1 / one_hot.shape[1]

    def class_scores(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.regressions[0].mean(self.by_position(vectors), self._class_targets())

    def novelty_and_variance(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The variance is that by position."""
        columns = []
        for regression, points in zip(self.regressions, self._views(vectors), strict=True):
            best_class = regression.mean(points, self._class_targets()).amax(1)
            columns += [regression.variance(points), best_class]
        return torch.stack(columns, dim=1) @ self.weights + self.offset, columns[0]


def _deviation(values: torch.Tensor) -> torch.Tensor:
    """1 where the values do not vary: with one class, or with two images."""
    deviation = values.std(0)
    return torch.where(deviation > 1e-5, deviation, 1.0)


@dataclass
class BatchModel:
    """``labels`` is how much of the made-up label each batch image holds."""

    known: KnownModel
    vectors: torch.Tensor
    share: torch.Tensor = field(default_factory=torch.Tensor)
    typical_gain: torch.Tensor = field(default_factory=torch.Tensor)
    labels: torch.Tensor = field(default_factory=torch.Tensor)

    @cached_property
    def regression(self) -> KernelRidge:
        labelled = self.known.regressions[0]
        ridges = torch.full([len(self.vectors)], self.known.constants.batch_ridge)
        points = torch.cat([labelled.points, self.known.by_position(self.vectors)])
        return KernelRidge(points, torch.cat([labelled.ridges, ridges]))

    def fit_and_score(self) -> torch.Tensor:
        """The batch's scores, each image left out of its own."""
        constants = self.known.constants
        novelty, variance = self.known.novelty_and_variance(self.vectors)
        left_out = self.regression.leave_one_out(first=len(self.known.vectors))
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

    def score(self, vectors: torch.Tensor) -> torch.Tensor:
        """For images that were not in the batch."""
        novelty, variance = self.known.novelty_and_variance(vectors)
        queries = self.known.by_position(vectors)
        gain = self._gain(variance, self.regression.variance(queries))
        targets = torch.cat([torch.zeros(len(self.known.vectors), 1), self.labels])
        disagreement = self.regression.mean(queries, targets)[:, 0]
        return self._with_gain(novelty, gain) + self.known.constants.label_weight * disagreement

    def _gain(self, without_batch: torch.Tensor, with_batch: torch.Tensor) -> torch.Tensor:
        ridge = self.known.constants.ridge
        return ((without_batch + ridge) / (with_batch + ridge)).log()

    def _with_gain(self, novelty: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        weight = self.known.constants.batch_weight * self.share
        return novelty + weight * (gain - self.typical_gain)
