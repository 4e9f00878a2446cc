"""Kernel RETO's second half: the made-up label, spread among a batch's suspicious images."""

from __future__ import annotations

from functools import cached_property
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
        self.between = kernel(self.points, regression.points).T
        explained = regression.whitened(self.between)
        self.covariance = kernel(self.points, self.points).addmm_(explained.T, explained, alpha=-1)

    def with_fold(self, fold: torch.Tensor, novelty: torch.Tensor | None = None) -> Found:
        """Nothing below tells the fold's images from the batch's.

        ``novelty`` comes from more labelled images than this model holds.
        """
        known, constants = self.known, self.known.constants
        covariance = self._covariance_without(fold)
        class_scores = torch.empty(len(covariance), 0)
        if novelty is None:
            class_scores = self._class_scores_without(fold, covariance)
            novelty = known.novelty(covariance.diagonal(), self._nearest_but(fold), class_scores)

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

    def _covariance_without(self, fold: torch.Tensor) -> torch.Tensor:
        """Of the fold and the batch, given the other labelled images."""
        regression = self.known.regression
        rows = regression.precision[fold]
        noisy, reach = inverse(rows[:, fold]), rows @ self.between
        across, own = noisy @ reach, noisy - regression.ridges[fold].diag()
        within = self.covariance.addmm(reach.T, across)
        return torch.cat([torch.cat([own, across], 1), torch.cat([across.T, within], 1)])

    def _class_scores_without(self, fold: torch.Tensor, covariance: torch.Tensor) -> torch.Tensor:
        """The fold's rows of the covariance carry its errors to all."""
        known, weights = self.known, self.known.class_weights[fold]
        own = known.one_hot[fold] - known.regression.ridges[fold, None] * weights
        return torch.cat([own, self._class_scores]) - covariance[:, : len(fold)] @ weights

    def _nearest_but(self, fold: torch.Tensor) -> torch.Tensor:
        known = self.known
        likeness = torch.cat([known.likeness(known.regression.points[fold]), self._likeness])
        return likeness.index_fill_(1, fold, -1).amax(1)

    @cached_property
    def _class_scores(self) -> torch.Tensor:
        return self.between.T @ self.known.class_weights

    @cached_property
    def _likeness(self) -> torch.Tensor:
        return self.known.likeness(self.points)

    def label_weights(self, labels: torch.Tensor) -> torch.Tensor:
        """With these, the kernel of the labelled images and the batch gives the disagreement."""
        constants = self.known.constants
        noisy = self.covariance + (constants.batch_ridge * group_sizes(self.groups)).diag()
        weights = torch.cholesky_solve(labels[:, None], torch.linalg.cholesky(noisy))[:, 0]
        taken_back = self.known.regression.precision @ (self.between @ weights)
        return self.known.label_weight * torch.cat([-taken_back, weights])


def _evident_share(novelty: torch.Tensor) -> float:
    """Of unknown images, less two standard errors. Half of the known ones lie below 0."""
    share = 1 - 2 * float((novelty <= 0).float().mean()) - 2 / len(novelty) ** 0.5
    return min(max(share, 0), 0.9)
