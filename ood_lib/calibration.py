"""From scores to decisions with a stated error rate.

The guarantees hold when the calibration images and the batch's known images are exchangeable,
and the score treats them alike (Marandon, Lei, Mary and Roquain, "Adaptive novelty detection
with false discovery rate guarantee").
"""

from __future__ import annotations

import math

import numpy as np
from scipy import stats

# Low, because a warning that cries wolf is soon ignored.
WARNING_LEVEL = 0.001
SHIFTED_SHARE = 0.75
FEWEST_FOR_A_MIX = 10


def conformal_p_values(
    calibration: np.ndarray,
    scores: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """(1 + calibration scores at least as high) / (1 + n), with each image counted by weight."""
    calibration_weights, own = weights or (np.ones(len(calibration)), np.ones(len(scores)))
    order = np.argsort(calibration)
    from_here_up = np.append(np.cumsum(calibration_weights[order][::-1])[::-1], 0)
    at_least = from_here_up[np.searchsorted(calibration[order], scores, side="left")]
    return (own + at_least) / (own + from_here_up[0])


def benjamini_hochberg(p_values: np.ndarray, rate: float) -> np.ndarray:
    # Conformal p-values are fractions that can lie exactly on the line.
    return stats.false_discovery_control(p_values) <= rate * (1 + 1e-9)


def unknown_share(p_values: np.ndarray) -> float:
    """Storey's estimate: half of the known images have p above 0.5, and few unknown ones do."""
    return float(max(0.0, 1 - 2 * np.mean(p_values > 0.5)))


def fewest_flags(calibration: int, batch: int, rate: float) -> int:
    """No p-value is below 1 / (n + 1), so Benjamini-Hochberg flags this many images or none."""
    return math.ceil(batch / (rate * (calibration + 1)) - 1e-9)


def calibration_needed(unknown: int, batch: int, rate: float) -> int:
    """The fewest calibration images with which that many unknown ones can be flagged."""
    return math.ceil(batch / (rate * unknown) - 1e-9) - 1


def looks_shifted(p_values: np.ndarray, calibration: int) -> bool:
    """True when hardly any image of the batch scores like a typical known one."""
    if unknown_share(p_values) < SHIFTED_SHARE:
        return False
    table = [[np.sum(p_values > 0.5), np.sum(p_values <= 0.5)], [calibration // 2] * 2]
    return bool(stats.fisher_exact(table, alternative="less").pvalue < WARNING_LEVEL)


def class_mix_weights(
    calibration: np.ndarray,
    calibration_classes: np.ndarray,
    scores: np.ndarray,
    classes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights that give the calibration images the batch's mix of classes; None if they have it.

    Only the more typical half of each predicted class is counted, so that the unknown images,
    which are given some class too, do not pass for a change of the mix.
    """
    present, positions = np.unique(np.append(calibration_classes, classes), return_inverse=True)
    calibration_at, batch_at = np.split(positions, [len(calibration)])
    counts = np.zeros((2, len(present)))
    for position in np.unique(calibration_at):
        sides = calibration[calibration_at == position], scores[batch_at == position]
        counts[:, position] = [np.sum(side <= np.median(sides[0])) for side in sides]
    table = counts[:, counts[0] > 0]
    if table.shape[1] < 2 or table[1].sum() < FEWEST_FOR_A_MIX:
        return None
    statistic, _, freedom, _ = stats.chi2_contingency(table, correction=False)
    if stats.chi2.sf(statistic, freedom) >= WARNING_LEVEL:
        return None
    ratios = (counts[1] + 0.5) / (counts[0] + 0.5)
    ratios[counts[0] == 0] = ratios[counts[0] > 0].max()
    return ratios[calibration_at], ratios[batch_at]
