"""From scores to decisions with a stated error rate.

The guarantees hold when the calibration images and the batch's known images are exchangeable,
and the score treats them alike (Marandon, Lei, Mary and Roquain, "Adaptive novelty detection
with false discovery rate guarantee").
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

# Low, because a warning that cries wolf is soon ignored.
WARNING_LEVEL = 0.001
SHIFTED_SHARE = 0.75
FEWEST_FOR_A_MIX = 10


class Scored(NamedTuple):
    scores: np.ndarray
    classes: np.ndarray  # predicted, as positions among the known classes


class Calibration(NamedTuple):
    scores: np.ndarray
    classes: np.ndarray
    true_classes: np.ndarray


def conformal_p_values(
    calibration: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """(1 + calibration scores at least as high) / (1 + n), with each image counted by weight.

    The scored image's own class is not known, so it counts with the largest weight.
    """
    weights = np.ones(len(calibration)) if weights is None else weights / weights.max()
    order = np.argsort(calibration)
    from_here_up = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    at_least = from_here_up[np.searchsorted(calibration[order], scores, side="left")]
    return (1 + at_least) / (1 + from_here_up[0])


def benjamini_hochberg(p_values: np.ndarray, rate: float) -> np.ndarray:
    # Conformal p-values are fractions that can lie exactly on the line.
    return stats.false_discovery_control(p_values) <= rate * (1 + 1e-9)


def unknown_share(p_values: np.ndarray) -> float:
    """Storey's estimate: half of the known images have p above 0.5, and few unknown ones do."""
    return float(max(0.0, 1 - 2 * np.mean(p_values > 0.5)))


def share_margin(share: float, calibration: int, batch: int) -> float:
    """Two standard errors of ``unknown_share``, from the batch and from the calibration median."""
    known = max(1 - share, 4 / max(batch, 4))  # seeing no known image does not prove there is none
    return 2 * math.sqrt(known * (2 - known) / max(batch, 1) + known**2 / calibration)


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


def class_mix_weights(calibration: Calibration, batch: Scored) -> np.ndarray | None:
    """Weights that give the calibration images the batch's mix of classes; None if they have it.

    Only the more typical half of each predicted class is counted, so that the unknown images,
    which are given some class too, do not pass for a change of the mix. The weights go by the
    true class, because a class's highest scores are those of its misclassified images.
    """
    present = np.unique(calibration.classes)
    counts = np.zeros((2, len(present)))
    for column, label in enumerate(present):
        sides = [side.scores[side.classes == label] for side in (calibration, batch)]
        counts[:, column] = [np.sum(side <= np.median(sides[0])) for side in sides]
    if len(present) < 2 or counts[1].sum() < FEWEST_FOR_A_MIX:
        return None
    if stats.chi2_contingency(counts, correction=False).pvalue >= WARNING_LEVEL:
        return None
    ratios = dict(zip(present, (counts[1] + 0.5) / (counts[0] + 0.5), strict=True))
    overall = counts[1].sum() / counts[0].sum()
    return np.array([ratios.get(label, overall) for label in calibration.true_classes])
