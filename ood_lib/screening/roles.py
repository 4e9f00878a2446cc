"""Which known images teach the detector, and which show how high a known image can score."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ood_lib.calibration import Calibration, Scored, group_weights
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.screening.sample import Sample
from ood_lib.screening.scorer import Scorer

CALIBRATION_SHARE, RESERVE_SHARE = 0.4, 0.1
SMALL_BATCH_CALIBRATION = 500
MOST_RESERVED = 2000


class Known(NamedTuple):
    """The distinct known images."""

    sample: Sample
    targets: np.ndarray
    is_confirmed: np.ndarray  # picked for a high score, and so no fair sample

    @property
    def may_calibrate(self) -> np.ndarray:
        """Confirmed images do so only for a class that has nothing else to show."""
        return ~(self.is_confirmed & np.isin(self.targets, self.targets[~self.is_confirmed]))

    def take(self, rows: np.ndarray) -> Known:
        return Known(self.sample[rows], self.targets[rows], self.is_confirmed[rows])

    def dealt(self, sizes: list[int], seed: int) -> list[np.ndarray]:
        """As ``deal``, with the confirmed images added to the first hand."""
        fair = np.flatnonzero(~self.is_confirmed)
        first, *others = (fair[hand] for hand in deal(self.sample.groups[fair], sizes, seed))
        return [np.r_[first, np.flatnonzero(self.is_confirmed)], *others]


class Trial(NamedTuple):
    """A batch's scores, and those of known images that were treated like it."""

    batch: Scored
    calibration: Calibration
    for_later: Calibration  # for images that the detector meets after this batch
    roles: str  # in words


def enough_calibration(batch: int, rate: float) -> int:
    """With batch / rate calibration images even a lone image can be flagged; more add little."""
    return max(SMALL_BATCH_CALIBRATION, math.ceil(batch / rate))


def deal(groups: np.ndarray, sizes: list[int], seed: int) -> list[np.ndarray]:
    """Whole groups at random, for about these numbers of images; and then the rest.

    The classes play no part, so each hand is as random a sample as the batch.
    """
    names, member_of, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(names))
    ends: np.ndarray = np.searchsorted(np.cumsum(counts[order]), np.cumsum(sizes), side="right")
    if sum(sizes) < len(groups):  # one huge group must not leave a hand empty
        least = np.cumsum(np.array(sizes) > 0)
        spare = np.maximum.accumulate((ends - least).clip(0, max(len(names) - least[-1] - 1, 0)))
        ends = least + spare
    return [np.flatnonzero(np.isin(member_of, hand)) for hand in np.split(order, ends)]


def as_calibration(scored: Scored, known: Known, rows: np.ndarray) -> Calibration:
    """``scored`` covers the ``rows``."""
    fair = known.may_calibrate[rows]
    weights = group_weights(known.sample.groups[rows[fair]])
    return Calibration(
        scored.scores[fair], scored.classes[fair], known.targets[rows[fair]], weights
    )


def by_split(scorer: Scorer, known: Known, batch: Sample, wanted: int, seed: int) -> Trial:
    """One training. If it sees the batch, the calibration images are hidden in the batch."""
    sample, targets = known.sample, known.targets
    count, sees_batch = int(np.sum(~known.is_confirmed)), scorer.detector.needs_batch
    reserved = min(math.ceil(RESERVE_SHARE * count), MOST_RESERVED) if sees_batch else 0
    held = min(int(CALIBRATION_SHARE * count), wanted)
    training, reserve, calibration = known.dealt([count - reserved - held, reserved], seed)
    pool = sample[calibration] + batch
    # Shuffled, so that nothing that shapes the score can tell calibration images from new ones.
    pool = pool[np.random.default_rng(seed).permutation(len(pool))]
    scorer.fit(sample[training], targets[training], pool)

    def scored(images: Sample) -> Scored:
        return scorer.score(images, sample.vectors[training], targets[training])

    now = later = as_calibration(scored(sample[calibration]), known, calibration)
    roles = f"{len(training):,} teach the detector, and {len(calibration):,} others calibrate it"
    if sees_batch:
        later = as_calibration(scored(sample[reserve]), known, reserve)
        roles += f"; {len(reserve):,} more calibrate it for later images"
    return Trial(scored(batch), now, later, roles)


def by_folds(detector: KernelRETO, known: Known, batch: Sample) -> Trial:
    """Every image teaches, and thousands calibrate."""
    sample, count = known.sample, len(known.targets)
    found = detector._fit_in_folds(
        sample.vectors, known.targets, sample.groups, batch.vectors, batch.groups
    )
    rows = np.flatnonzero(found.calibrates[:count])
    now, later = (
        as_calibration(Scored(scores[rows], found.classes[rows]), known, rows)
        for scores in (found.scores, found.as_later_images)
    )
    some = f" {len(rows):,} of them" * (len(rows) < count)
    roles = f"{count:,} teach the detector and{some}, each left out in turn, calibrate it"
    return Trial(Scored(found.scores[count:], found.classes[count:]), now, later, roles)
