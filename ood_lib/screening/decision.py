"""Apply the chosen error rate to a batch's scores, and say what could undermine it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
from scipy import stats

from ood_lib import calibration
from ood_lib.calibration import Calibration, Scored
from ood_lib.errors import InputError, check_share

DEFAULT_FDR, SMALLEST_RATE = 0.1, 1e-9
# Without a flag, a batch is clear only if this share of it could have been flagged,
FLAGGABLE_SHARE = 0.1
# its top ranks hold no more new images than chance gives at this level,
CROWDING_LEVEL = 0.02
# and no image lies this many times as far from the typical known image as the oddest known one.
FAR_BEYOND = 1.5
REACH = 2.5  # of a class, in multiples of its own oddest image's distance from the typical one


@dataclass(frozen=True)
class Promise:
    kind: str  # "fdr" or "fpr"
    rate: float

    @classmethod
    def of(cls, fdr: float | None, fpr: float | None) -> Promise:
        if fdr is not None and fpr is not None:
            raise InputError("fdr and fpr are two different promises. Give one of them.")
        kind, rate = (
            ("fpr", fpr) if fpr is not None else ("fdr", DEFAULT_FDR if fdr is None else fdr)
        )
        check_share(kind, rate)
        if rate < SMALLEST_RATE:
            raise InputError(
                f"{kind}={rate} would take over a billion known images. Give a rate such as 0.01."
            )
        return cls(kind, float(rate))

    def __str__(self) -> str:
        percent = f"{100 * self.rate:.3g}%"
        if self.kind == "fdr":
            return f"on average, at most {percent} of such flags are false"
        return f"on average, at most {percent} of known images get such a flag"

    def flags(self, p_values: np.ndarray, weights: np.ndarray, adaptive: bool) -> np.ndarray:
        """The batch's unknown images leave a part of the rate unused. ``adaptive`` spends half of
        it, and keeps the rest as a margin for what is not proven."""
        flagged = p_values <= self.rate * (1 + 1e-9)
        if self.kind == "fdr":
            known = (1 + calibration.known_share(p_values, weights)) / 2 if adaptive else 1
            flagged &= calibration.benjamini_hochberg(p_values, self.rate / known, weights)
        return flagged


@dataclass(frozen=True)
class Decision:
    """The arrays cover the tested images."""

    p_values: np.ndarray
    flagged: np.ndarray
    set_apart: np.ndarray  # they stand out, but resemble a class that is too thin to judge by
    unknown_share: float = 0.0
    warnings: list[str] = field(default_factory=list)
    doubt: str = ""  # why a batch without flags is not clear


def decide(
    known: Calibration,
    batch: Scored,
    groups: np.ndarray,
    promise: Promise,
    known_count: int,
    adaptive: bool = False,
    barred: np.ndarray | bool = False,
) -> Decision:
    """``known`` was drawn from ``known_count`` images. ``barred`` images get no flag."""
    if not len(batch.scores):
        doubt = "no image was tested, because all are copies of training images"
        return Decision(np.empty(0), np.empty(0, bool), np.empty(0, bool), doubt=doubt)
    weights = calibration.group_weights(groups)
    mix = calibration.class_mix(known, batch, weights)
    # By the true class, because a class's highest scores are those of its misclassified images.
    reweighted = known.weights * mix.ratios[known.true_classes]
    # A new image's class is only predicted, so it weighs no less than a usual one of the batch.
    usual = np.median(mix.ratios[batch.classes])
    resembles = _within_reach(known, batch, len(mix.ratios))
    own = np.maximum(mix.ratios[batch.classes] * resembles, usual)
    p_values = calibration.conformal_p_values(known.scores, batch.scores, reweighted, own)
    flagged = promise.flags(np.where(barred, 1, p_values), weights, adaptive)

    unweighted = calibration.conformal_p_values(known.scores, batch.scores, known.weights)
    is_doubtful = mix.is_thin[batch.classes] | barred
    set_apart = promise.flags(unweighted, weights, adaptive) & is_doubtful & ~flagged

    warnings = []
    if calibration.looks_shifted(p_values, round(known.weights.sum())):
        warnings.append(
            "The whole batch looks shifted: hardly any new image resembles the known ones. Either "
            "nearly all are of new kinds, or the camera, lighting or processing differs. In the "
            "second case the flags mark that change, and the stated rate does not hold."
        )
    if mix.is_evident:
        warnings.append(
            "The batch has another mix of the known classes than the training images. The "
            "known images were reweighted to match it, so the stated rate is approximate."
        )
    doubt = ""
    if not flagged.any():
        worth = reweighted.sum() / usual
        doubt = _doubt(known, batch.scores, p_values, weights, promise, worth, known_count)
    # Storey's estimate is noisy, and should not contradict the flags that are expected to be true.
    false_share = promise.rate * (flagged.mean() if promise.kind == "fdr" else 1)
    share = max(calibration.unknown_share(p_values), float(flagged.mean() - false_share))
    return Decision(p_values, flagged, set_apart, share, warnings, doubt)


def _within_reach(known: Calibration, batch: Scored, classes: int) -> np.ndarray:
    """Every image is given some class. Could it be of that class, by its score?"""
    typical, high = np.quantile(known.scores, [0.5, 0.95])
    highest = np.full(classes, high)
    np.maximum.at(highest, known.true_classes, known.scores)
    return batch.scores - typical <= REACH * (highest[batch.classes] - typical)


def _doubt(
    known: Calibration,
    scores: np.ndarray,
    p_values: np.ndarray,
    weights: np.ndarray,
    promise: Promise,
    worth: float,
    known_count: int,
) -> str:
    """``worth`` is what the calibration images count for, after groups and the class mix."""
    size = weights.sum()
    suspects = _suspects(known, scores, p_values, worth)
    # The fpr rule treats each image as a batch of one.
    among = size if promise.kind == "fdr" else 1.0
    goal = max(1.0, weights[suspects].sum() if suspects.any() else FLAGGABLE_SHARE * among)
    needed = calibration.calibration_needed(min(goal, among), among, promise.rate)
    if suspects.any():
        count = int(suspects.sum())
        subject = "one image stands" if count == 1 else f"{count:,} images stand"
        reason = f"{subject} out, but not clearly enough for a flag at this rate"
        needed = max(needed, round(2 * worth)) if needed <= worth else needed
    elif needed > worth + 1e-6:
        fewest = calibration.fewest_flags(worth, among, promise.rate)
        unless = f" unless at least {fewest:,} images stand out" if fewest <= among else ""
        reason = f"there are too few known images to flag anything at this rate{unless}"
    else:
        return ""
    if worth < 0.8 * len(known.scores):
        reason += f" (for this batch, the known images count as only {worth:,.0f} separate ones)"
    more = math.ceil(known_count * (needed / worth - 1) - 1e-6)
    return f"{reason}. About {more:,} more known images would decide"


def _suspects(
    known: Calibration, scores: np.ndarray, p_values: np.ndarray, worth: float
) -> np.ndarray:
    typical = np.median(known.scores)
    far = scores - typical > FAR_BEYOND * (known.scores.max() - typical)
    ordered = np.sort(p_values)
    ranks = np.arange(1, len(ordered) + 1)
    # In a clean batch, this is the chance that so many new images come before so few known ones.
    passed = np.rint(ordered * (worth + 1) - 1).clip(min=0)
    chance = stats.binom.sf(ranks - 1, ranks + passed, len(ordered) / (len(ordered) + worth))
    chance[ordered > 0.25] = 1
    if chance.min() >= CROWDING_LEVEL:
        return far
    return far | (p_values <= ordered[chance.argmin()])


def decide_alone(scores: np.ndarray, groups: np.ndarray, promise: Promise) -> Decision:
    """With nothing known to be clean, the p-values come from a normal curve.

    It is fitted to the median and the 90th percentile, which a few odd images hardly move.
    """
    typical, high = np.quantile(scores, [0.5, 0.9])
    p_values = stats.norm.sf(scores, typical, (high - typical) / stats.norm.ppf(0.9) or 1)
    flagged = promise.flags(p_values, calibration.group_weights(groups), adaptive=False)
    doubt = (
        "no image lies far from the rest, but odd images can hide each other, so read the ranking. "
        "About 200 checked images as the known ones would decide"
    )
    return Decision(p_values, flagged, np.zeros_like(flagged), float(flagged.mean()), doubt=doubt)
