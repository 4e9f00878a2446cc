"""From scores to decisions with a stated error rate. docs/method.md says what is proven."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

# Low, because a warning that cries wolf is soon ignored.
WARNING_LEVEL = 0.001
SHIFTED_SHARE = 0.75
TYPICAL_QUANTILE = 0.75
# A thin class is reweighted on less evidence: a few more of its images already break the rate.
THIN_CLASS, MIX_LEVEL, THIN_MIX_LEVEL = 20, 0.005, 0.05


class Scored(NamedTuple):
    scores: np.ndarray
    classes: np.ndarray  # predicted, as positions among the known classes


class Calibration(NamedTuple):
    """Known images, each scored by a detector that did not learn from it."""

    scores: np.ndarray
    classes: np.ndarray
    true_classes: np.ndarray
    weights: np.ndarray  # a group of images weighs 1 in all


def group_weights(groups: np.ndarray) -> np.ndarray:
    _, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / sizes[member_of]


def conformal_p_values(
    calibration: np.ndarray,
    scores: np.ndarray,
    weights: np.ndarray | None = None,
    own_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """(1 + calibration scores at least as high) / (1 + n), with each image counted by weight."""
    weights = np.ones(len(calibration)) if weights is None else weights
    order = np.argsort(calibration)
    from_here_up = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    at_least = from_here_up[np.searchsorted(calibration[order], scores, side="left")]
    return (own_weights + at_least) / (own_weights + from_here_up[0])


def benjamini_hochberg(
    p_values: np.ndarray, rate: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Flag up to the largest p-value that is at most ``rate`` times the share flagged with it.

    With ``weights``, that must hold both for the share of the images and for that of the weight.
    """
    order = np.argsort(p_values)
    share = np.arange(1, len(order) + 1) / max(len(order), 1)
    if weights is not None:
        share = np.minimum(share, np.cumsum(weights[order]) / weights.sum())
    # Conformal p-values are fractions that can lie exactly on the line.
    below_the_line = p_values[order] <= rate * share * (1 + 1e-9)
    return p_values <= p_values[order][below_the_line].max(initial=-1)


def known_share(p_values: np.ndarray, weights: np.ndarray) -> float:
    """Storey's estimate: half of the known images have p above 0.5, and few unknown ones do."""
    return min(1.0, 2 * (1 + weights[p_values > 0.5].sum()) / weights.sum())


def unknown_share(p_values: np.ndarray) -> float:
    """As ``known_share``, without its leaning to the safe side."""
    return float(max(0.0, 1 - 2 * np.mean(p_values > 0.5)))


def share_margin(share: float, calibration: float, batch: float) -> float:
    """Two standard errors of ``unknown_share``, from the batch and from the calibration median."""
    known = max(1 - share, 4 / max(batch, 4))  # seeing no known image does not prove there is none
    return 2 * math.sqrt(known * (2 - known) / max(batch, 1) + known**2 / calibration)


def fewest_flags(calibration: float, batch: float, rate: float) -> int:
    """No p-value is below 1 / (n + 1), so Benjamini-Hochberg flags this many images or none."""
    return math.ceil(batch / (rate * (calibration + 1)) - 1e-9)


def calibration_needed(unknown: float, batch: float, rate: float) -> int:
    """The fewest calibration images with which that many unknown ones can be flagged."""
    return math.ceil(batch / (rate * unknown) - 1e-9) - 1


def looks_shifted(p_values: np.ndarray, calibration: int) -> bool:
    """True when hardly any image of the batch scores like a typical known one."""
    if unknown_share(p_values) < SHIFTED_SHARE:
        return False
    table = [[np.sum(p_values > 0.5), np.sum(p_values <= 0.5)], [calibration // 2] * 2]
    return bool(stats.fisher_exact(table, alternative="less").pvalue < WARNING_LEVEL)


class ClassMix(NamedTuple):
    """Each array has an entry for each known class."""

    ratios: np.ndarray  # how much commoner the class is in the batch than among the known images
    is_thin: np.ndarray  # and overrepresented
    is_evident: bool


def class_mix(calibration: Calibration, batch: Scored, weights: np.ndarray) -> ClassMix:
    """Classes whose share has not clearly changed get one ratio between them.

    Only the more typical images of each predicted class are counted, so that the unknown images,
    which are given some class too, do not pass for a change of the mix.
    """
    count = 1 + max(calibration.true_classes.max(), calibration.classes.max(), batch.classes.max())
    sizes = np.bincount(calibration.true_classes, calibration.weights, count)
    limits = np.full(count, np.quantile(calibration.scores, TYPICAL_QUANTILE))
    for label in np.intersect1d(calibration.classes, batch.classes):
        scores = calibration.scores[calibration.classes == label]
        limits[label] = max(limits[label], np.quantile(scores, TYPICAL_QUANTILE))
    known, new = (
        np.bincount(side.classes, weight * (side.scores <= limits[side.classes]), count)
        for side, weight in ((calibration, calibration.weights), (batch, weights))
    )
    if not new.sum():
        return ClassMix(np.ones(count), np.zeros(count, bool), False)

    chance = stats.binom(np.rint(known + new), new.sum() / (new.sum() + known.sum()))
    too_many, too_few = chance.sf(np.rint(new) - 1), chance.cdf(np.rint(new))
    is_thin = (sizes < THIN_CLASS) & (too_many < THIN_MIX_LEVEL)
    changed = is_thin | (np.minimum(too_many, too_few) < MIX_LEVEL)
    before, now = (np.where(changed, side, side[~changed].sum()) + 0.5 for side in (known, new))
    ratios = now / before * sizes.sum() / (now / before @ sizes)
    is_evident = 2 * count * min(too_many.min(), too_few.min()) < WARNING_LEVEL
    return ClassMix(ratios, is_thin, bool(is_evident))
