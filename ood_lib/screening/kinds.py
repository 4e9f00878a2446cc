"""Sort flagged images into kinds: groups that look alike.

A group is halved as long as its halves lie farther apart than a known class's usually do, and half
as far as two known classes. Kinds go by the whole image, also when the look was at patches.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ood_lib.detectors.shared.geometry import unit_length, widest_spread
from ood_lib.screening.embedding import KnownImages, Sample

MOST_KINDS, FEWEST_IN_A_KIND, LEAST_SEPARATION = 10, 3, 0.6


class Clusters(NamedTuple):
    """Each array has an entry for each cluster."""

    centres: np.ndarray
    spreads: np.ndarray  # the mean squared distance from the centre
    sizes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, labels: np.ndarray) -> Clusters:
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        centres = np.zeros((len(sizes), points.shape[1]))
        np.add.at(centres, labels, points / sizes[labels, None])
        squares = np.bincount(labels, np.square(points - centres[labels]).sum(axis=1))
        return cls(centres, squares / np.maximum(sizes - 1, 1), sizes)

    def separations(self, other: Clusters) -> np.ndarray:
        """Squared distances between the centres, less what chance gives, in mean spreads."""
        by_chance = np.add.outer(self.spreads / self.sizes, other.spreads / other.sizes)
        spread = np.add.outer(self.spreads, other.spreads).clip(min=1e-9) / 2
        return (cdist(self.centres, other.centres, "sqeuclidean") - by_chance) / spread


def usual_separation(known: KnownImages) -> float:
    """Of two known classes; 0 if there is one."""
    known = known.one_of_each_group(1000)
    classes = Clusters.of(unit_length(known.tokens), known.targets)
    apart = classes.separations(classes)[np.triu_indices(len(classes.sizes), 1)]
    return float(np.median(apart).clip(0, 4)) if len(apart) else 0.0


def halves(points: np.ndarray) -> np.ndarray:
    """Two-means, started from a cut across the widest spread."""
    side = (points - points.mean(axis=0)) @ widest_spread(points) > 0
    for _ in range(5):
        if side.any() and not side.all():
            one, other = points[side].mean(axis=0), points[~side].mean(axis=0)
            side = (points - (one + other) / 2) @ (one - other) > 0
    return side


def find_kinds(flagged: Sample, known: KnownImages) -> list[np.ndarray]:
    """The rows of each kind. A group counts once, so that a burst does not pass for a kind."""
    if not len(flagged):
        return []
    points, known_points = unit_length(flagged.tokens), unit_length(known.tokens)
    order = np.argsort(known.fingerprints)
    largest = np.argsort(-np.bincount(known.targets), kind="stable")[:MOST_KINDS]
    classes = [known_points[order[known.targets[order] == target]] for target in largest]
    leaders = np.unique(flagged.groups, return_index=True)[1]
    least, waiting = max(LEAST_SEPARATION, usual_separation(known) / 2), [leaders[:1000]]
    kinds: list[np.ndarray] = []
    while waiting:
        rows = waiting.pop()
        side, gap = _split(points[rows])
        within_a_class = float(np.median([_split(images[: len(rows)])[1] for images in classes]))
        if gap > max(within_a_class, least) and len(kinds) + len(waiting) + 2 <= MOST_KINDS:
            waiting += [rows[side], rows[~side]]
        else:
            kinds.append(points[rows].mean(axis=0))
    labels = cdist(points, np.array(kinds), "sqeuclidean").argmin(axis=1)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _split(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The halves, and their separation."""
    side = halves(points) if len(points) else np.zeros(0, bool)
    if min(side.sum(), (~side).sum()) < FEWEST_IN_A_KIND:
        return side, 0.0
    both = Clusters.of(points, side)
    return side, float(both.separations(both)[0, 1])
