"""The first half of kernel RETO's score: how unlike the known images is an image, on its own?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.geometry import ROWS_PER_BLOCK, nearest, nearest_apart, unit_length
from ood_lib.detectors.shared.kernel_ridge import KernelRidge, kernel, similarities
from ood_lib.support.storage import Arrays

# Chosen on the development data.
SHARPNESS, RIDGE = 0.4, 0.04  # for features with a mean squared length of 1
# Of the variance, the distance to the nearest known image, and the best class score.
WITH_CLASSES, WITHOUT_CLASSES = (0.0, 0.3, -1.0), (1.0, 0.5, 0.0)
TOO_MANY_CLASSES = (0.0, 1.0, 0.0)  # for the regression to hold a few images of each
MOST_EXACT, MOST_INDUCING = 4000, 2000


@dataclass
class Novelty:
    """A kernel regression of the classes gives each image a score for each class.

    An image is novel if its best score is low and its nearest known image is far. Without classes,
    the regression's variance takes the place of the first. Over the known images, each left out
    with its group, novelty has mean 0 and deviation 1.

    A regression's cost is cubic, so only the first ``exact`` known images are its points. The
    others give it its prior mean, through a regression on inducing points (Rasmussen and Williams,
    section 8.3.1), and all of them can be the nearest.
    """

    vectors: torch.Tensor
    targets: torch.Tensor
    groups: torch.Tensor
    # These are saved too, so that new defaults leave saved detectors as they were.
    exact: torch.Tensor = field(default_factory=lambda: torch.tensor(MOST_EXACT))
    sharpness: torch.Tensor = field(default_factory=lambda: torch.tensor(SHARPNESS))
    ridge: torch.Tensor = field(default_factory=lambda: torch.tensor(RIDGE))
    class_weights: torch.Tensor = field(default_factory=torch.Tensor)  # of the first images
    class_scales: torch.Tensor = field(default_factory=torch.Tensor)
    weights: torch.Tensor = field(default_factory=torch.Tensor)
    offset: torch.Tensor = field(default_factory=torch.Tensor)

    def __post_init__(self) -> None:
        self.without_group: Scored  # of the exact images, once it is fitted

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Novelty:
        """Beyond ``MOST_EXACT`` images, their order must be a random one."""
        self = cls(*map(torch.from_numpy, (vectors, targets, groups)))
        one_hot, inducing = self.one_hot(self._exact), self._inducing_weights()
        prior = kernel(self.own_points, self._inducing_points) @ inducing
        self.class_weights = torch.cat([self.regression.solve(one_hot - prior), inducing])

        class_scores = prior + self.regression.left_out_mean(one_hot - prior)
        # A thin or a mixed class gets low scores, so each is measured against its own usual one.
        own, counts = (class_scores * one_hot).sum(0), one_hot.sum(0)
        usual = (own + 3 * own.sum() / counts.sum()) / (counts + 3)
        self.class_scales = 1 / usual.clamp(min=0.1)

        variance = self.regression.left_out_variance()
        parts, classes = self._own_parts(variance, groups, class_scores)
        weights = torch.tensor(WITH_CLASSES if len(counts) > 1 else WITHOUT_CLASSES)
        if self.has_too_many_classes:
            weights = torch.tensor(TOO_MANY_CLASSES)
        weights /= _deviation(parts)
        self.weights = weights / _deviation(parts @ weights)
        self.offset = -(parts @ self.weights).mean()
        self.without_group = Scored((parts @ self.weights + self.offset).numpy(), classes.numpy())
        return self

    def without_fold(self, folds: np.ndarray) -> Scored:
        """Of the exact images, each left out with all the known images of its fold."""
        own_folds = folds[self._exact]
        prior = kernel(self.own_points, self._inducing_points) @ self._inducing_weights()
        for fold in np.intersect1d(own_folds, folds[self._others]):
            inducing = self._inducing_weights(without=self._others[folds[self._others] == fold])
            rows = torch.from_numpy(own_folds == fold)
            prior[rows] = kernel(self.own_points[rows], self._inducing_points) @ inducing
        regression = self.regression.regrouped(own_folds)
        class_scores = prior + regression.left_out_mean(self.one_hot(self._exact) - prior)
        variance = regression.left_out_variance()
        parts, classes = self._own_parts(variance, folds, class_scores)
        return Scored((parts @ self.weights + self.offset).numpy(), classes.numpy())

    def score(self, vectors: np.ndarray) -> Scored:
        """The novelty and the best class of images that it was not fitted on."""
        judged = map(self.judge, torch.from_numpy(vectors).split(ROWS_PER_BLOCK))
        scores, classes = (torch.cat(each).numpy() for each in zip(*judged, strict=True))
        return Scored(scores.astype(float), classes)

    def judge(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        between, cosines = similarities(self.points(vectors), self._all_points)
        class_scores = between[:, : len(self.class_weights)] @ self.class_weights
        distances = distance_to_nearest(cosines)
        variance = torch.zeros_like(distances)
        if self.has_variance:
            variance = self.regression.variance(between[:, : len(self.own_points)])
        parts, classes = self._parts(variance, distances, class_scores)
        if self.has_too_many_classes:
            classes = self.targets[cosines.argmax(1)]
        return parts @ self.weights + self.offset, classes

    def beside_folds(
        self, vectors: np.ndarray, folds: list[np.ndarray]
    ) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """With each fold of the exact images left out: the novelty of these new images, and the
        covariance of the fold and them."""
        points, exact = self.points(torch.from_numpy(vectors)), len(self.own_points)
        between, cosines = similarities(points, self._all_points[: len(self.class_weights)])
        class_scores, others = between @ self.class_weights, self._all_points[exact:].numpy()
        to_others = torch.full((len(points),), 2.0)
        if len(others):
            found = nearest(unit_length(points.numpy()), unit_length(others), 1)[0]
            to_others = torch.from_numpy(found[:, 0]).float()
        kernels = between[:, :exact], kernel(points, points)
        without = self.regression.without_folds(folds, self.class_weights, *kernels)
        for fold, (drop, covariance) in zip(folds, without, strict=True):
            left = cosines[:, :exact].index_fill(1, torch.from_numpy(fold), -1)
            distances = torch.minimum(distance_to_nearest(left), to_others)
            parts = self._parts(covariance.diagonal()[len(fold) :], distances, class_scores - drop)[
                0
            ]
            yield (parts @ self.weights + self.offset).numpy(), covariance

    def points(self, vectors: torch.Tensor) -> torch.Tensor:
        centre, spread = self._frame
        placed = ((vectors - centre) / spread).clamp(-1000, 1000)  # the kernel is 0 long before
        return placed.float() * self.sharpness.float().sqrt()

    def one_hot(self, rows: np.ndarray | slice) -> torch.Tensor:
        return (self.targets[rows, None] == self.classes).float()

    @cached_property
    def classes(self) -> torch.Tensor:
        return self.targets[:1] if self.has_too_many_classes else self.targets.unique()

    @cached_property
    def has_too_many_classes(self) -> bool:
        return bool(len(self.targets) > self.exact and 4 * len(self.targets.unique()) > self.exact)

    @cached_property
    def has_variance(self) -> bool:
        return bool(self.weights[0])

    @cached_property
    def own_points(self) -> torch.Tensor:
        return self._all_points[self._exact]

    @cached_property
    def regression(self) -> KernelRidge:
        gram = kernel(self.own_points, self.own_points)
        return KernelRidge(gram, float(self.ridge), self.groups[self._exact].numpy())

    @cached_property
    def _frame(self) -> tuple[torch.Tensor, float]:
        vectors = self.vectors[self._exact].double()
        centre = vectors.mean(0)
        return centre, float((vectors - centre).norm()) / len(vectors) ** 0.5 or 1.0

    @cached_property
    def _all_points(self) -> torch.Tensor:
        return torch.cat([self.points(part) for part in self.vectors.split(ROWS_PER_BLOCK)])

    @property
    def _exact(self) -> slice:
        return slice(int(self.exact))

    @cached_property
    def _others(self) -> np.ndarray:
        """The rows of the images whose group is not among the exact ones."""
        return np.flatnonzero(~torch.isin(self.groups, self.groups[self._exact]))

    @property
    def _inducing_points(self) -> torch.Tensor:
        return self._all_points[int(self.exact) :][:MOST_INDUCING]

    def _inducing_weights(self, without: np.ndarray | None = None) -> torch.Tensor:
        sums = self._all_sums if without is None else self._all_sums - self._sums(without)
        gram, right_side = sums.tensor_split([len(sums)], dim=1)
        among = kernel(self._inducing_points, self._inducing_points) + 1e-3 * torch.eye(len(sums))
        return torch.linalg.solve(gram + self.ridge * among, right_side).float()

    @cached_property
    def _all_sums(self) -> torch.Tensor:
        return self._sums(self._others)

    def _sums(self, rows: np.ndarray) -> torch.Tensor:
        """Both sides of the normal equations, whose square loses half of the digits."""
        count = len(self._inducing_points)
        sums = torch.zeros(count, count + len(self.classes), dtype=torch.float64)
        for part in np.array_split(rows, len(rows) // 2048 + 1):
            between = kernel(self._all_points[part], self._inducing_points).double()
            sums.addmm_(between.T, torch.cat([between, self.one_hot(part)], dim=1))
        return sums

    def _own_parts(
        self, variance: torch.Tensor, labels: np.ndarray, class_scores: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        directions = unit_length(self._all_points.numpy())
        distances = torch.from_numpy(nearest_apart(directions, labels, len(variance)))
        parts, classes = self._parts(variance, distances.float().clamp(max=2), class_scores)
        return parts, self.targets[self._exact] if self.has_too_many_classes else classes

    def _parts(
        self, variance: torch.Tensor, distances: torch.Tensor, class_scores: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """What novelty is the weighted sum of, and each image's class."""
        best, columns = (class_scores * self.class_scales).max(1)
        best = best * (len(self.classes) > 1)
        return torch.stack([variance, distances, best], dim=1), self.classes[columns]

    def state(self) -> Arrays:
        return {name: getattr(self, name).numpy() for name in self.__dataclass_fields__}

    @classmethod
    def restored(cls, state: Arrays) -> Novelty:
        return cls(**{name: torch.tensor(array) for name, array in state.items()})


def distance_to_nearest(cosines: torch.Tensor) -> torch.Tensor:
    """Between vectors of unit length."""
    return (2 - 2 * cosines.amax(1)).clamp(min=0).sqrt()


def _deviation(values: torch.Tensor) -> torch.Tensor:
    """1 where the values do not vary, as with two images."""
    deviation = values.std(0)
    return torch.where(deviation > 1e-5, deviation, 1.0)
