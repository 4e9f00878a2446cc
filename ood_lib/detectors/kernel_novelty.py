"""The mathematics of kernel RETO: each image's novelty, and the made-up label of a batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from ood_lib.detectors.kernel_ridge import KernelRidge, kernel, similarities
from ood_lib.storage import Arrays

# Chosen on the development data. Scores are in standard deviations of the known images' novelty.
SHARPNESS, RIDGE = 0.4, 0.04  # for features with a mean squared length of 1
# Of the variance, the distance to the nearest known image, and the best class score.
WITH_CLASSES, WITHOUT_CLASSES = (0.0, 0.3, -1.0), (1.0, 0.5, 0.0)
LABEL_WEIGHT, LABEL_RIDGE = 17.0, 2.0
HALF_LABEL = 3.0  # the score that earns half the label


@dataclass
class Novelty:
    """How unlike the known images is an image, on its own?

    A kernel regression of the classes gives each image a score for each class. An image is novel
    if its best score is low and its nearest known image is far. Without classes, the regression's
    variance takes the place of the first. Over the known images, each left out with its group,
    novelty has mean 0 and deviation 1.
    """

    vectors: torch.Tensor
    targets: torch.Tensor
    groups: torch.Tensor
    # These are saved too, so that new defaults leave saved detectors as they were.
    sharpness: torch.Tensor = field(default_factory=lambda: torch.tensor(SHARPNESS))
    ridge: torch.Tensor = field(default_factory=lambda: torch.tensor(RIDGE))
    class_scales: torch.Tensor = field(default_factory=torch.Tensor)
    weights: torch.Tensor = field(default_factory=torch.Tensor)
    offset: torch.Tensor = field(default_factory=torch.Tensor)

    def fit(self) -> Novelty:
        gram, cosines = similarities(self.own_points, self.own_points)
        self.regression = KernelRidge(gram, float(self.ridge), self.groups.numpy())
        class_scores = self.regression.left_out_mean(self.one_hot)
        # A thin or a mixed class gets low scores, so each is measured against its own usual one.
        own, counts = (class_scores * self.one_hot).sum(0), self.one_hot.sum(0)
        usual = (own + 3 * own.sum() / counts.sum()) / (counts + 3)
        self.class_scales = 1 / usual.clamp(min=0.1)

        cosines[self.groups[:, None] == self.groups] = -1
        parts = self._parts(self.regression.left_out_variance(), cosines, class_scores)
        weights = torch.tensor(WITH_CLASSES if len(counts) > 1 else WITHOUT_CLASSES)
        weights /= _deviation(parts)
        self.weights = weights / _deviation(parts @ weights)
        self.offset = -(parts @ self.weights).mean()
        return self

    def judge(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The novelty and the best class of images that it was not fitted on."""
        between, cosines = similarities(self.points(vectors), self.own_points)
        class_scores = between @ self._class_weights
        variance = self.regression.variance(between) if self._has_variance else between[:, 0] * 0
        novelty = self._parts(variance, cosines, class_scores) @ self.weights + self.offset
        return novelty, self._classes[(class_scores * self.class_scales).argmax(1)]

    def disagreement(
        self, vectors: torch.Tensor, novelty: torch.Tensor, groups: np.ndarray
    ) -> torch.Tensor:
        """What RETO's members would disagree by, on each image of a batch.

        Regressions that differ only in a made-up label differ by one regression of that label's
        weight, which is 0 on the known images. Each batch image holds the label as far as it looks
        unknown, and learns only from the labels outside its own group.
        """
        points = self.points(vectors)
        explained = self.regression.explained(kernel(points, self.own_points))
        unexplained = kernel(points, points).addmm_(explained.T, explained, alpha=-1)
        batch = KernelRidge(unexplained, LABEL_RIDGE, groups)
        # A label grows with novelty, so that a new kind ends above a mere variety of a known one.
        full_label, disagreement = 1 + novelty.clamp(min=0), torch.zeros_like(novelty)
        for _ in range(3):
            held = (novelty + disagreement - HALF_LABEL).sigmoid()
            disagreement = LABEL_WEIGHT * batch.left_out_mean((held * full_label)[:, None])[:, 0]
        return disagreement

    def points(self, vectors: torch.Tensor) -> torch.Tensor:
        centre, spread = self._frame
        placed = ((vectors - centre) / spread).clamp(-1000, 1000)  # the kernel is 0 long before
        return placed.float() * self.sharpness.float().sqrt()

    @cached_property
    def own_points(self) -> torch.Tensor:
        return self.points(self.vectors)

    @cached_property
    def regression(self) -> KernelRidge:
        gram = kernel(self.own_points, self.own_points)
        return KernelRidge(gram, float(self.ridge), self.groups.numpy())

    @cached_property
    def one_hot(self) -> torch.Tensor:
        return functional.one_hot(self.targets.unique(return_inverse=True)[1]).float()

    @cached_property
    def _classes(self) -> torch.Tensor:
        return self.targets.unique()

    @cached_property
    def _class_weights(self) -> torch.Tensor:
        return self.regression.solve(self.one_hot)

    @cached_property
    def _has_variance(self) -> bool:
        return bool(self.weights[0])

    @cached_property
    def _frame(self) -> tuple[torch.Tensor, float]:
        vectors = self.vectors.double()
        centre = vectors.mean(0)
        return centre, float((vectors - centre).norm()) / len(vectors) ** 0.5 or 1.0

    def _parts(
        self, variance: torch.Tensor, cosines: torch.Tensor, class_scores: torch.Tensor
    ) -> torch.Tensor:
        distance = (2 - 2 * cosines.amax(1)).clamp(min=0).sqrt()
        best = (class_scores * self.class_scales).amax(1)
        if class_scores.shape[1] == 1:
            best = torch.zeros_like(best)
        return torch.stack([variance, distance, best], dim=1)

    def state(self) -> Arrays:
        return {name: getattr(self, name).numpy() for name in self.__dataclass_fields__}

    @classmethod
    def restored(cls, state: Arrays) -> Novelty:
        return cls(**{name: torch.tensor(array) for name, array in state.items()})


def _deviation(values: torch.Tensor) -> torch.Tensor:
    """1 where the values do not vary, as with two images."""
    deviation = values.std(0)
    return torch.where(deviation > 1e-5, deviation, 1.0)
