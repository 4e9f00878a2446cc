"""The step "decide": from scores to p-values and flags, at the rate that the user chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from ood_lib.calibration import (
    Calibration,
    Scored,
    benjamini_hochberg,
    conformal_p_values,
    group_weights,
)
from ood_lib.screening.scorer import Scores
from ood_lib.support.errors import InputError, check_share

DEFAULT_FDR = 0.1
REHEARSED_SHARE = 0.05  # of the batch: the size of the new kind for which a sensitivity is stated
SUSPECT_RATE = 0.5  # what would be flagged at this false discovery rate stands out


@dataclass(frozen=True)
class TargetRate:
    kind: str  # "fdr" or "fpr"
    rate: float

    @classmethod
    def of(cls, fdr: float | None, fpr: float | None) -> TargetRate:
        if fdr is not None and fpr is not None:
            raise InputError("fdr and fpr are two different rates. Give one of them.")
        kind, rate = "fdr", DEFAULT_FDR if fdr is None else fdr
        if fpr is not None:
            kind, rate = "fpr", fpr
        check_share(kind, rate)
        return cls(kind, float(rate))

    def __str__(self) -> str:
        percent = f"{100 * self.rate:.3g}%"
        if self.kind == "fdr":
            return f"on average, at most {percent} of such flags are false"
        return f"on average, at most {percent} of known images get such a flag"

    def flags(self, p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        flagged = p_values <= self.rate * (1 + 1e-9)
        if self.kind == "fdr":
            flagged &= benjamini_hochberg(p_values, self.rate, weights)
        return flagged


class Decision(NamedTuple):
    """Each array has an entry for each tested image."""

    p_values: np.ndarray
    flagged: np.ndarray
    stands_out: np.ndarray  # flagged, or nearly so
    set_apart: np.ndarray  # would be flagged if each copy in its group counted
    possible_series: np.ndarray  # would be flagged if the batch came from the known images' series

    @classmethod
    def plain(cls, p_values: np.ndarray, flagged: np.ndarray) -> Decision:
        return cls(p_values, flagged, flagged, *np.zeros((2, len(flagged)), bool))


def decide(
    scores: Scores,
    groups: np.ndarray,
    copies: np.ndarray,
    target: TargetRate,
    stands_alone: np.ndarray | bool = True,
) -> Decision:
    """``copies`` counts equal files. A group has one p-value, unless it ``stands_alone``."""
    weights = group_weights(groups)
    if scores.calibration is None:
        p_values = p_values_on_a_curve(scores.new.scores)
        return Decision.plain(p_values, target.flags(p_values, weights))
    p_values = p_values_in_batch(scores.new.scores, scores.calibration, scores.new, weights)
    p_values = np.minimum(p_values, scores.far_p_values)
    by_file = target.flags(np.repeat(p_values, copies), np.ones(copies.sum()))
    # Saving a picture again can make it look odd, so its most ordinary copy speaks for all.
    of_group = np.zeros(groups.max(initial=0) + 1)
    np.maximum.at(of_group, groups, p_values)
    p_values = np.where(stands_alone, p_values, of_group[groups])
    flagged = at_random = target.flags(p_values, weights)
    is_suspect = benjamini_hochberg(p_values, SUSPECT_RATE, weights) & (p_values <= DEFAULT_FDR)
    set_apart = by_file[np.cumsum(copies) - 1] & ~flagged & (copies > weights)
    if scores.in_random_folds:
        at_random = decide(scores.in_random_folds, groups, copies, target, stands_alone).flagged
    return Decision(p_values, flagged, flagged | is_suspect, set_apart, at_random & ~flagged)


def decide_singly(scores: Scores, target: TargetRate) -> Decision:
    """No answer depends on the other images."""
    assert scores.calibration is not None
    hidden, _, weights = scores.calibration
    p_values = conformal_p_values(hidden, scores.new.scores, weights)
    return Decision.plain(p_values, target.flags(p_values, np.ones(len(p_values))))


def p_values_in_batch(
    scores: np.ndarray, calibration: Calibration, batch: Scored, weights: np.ndarray
) -> np.ndarray:
    """Conformal p-values of these scores, in a batch whose images have these weights.

    If the batch evidently has another mix of classes than the calibration set, each class adds its
    own tail, in proportion to its excess. Beyond a thin class's few scores, that tail is Student's.
    """
    hidden, targets, hidden_weights = calibration
    overall = conformal_p_values(hidden, scores, hidden_weights)
    highest = np.full(max(targets.max(), batch.classes.max(initial=0)) + 1, -np.inf)
    np.maximum.at(highest, targets, hidden)
    # An image above all hidden ones of its class may be of a new kind, and is not counted.
    counted = weights * (batch.scores <= highest[batch.classes])
    shares = np.bincount(targets, hidden_weights, len(highest)) / hidden_weights.sum()
    expected = shares * weights.sum()
    excess = np.bincount(batch.classes, counted, len(highest)) - expected
    chi_square = np.sum(np.square(excess) / (expected + 0.5))
    if chi_square < stats.chi2.isf(1e-3, len(expected)):
        return overall
    p_values = overall.copy()
    for each in np.flatnonzero(excess > 0):
        own = hidden[targets == each]
        seen = conformal_p_values(own, scores) - 1 / (len(own) + 1)
        beyond = stats.t.sf(scores, len(own), own.mean(), max(own.std(), hidden.std(), 1e-12))
        p_values += excess[each] / weights.sum() * (np.maximum(seen, beyond) - overall)
    return np.maximum(p_values, 1 / (1 + hidden_weights.sum()))


def p_values_on_a_curve(scores: np.ndarray) -> np.ndarray:
    """With nothing known to be clean, the p-values come from a normal curve.

    It is fitted to the median and the 90th percentile, which a few odd images hardly move.
    """
    typical, high = np.quantile(scores, [0.5, 0.9])
    return stats.norm.sf(scores, typical, (high - typical) / stats.norm.ppf(0.9) or 1)


def sensitivity(
    rehearsals: Sequence[np.ndarray], scores: Scores, groups: np.ndarray, target: TargetRate
) -> float | None:
    """The share of the rehearsed kinds that would have been flagged in a batch like this one."""
    if scores.calibration is None or not rehearsals:
        return None
    weights, found = group_weights(groups), []
    share = max(REHEARSED_SHARE, 1 / max(weights.sum(), 1))
    of_all = p_values_in_batch(np.concatenate(rehearsals), scores.calibration, scores.new, weights)
    for own in np.split(of_all, np.cumsum([len(each) for each in rehearsals])[:-1]):
        p_values = np.r_[own, np.ones(round(len(own) / share) - len(own))]
        found.append(target.flags(p_values, np.ones(len(p_values)))[: len(own)].mean())
    return float(np.mean(found))
