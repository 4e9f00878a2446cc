"""The step "decide": from scores to p-values and flags, at the rate that the user chose."""

from __future__ import annotations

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
from ood_lib.errors import InputError, check_share

DEFAULT_FDR = 0.1
REHEARSED_SHARE = 0.05  # of the batch: the size of the new kind for which a sensitivity is stated
SUSPECT_RATE = 0.5  # what would be flagged at this false discovery rate stands out


@dataclass(frozen=True)
class Promise:
    kind: str  # "fdr" or "fpr"
    rate: float

    @classmethod
    def of(cls, fdr: float | None, fpr: float | None) -> Promise:
        if fdr is not None and fpr is not None:
            raise InputError("fdr and fpr are two different promises. Give one of them.")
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
    set_apart: np.ndarray  # would be flagged if each copy in its group counted
    stands_out: np.ndarray  # flagged, or nearly so


def decide(
    new: Scored, calibration: Calibration, groups: np.ndarray, copies: np.ndarray, promise: Promise
) -> Decision:
    weights = group_weights(groups)
    p_values = p_values_in_batch(new.scores, calibration, new, weights)
    flagged = promise.flags(p_values, weights)
    singly = promise.flags(np.repeat(p_values, copies), np.ones(copies.sum()))
    set_apart = singly[np.cumsum(copies) - 1] & ~flagged & (copies > weights)
    is_suspect = benjamini_hochberg(p_values, SUSPECT_RATE, weights) & (p_values <= DEFAULT_FDR)
    return Decision(p_values, flagged, set_apart, flagged | is_suspect)


def p_values_in_batch(
    scores: np.ndarray, calibration: Calibration, batch: Scored, weights: np.ndarray
) -> np.ndarray:
    """Conformal p-values of these scores, in a batch whose images have these weights.

    A class that evidently fills more of the batch than of the calibration set adds its own tail,
    in proportion to its excess. Beyond the few scores of a thin class, that tail is Student's.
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
    p_values = overall.copy()
    for target in np.flatnonzero(excess > 3 * (1 + np.sqrt(expected))):
        own = hidden[targets == target]
        seen = conformal_p_values(own, scores) - 1 / (len(own) + 1)
        beyond = stats.t.sf(scores, len(own), own.mean(), max(own.std(), hidden.std(), 1e-12))
        p_values += excess[target] / weights.sum() * (np.maximum(seen, beyond) - overall)
    return np.maximum(p_values, overall.min(initial=1))


def decide_alone(scores: np.ndarray, groups: np.ndarray, promise: Promise) -> Decision:
    """With nothing known to be clean, the p-values come from a normal curve.

    It is fitted to the median and the 90th percentile, which a few odd images hardly move.
    """
    typical, high = np.quantile(scores, [0.5, 0.9])
    p_values = stats.norm.sf(scores, typical, (high - typical) / stats.norm.ppf(0.9) or 1)
    flagged = promise.flags(p_values, group_weights(groups))
    return Decision(p_values, flagged, np.zeros_like(flagged), flagged)


def sensitivity(
    rehearsals: list[np.ndarray],
    new: Scored,
    calibration: Calibration,
    groups: np.ndarray,
    promise: Promise,
) -> float | None:
    """The share of the rehearsed kinds that would have been flagged in a batch like this one."""
    weights, found = group_weights(groups), []
    share = max(REHEARSED_SHARE, 1 / max(weights.sum(), 1))
    for scores in rehearsals:
        p_values = np.ones(round(len(scores) / share))
        p_values[: len(scores)] = p_values_in_batch(scores, calibration, new, weights)
        found.append(promise.flags(p_values, np.ones(len(p_values)))[: len(scores)].mean())
    return float(np.mean(found)) if found else None
