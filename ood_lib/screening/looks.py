"""Known classes in a new look, as from another camera: find them, and see through the look.

A new look moves its images one way and keeps the known classes apart. A new kind does not: a
classifier of the known classes says much the same of all its images.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ood_lib.detectors.kernel_ridge import KernelRidge
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.kinds import halves

FEWEST_IN_A_LOOK = 8
LOOK_SPREAD, LOOK_SURENESS = 0.1, 0.4  # the least of each that a look keeps


class Outputs(NamedTuple):
    """Of a linear classifier: for some known images, each left out of its fit, and the new ones."""

    known: np.ndarray
    classes: np.ndarray  # the class of each column
    new: np.ndarray

    def sureness(self, values: np.ndarray) -> np.ndarray:
        """The margin between the two best classes, as a share of the known images' usual one."""
        own, known = (np.ptp(np.sort(each)[:, -2:], axis=1) for each in (values, self.known))
        return own / max(np.median(known), 1e-9)

    def without(self, looks: np.ndarray) -> Outputs:
        """With the mean of each look taken off its images' outputs."""
        means = class_means(self.new, looks + 1)
        means[0] = 0
        return self._replace(new=self.new - means[looks + 1])

    def spread(self, members: np.ndarray) -> float:
        """How far these images' classes lie apart, as a share of the known images' variance.

        Two new kinds lie far apart too. So the variance between two halves of the images is left
        out, unless the known classes are themselves little more than two.
        """

        def between_classes(values: np.ndarray, is_halved: bool) -> float:
            parts = halves(values) if is_halved else np.zeros(len(values))
            classes = (values - values.mean(axis=0)).argmax(axis=1)
            return _variance_within(values, parts) - _variance_within(values, classes)

        is_halved = between_classes(self.known, True) > between_classes(self.known, False) / 4
        usual = max(between_classes(self.known, is_halved), 1e-9)
        return between_classes(self.new[members], is_halved) / usual


def _variance_within(values: np.ndarray, labels: np.ndarray) -> float:
    labels = labels.astype(np.int64)
    return float(np.var(values - class_means(values, labels)[labels], axis=0).sum())


class Looks(NamedTuple):
    numbers: np.ndarray  # of each new image's look, or -1
    shifts: np.ndarray  # how far each look moves a vector
    is_familiar: np.ndarray  # a review has confirmed images in that look

    def taken_off(self, new: Sample) -> Sample:
        shifts = np.r_[self.shifts, np.zeros_like(new.vectors[:1])]
        return replace(new, vectors=new.vectors - shifts[self.numbers])


def class_means(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    sums = torch.zeros(targets.max() + 1, vectors.shape[1])
    sums.index_add_(0, torch.from_numpy(targets), torch.from_numpy(vectors).float())
    return sums.numpy() / np.bincount(targets).clip(min=1)[:, None].astype(np.float32)


def classify(known: KnownImages, new: Sample) -> Outputs:
    """A ridge regression of the classes on the class tokens, which a look moves least."""
    known = known.one_of_each_group(2000)
    centre = known.tokens.mean(axis=0, dtype=np.float64)
    spread = np.linalg.norm(known.tokens - centre) / len(known) ** 0.5 or 1.0
    points = torch.from_numpy((known.tokens - centre) / spread).float()
    classes, targets = np.unique(known.targets, return_inverse=True)
    one_hot = (
        torch.eye(len(classes))[targets] - torch.tensor(np.bincount(targets) / len(known)).float()
    )
    regression = KernelRidge(points @ points.T, 0.5, np.arange(len(known)))
    weights = (points.T @ regression.solve(one_hot)).numpy() / spread
    outputs = (new.tokens - centre.astype(np.float32)) @ weights
    return Outputs(regression.left_out_mean(one_hot).numpy(), classes, outputs)


def find_looks(known: KnownImages, new: Sample, outputs: Outputs, is_odd: np.ndarray) -> Looks:
    """Each look grows from some of the odd images to all that are moved the same way."""
    numbers, shifts = np.full(len(new), -1), new.vectors[:0]
    if len(outputs.classes) < 2 or is_odd.sum() < FEWEST_IN_A_LOOK:
        return Looks(numbers, shifts, np.zeros(0, bool))
    # An image's move is its way from the mean of its class.
    means = class_means(known.vectors, known.targets)
    moves = new.vectors - means[outputs.classes[outputs.new.argmax(axis=1)]]
    known_moves = known.vectors - means[known.targets]
    usual, confirmed = known_moves[~known.is_confirmed], known_moves[known.is_confirmed]
    while len(seeds := np.flatnonzero(is_odd & (numbers < 0))[:1000]) >= FEWEST_IN_A_LOOK:
        side = halves(moves[seeds])
        starts = seeds, seeds[side], seeds[~side]
        grown = [_moved_alike(moves, rows, usual, numbers < 0) for rows in starts]
        mostly_odd = [rows for rows in grown if 3 * is_odd[rows].sum() > 2 * len(rows)]
        candidates = [rows for rows in mostly_odd if _is_a_look(rows, new, outputs)]
        if not candidates:
            break
        members = max(candidates, key=outputs.spread)
        numbers[members] = len(shifts)
        shifts = np.r_[shifts, moves[members].mean(axis=0, keepdims=True)]
    has_gone_halfway = confirmed @ shifts.T > np.square(shifts).sum(axis=1) / 2
    return Looks(numbers, shifts, has_gone_halfway.sum(axis=0) > 2)


def _is_a_look(members: np.ndarray, new: Sample, outputs: Outputs) -> bool:
    if len(np.unique(new.groups[members])) < FEWEST_IN_A_LOOK:
        return False
    without_shift = outputs.new[members] - outputs.new[members].mean(axis=0)
    is_sure = bool(np.median(outputs.sureness(without_shift)) >= LOOK_SURENESS)
    # Any few images seem to spread, the more so the more classes they fall into.
    classes = len(np.unique(without_shift.argmax(axis=1)))
    by_chance = max(7.5, classes - 2) / len(members)
    return is_sure and min(outputs.spread(members), 1) >= LOOK_SPREAD + by_chance


def _moved_alike(
    moves: np.ndarray, members: np.ndarray, known_moves: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """The images that have gone half the members' common way, and farther than known images go."""
    for _ in range(4):
        if len(members) < 2:
            break
        total = moves[members].sum(axis=0)
        along = moves @ total
        # A member's own move is left out, or any few images would seem to share one.
        along[members] -= np.square(moves[members]).sum(axis=1)
        limit = max(np.median(along[members]) / 2, np.quantile(known_moves @ total, 0.99))
        members = np.flatnonzero((along > limit) & is_free)
    return members
