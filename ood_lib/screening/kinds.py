"""Group the flagged images into new kinds, and estimate how many there are.

Ward's clustering gives one candidate for each number of kinds, and modularity picks among them. A
kind with two distinct looks may come out as two. Kinds go by the whole image, also when the look
was at patches.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from ood_lib.geometry import nearest, unit_length

FORMAT_VERSION = 1
MOST_KINDS, MOST_CLUSTERED, FEWEST_IN_A_KIND = 10, 1000, 3
# Chosen on the development data. A split pays in modularity for itself and for each kind.
NEIGHBOUR_SHARE, FEWEST_NEIGHBOURS = 0.2, 4
SPLIT_COST, KIND_COST = 0.28, 0.04
# Clusters with less than this share of the known classes' separation are varieties of one kind.
VARIETY, MOST_YARDSTICK = 0.35, 4


class Kinds(NamedTuple):
    """``labels`` has an entry for each image, and the others one for each kind."""

    labels: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray  # the mean squared distance from the centre
    sizes: np.ndarray
    yardstick: float = 0.0  # the usual separation of two known classes

    @classmethod
    def of(cls, points: np.ndarray, labels: np.ndarray) -> Kinds:
        """The kinds are numbered from the largest."""
        _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        order = np.argsort(-sizes, kind="stable")
        labels, sizes = np.argsort(order)[labels], sizes[order]
        centres = np.zeros((len(sizes), points.shape[1]))
        np.add.at(centres, labels, points / sizes[labels, None])
        squares = np.bincount(labels, np.square(points - centres[labels]).sum(axis=1))
        return cls(labels, centres, squares / np.maximum(sizes - 1, 1), sizes)

    def separations(self, other: Kinds) -> np.ndarray:
        """Squared distances between the centres, less what chance gives, in mean spreads."""
        by_chance = np.add.outer(self.spreads / self.sizes, other.spreads / other.sizes)
        spread = np.add.outer(self.spreads, other.spreads).clip(min=1e-9) / 2
        return (cdist(self.centres, other.centres, "sqeuclidean") - by_chance) / spread

    def own_separations(self) -> np.ndarray:
        return self.separations(self)[np.triu_indices(len(self.sizes), 1)]

    def record(self, features: str) -> dict[str, Any]:
        """What a history needs to know a kind again."""
        numbers = {"centres": self.centres.round(5), "spreads": self.spreads, "sizes": self.sizes}
        about = {"format_version": FORMAT_VERSION, "features": features}
        return about | numbers | {"yardstick": self.yardstick}


def find_kinds(
    vectors: np.ndarray, groups: np.ndarray, known: np.ndarray, targets: np.ndarray
) -> Kinds:
    """One image of each group is clustered, so that a burst does not pass for a kind."""
    step = math.ceil(len(known) / MOST_CLUSTERED)
    apart = Kinds.of(unit_length(known[::step]), targets[::step]).own_separations()
    yardstick = float(np.median(apart).clip(0, MOST_YARDSTICK)) if len(apart) else 0.0
    points = unit_length(vectors)
    sample = points[np.unique(groups, return_index=True)[1]]
    sample = sample[:: max(1, math.ceil(len(sample) / MOST_CLUSTERED))]
    labels = np.zeros(len(points), np.int64)
    if len(sample) >= 2 * FEWEST_IN_A_KIND:
        labels = _nearest_kind(points, _clustered(sample, yardstick))
    return Kinds.of(points, labels)._replace(yardstick=yardstick)


def _clustered(points: np.ndarray, yardstick: float) -> Kinds:
    tree, most = linkage(points, "ward"), min(MOST_KINDS, len(points) // FEWEST_IN_A_KIND)
    cuts = (_settled(points, fcluster(tree, count + 1, "maxclust")) for count in range(most))
    candidates = [kinds for kinds in cuts if (kinds.own_separations() >= VARIETY * yardstick).all()]
    neighbours = max(FEWEST_NEIGHBOURS, int(NEIGHBOUR_SHARE * len(points)))
    links = nearest(points, points, neighbours + 1)[1][:, 1:]
    best = max(candidates, key=lambda kinds: _merit(kinds, links))
    # Modularity overlooks a small kind. It counts if it is as distinct as known classes are.
    for kinds in candidates:
        is_more = len(kinds.sizes) > len(best.sizes) and kinds.sizes.min() >= FEWEST_IN_A_KIND
        if is_more and kinds.own_separations().min() > max(1, yardstick):
            best = kinds
    return best


def _nearest_kind(points: np.ndarray, kinds: Kinds) -> np.ndarray:
    return (points @ unit_length(kinds.centres).T).argmax(axis=1)


def _settled(points: np.ndarray, labels: np.ndarray) -> Kinds:
    """A few steps of k-means."""
    for _ in range(3):
        labels = _nearest_kind(points, Kinds.of(points, labels))
    return Kinds.of(points, labels)


def _merit(kinds: Kinds, neighbours: np.ndarray) -> float:
    """Newman's modularity of the neighbour graph: the links within kinds, beyond chance."""
    count, ends = len(kinds.sizes), kinds.labels[neighbours]
    shares = (kinds.sizes / len(ends) + np.bincount(ends.ravel(), minlength=count) / ends.size) / 2
    modularity = np.mean(ends == kinds.labels[:, None]) - np.square(shares).sum()
    return float(modularity - KIND_COST * count - SPLIT_COST * (count > 1))
