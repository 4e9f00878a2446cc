"""Apply the chosen error rate to a batch's scores, and say what could undermine it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ood_lib import calibration
from ood_lib.calibration import Calibration, Scored
from ood_lib.errors import InputError, check_share

DEFAULT_FDR = 0.1
RARE_SHARE = 0.01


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
        return cls(kind, float(rate))

    def __str__(self) -> str:
        percent = f"{100 * self.rate:.3g}%"
        if self.kind == "fdr":
            return f"on average, at most {percent} of such flags are false"
        return f"on average, at most {percent} of known images get such a flag"


@dataclass(frozen=True)
class Decision:
    p_values: np.ndarray
    flagged: np.ndarray
    unknown_share: float
    warnings: list[str]


def decide(
    known: Calibration, batch: Scored, promise: Promise, calibration_share: float
) -> Decision:
    """``calibration_share`` of the known images went into ``known``."""
    if not len(batch.scores):  # every new image repeats a training image
        return Decision(np.empty(0), np.empty(0, bool), 0.0, [])
    warnings = []
    weights = calibration.class_mix_weights(known, batch)
    p_values = calibration.conformal_p_values(known.scores, batch.scores, weights)
    if promise.kind == "fdr":
        flagged = calibration.benjamini_hochberg(p_values, promise.rate)
    else:
        flagged = p_values <= promise.rate
    if calibration.looks_shifted(p_values, len(known.scores)):
        warnings.append(
            "The whole batch looks shifted: hardly any new image resembles the known ones. Either "
            "nearly all are of new kinds, or the camera, lighting or processing differs. In the "
            "second case the flags mark that change, and the stated rate does not hold."
        )
    if weights is not None:
        warnings.append(
            "The batch has another mix of the known classes than the training images. The "
            "calibration images were reweighted to match it, so the stated rate is approximate."
        )
    if not flagged.any():
        warnings += _too_few(len(known.scores), len(p_values), promise, calibration_share)
    # Storey's estimate is noisy, and should not contradict the flags that are expected to be true.
    false_share = promise.rate * (flagged.mean() if promise.kind == "fdr" else 1)
    share = max(calibration.unknown_share(p_values), float(flagged.mean() - false_share))
    return Decision(p_values, flagged, share, warnings)


def _too_few(have: int, batch: int, promise: Promise, calibration_share: float) -> list[str]:
    rare = batch if promise.kind == "fpr" else max(1, round(RARE_SHARE * batch))
    needed = calibration.calibration_needed(rare, batch, promise.rate)
    if have >= needed:
        return []
    fewest = calibration.fewest_flags(have, batch, promise.rate)
    if fewest > batch:
        smallest = calibration.calibration_needed(batch, batch, promise.rate)
        limit = f"nothing can be flagged at this rate; that takes at least {smallest:,}"
    else:
        limit = f"nothing can be flagged at this rate unless at least {fewest:,} images stand out"
    goal = "That is" if rare == batch else f"Finding {rare:,} among {batch:,} takes {needed:,}, so"
    return [
        f"Too few calibration images: with {have:,}, {limit}. {goal} about "
        f"{math.ceil(needed / calibration_share):,} known images in all. The ranking still holds."
    ]
