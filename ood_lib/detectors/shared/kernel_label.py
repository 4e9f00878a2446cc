"""The second half of kernel RETO's score: the disagreement that a made-up label would cause."""

from __future__ import annotations

import math

import numpy as np
import torch

from ood_lib.detectors.shared.kernel_novelty import Novelty
from ood_lib.detectors.shared.kernel_ridge import KernelRidge

# Chosen on the development data. Scores are in standard deviations of the known images' novelty.
LABEL_WEIGHT, LABEL_RIDGE = 17.0, 2.0
HALF_LABEL = 3.0  # the score that earns half the label
MOST_IN_A_PART = 2500  # images of a batch


def disagreement(covariance: torch.Tensor, novelty: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What RETO's members would disagree by, on each image of a batch.

    Regressions that differ only in a made-up label differ by one regression of that label's
    weight, which is 0 on the known images. So its kernel is the ``covariance`` that they leave.
    Each image holds the label as far as it looks unknown, and learns only from other groups.
    """
    batch, own = KernelRidge(covariance, LABEL_RIDGE, groups), torch.from_numpy(novelty).float()
    # A label grows with novelty, so that a new kind ends above a mere variety of a known one.
    full_label, learnt = 1 + own.clamp(min=0), torch.zeros_like(own)
    for _ in range(3):
        held = (own + learnt - HALF_LABEL).sigmoid()
        learnt = LABEL_WEIGHT * batch.left_out_mean((held * full_label)[:, None])[:, 0]
    return learnt.numpy()


def with_disagreement(
    model: Novelty,
    vectors: np.ndarray,
    novelty: np.ndarray,
    groups: np.ndarray,
    folds: list[np.ndarray],
    known_novelty: np.ndarray,
    excused: np.ndarray | float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The scores of a batch, and of the model's exact images in these ``folds``.

    Each fold joins the batch in turn, and the batch gets its mean over the turns. ``excused`` is
    the part of each image's novelty that does not count.
    """
    excused = np.broadcast_to(excused, novelty.shape)
    scores, known_scores, parts = novelty - excused, known_novelty.copy(), _parts(groups)
    if model.has_too_many_classes:  # the label would spread to the known ones that it lacks
        return scores, known_scores
    for number, rows in enumerate(parts):
        own_folds = folds[number % len(folds) :: len(parts)]  # the parts share them out
        turns = model.beside_folds(vectors[rows], own_folds)
        for fold, (novelty_in_turn, covariance) in zip(own_folds, turns, strict=True):
            # A hidden image that had trained would keep the label from its own neighbours.
            both = np.r_[known_novelty[fold], novelty_in_turn - excused[rows]]
            learnt = disagreement(covariance, both, np.r_[model.groups[fold], -1 - groups[rows]])
            scores[rows] += learnt[len(fold) :] / len(own_folds)
            known_scores[fold] = known_novelty[fold] + learnt[: len(fold)]
    return scores, known_scores


def scores_in_batch(model: Novelty, vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of a batch in which no known image is hidden."""
    novelty, no_fold = model.score(vectors).scores, groups[:0]
    return with_disagreement(model, vectors, novelty, groups, [no_fold], novelty[no_fold])[0]


def _parts(groups: np.ndarray) -> list[np.ndarray]:
    """A large batch is scored in random parts, with its groups together."""
    order = np.random.default_rng(0).permutation(groups.max(initial=0) + 1)
    rows = np.argsort(order[groups], kind="stable")
    return np.array_split(rows, max(math.ceil(len(rows) / MOST_IN_A_PART), 1))
