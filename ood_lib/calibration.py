"""From scores to decisions with a stated error rate. docs/method.md says what is proven."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Scored(NamedTuple):
    scores: np.ndarray
    classes: np.ndarray  # predicted, as positions among the known classes


class Calibration(NamedTuple):
    """Known images, each scored by a detector that did not learn from it."""

    scores: np.ndarray
    true_classes: np.ndarray
    weights: np.ndarray  # a group of images weighs 1 in all

    def take(self, rows: np.ndarray) -> Calibration:
        return Calibration(*(column[rows] for column in self))


def group_weights(groups: np.ndarray) -> np.ndarray:
    _, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[member_of]


def conformal_p_values(
    calibration: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """(1 + calibration scores at least as high) / (1 + n), with each image counted by weight."""
    weights = np.ones(len(calibration)) if weights is None else weights
    order = np.argsort(calibration)
    from_here_up = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    at_least = from_here_up[np.searchsorted(calibration[order], scores, side="left")]
    return (1 + at_least) / (1 + from_here_up[0])


def benjamini_hochberg(
    p_values: np.ndarray, rate: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Flag up to the largest p-value that is at most ``rate`` times the share flagged with it."""
    weights = np.ones(len(p_values)) if weights is None else weights
    order = np.argsort(p_values)
    share = np.cumsum(weights[order]) / weights.sum()
    # Conformal p-values are fractions that can lie exactly on the line.
    below_the_line = p_values[order] <= rate * share * (1 + 1e-9)
    return p_values <= p_values[order][below_the_line].max(initial=-1)
