"""Kernel RETO's second half: the made-up label, spread among a batch's suspicious images."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ood_lib.detectors.kernel_novelty import KnownModel, group_sizes
from ood_lib.detectors.kernel_ridge import LeaveOut, inverse, kernel


class Found(NamedTuple):
    """For the images of a fold, and then for the batch."""

    scores: torch.Tensor
    as_later_images: torch.Tensor  # on the scale of images that come after the batch
    class_scores: torch.Tensor
    labels: torch.Tensor  # how much of the made-up label each holds


class BatchModel:
    """One batch beside the labelled images, of which any fold can be moved into the batch.

    That needs no new regression: the fold's block of the precision matrix undoes its part.
    """

    def __init__(self, known: KnownModel, vectors: torch.Tensor, groups: np.ndarray) -> None:
        self.known, self.groups, self.points = known, groups, known.points(vectors)
        regression = known.regression
        between = kernel(regression.points, self.points)
        self.reach = regression.precision @ between
        self.covariance = kernel(self.points, self.points).addmm_(between.T, self.reach, alpha=-1)
        self.class_scores = self.reach.T @ known.one_hot
        self.likeness = known.likeness(self.points)

    def with_fold(self, fold: torch.Tensor) -> Found:
        """Nothing below tells the fold's images from the batch's."""
        known, constants = self.known, self.known.constants
        covariance, class_scores = self._given_the_rest(fold)
        is_taught = torch.ones(len(known.targets), dtype=torch.bool).index_fill_(0, fold, False)
        likeness = torch.cat([known.likeness(known.regression.points[fold]), self.likeness])
        likeness = likeness.masked_fill_(~is_taught, -1).amax(1)
        novelty = known.novelty(covariance.diagonal(), likeness, class_scores)

        groups = np.r_[-1 - known.groups[fold].numpy(), self.groups]
        ridges = constants.batch_ridge * group_sizes(groups)
        alone = covariance.diagonal() + constants.ridge
        covariance.diagonal().add_(ridges)
        others = LeaveOut(inverse(covariance), ridges, groups)
        gain = (alone / (others.variance + constants.ridge)).log()
        start = novelty + constants.batch_weight * _evident_share(novelty) * (gain - gain.median())

        scores, labels, disagreement = start, torch.zeros_like(start), torch.zeros_like(start)
        for _ in range(constants.rounds):
            labels = (constants.slope * (scores - constants.threshold)).sigmoid()
            disagreement = known.label_weight * others.mean(labels[:, None])[:, 0]
            # What the images that look known get is the level of no evidence.
            level = disagreement @ (1 - labels) / ((1 - labels).sum() + 1e-3)
            scores = start + disagreement - level
        return Found(scores, novelty + disagreement, class_scores, labels)

    def _given_the_rest(self, fold: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The covariance and the class scores of the fold and the batch."""
        regression, one_hot = self.known.regression, self.known.one_hot
        rows = regression.precision[fold]
        noisy = inverse(rows[:, fold])
        errors, across = noisy @ (rows @ one_hot), noisy @ self.reach[fold]
        within = self.covariance.addmm(self.reach[fold].T, across)
        own = noisy - regression.ridges[fold].diag()
        covariance = torch.cat([torch.cat([own, across], 1), torch.cat([across.T, within], 1)])
        moved = self.class_scores - self.reach[fold].T @ errors
        return covariance, torch.cat([one_hot[fold] - errors, moved])

    def label_weights(self, labels: torch.Tensor) -> torch.Tensor:
        """With these, the kernel of the labelled images and the batch gives the disagreement."""
        constants = self.known.constants
        noisy = self.covariance + (constants.batch_ridge * group_sizes(self.groups)).diag()
        weights = torch.cholesky_solve(labels[:, None], torch.linalg.cholesky(noisy))[:, 0]
        return self.known.label_weight * torch.cat([-self.reach @ weights, weights])


def _evident_share(novelty: torch.Tensor) -> float:
    """Of unknown images, less two standard errors. Half of the known ones lie below 0."""
    share = 1 - 2 * float((novelty <= 0).float().mean()) - 2 / len(novelty) ** 0.5
    return min(max(share, 0), 0.9)
