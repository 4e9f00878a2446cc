"""Which known images are hidden together, so that they are as new to the detector as the batch is.

A later batch is another coil of steel, another patient or another photographer. A known image
that is hidden alone still has its neighbours of the same hour in training, and scores too
low. So a fold is a run of neighbouring files of each class, or a cluster of similar images where
names say nothing. It is random only if the batch looks like a random draw from the same files.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ood_lib.detectors.shared.geometry import Cells, nearest
from ood_lib.detectors.shared.kernel_novelty import MOST_EXACT
from ood_lib.screening.embedding import KnownImages, Sample

RUNS, RANDOM_FOLDS = 5, 10
STRETCH = 25  # neighbours that calibrate together or not at all, where there are too many images


class Folds(NamedTuple):
    kind: str  # "runs", "clusters" or "random"
    numbers: np.ndarray  # of each known image's fold; -1 if it is never hidden
    order: np.ndarray  # all rows, with the hidden ones first
    hidden: np.ndarray  # the rows of the calibration set

    @property
    def are_series(self) -> bool:
        return self.kind != "random"

    @property
    def places(self) -> list[np.ndarray]:
        """Of each fold's images among the hidden ones."""
        numbers = self.numbers[self.hidden]
        return [np.flatnonzero(numbers == fold) for fold in np.unique(numbers)]

    @property
    def rows(self) -> list[np.ndarray]:
        return [self.hidden[places] for places in self.places]

    def labels(self, known: KnownImages) -> np.ndarray:
        """A hidden image may meet no known image of its label."""
        return self.numbers if self.are_series else known.groups


def choose_folds(known: KnownImages, new: Sample | None, seed: int) -> Folds:
    """Without ``new``, they suit any later batch."""
    keys = [_natural(name) for name in known.images.names]
    by_name = np.argsort(sorted(range(len(known)), key=keys.__getitem__))
    is_later = new is not None and _keeps_to_itself(new, known)
    if _neighbours_are_alike(known, by_name):
        if new is None or is_later or not _is_named_among(new, known):
            return _dealt("runs", known, by_name, seed)
    elif is_later:
        return _dealt("clusters", known, _clusters(known), seed)
    return random_folds(known, seed)


def random_folds(known: KnownImages, seed: int) -> Folds:
    return _dealt("random", known, np.random.default_rng(seed).permutation(len(known)), seed)


def _natural(name: str) -> list[str | int]:
    """A key by which 9.jpg comes before 10.jpg."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d{1,30})", name))]


def _leaders(known: KnownImages, places: np.ndarray) -> np.ndarray:
    """The first image of each group, class by class in the order of ``places``."""
    order = np.lexsort((places, known.targets))
    return order[np.sort(np.unique(known.groups[order], return_index=True)[1])]


def _dealt(kind: str, known: KnownImages, places: np.ndarray, seed: int) -> Folds:
    """Cuts each class into pieces in the order of ``places``. Groups stay whole."""
    count, stretch = (RANDOM_FOLDS, 1) if kind == "random" else (RUNS, STRETCH)
    # Confirmed images were picked for their high scores. They are no fair sample of their class,
    # and are hidden only if it has no others.
    may_hide = ~known.is_confirmed | ~np.isin(known.targets, known.targets[~known.is_confirmed])
    leaders = _leaders(known, places)
    leaders = leaders[may_hide[leaders]]
    _, starts, classes, sizes = np.unique(
        known.targets[leaders], return_index=True, return_inverse=True, return_counts=True
    )
    ranks = np.arange(len(leaders))
    numbers, lots = np.full((2, known.groups.max() + 1), -1)
    numbers[known.groups[leaders]] = (
        (ranks - starts[classes]) * count // sizes[classes] + classes
    ) % count
    lots[known.groups[leaders]] = np.random.default_rng(seed).permutation(ranks)[ranks // stretch]
    numbers, lots = numbers[known.groups], lots[known.groups]

    is_follower = ~np.isin(np.arange(len(known)), leaders)
    hidden = np.lexsort((lots, is_follower, numbers < 0))[: min(np.sum(numbers >= 0), MOST_EXACT)]
    others = np.random.default_rng(seed).permutation(np.setdiff1d(np.arange(len(known)), hidden))
    return Folds(kind, numbers, np.r_[hidden, others], hidden)


def _neighbours_are_alike(known: KnownImages, by_name: np.ndarray) -> bool:
    """Does an image's most similar classmate lie nearer to it by name than chance would have it?

    Most photos have no series, so the test listens to the nearest pairs, by 1 / their gap.
    """
    leaders, random = _leaders(known, by_name), np.random.default_rng(0)
    classes = np.split(leaders, np.flatnonzero(np.diff(known.targets[leaders])) + 1)
    closeness = np.zeros(101)  # in the order of the names, and then in random ones
    for rows in [rows for rows in classes if len(rows) > 3][:100]:
        tokens = known.tokens[rows[-max(2000 // len(classes), 30) :]]
        places = np.tile(np.arange(len(tokens)), (len(closeness), 1))
        places[1:] = random.permuted(places[1:], axis=1)
        gaps = abs(places - places[:, nearest(tokens, tokens, 2)[1][:, 1]])
        closeness += (1 / gaps.clip(min=1)).sum(axis=1)
    return bool(closeness[0] > closeness[1:].mean() + 3 * closeness[1:].std())


def _is_named_among(new: Sample, known: KnownImages) -> bool:
    """Do the new files' names lie scattered between the known ones? A later batch fills few gaps,
    and one whose numbers start again repeats the known names."""
    new = new.one_of_each_group(300)
    classes, gaps = known.targets[nearest(new.tokens, known.tokens, 1)[1][:, 0]], set()
    for target in np.unique(classes):
        keys = sorted(map(_file_key, np.array(known.images.names)[known.targets == target]))
        for key in map(_file_key, np.array(new.images.names)[classes == target]):
            gap = bisect_left(keys, key)
            if 0 < gap < len(keys) and keys[gap] != key:
                gaps.add((target, gap))
    return len(gaps) > min(len(new), len(known)) / 3


def _file_key(name: str) -> list[str | int]:
    return _natural(re.split(r"[/\\]", name)[-1])


def _keeps_to_itself(new: Sample, known: KnownImages) -> bool:
    """Is a new image's nearest neighbour a new one more often than a known image's is?

    That holds for unknown images anyway, so only ordinary ones count: those as near to a known
    image as most known images are. It is Mantel and Haenszel's test, class by class.
    """
    known, new = known.one_of_each_group(2000), new.one_of_each_group(1000)
    both = np.r_[known.tokens, new.tokens]
    is_new = np.arange(len(both)) >= len(known)
    has_new_neighbour = is_new[nearest(both, both, 2)[1][:, -1]]
    distances, rows = nearest(both, known.tokens, 2)
    other_than_itself = np.arange(len(both)), np.where(is_new, 0, -1)
    distances, classes = distances[other_than_itself], known.targets[rows[other_than_itself]]
    is_ordinary = distances <= np.quantile(distances[~is_new], 0.75)
    excess = variance = 0.0
    for target in np.unique(classes[is_ordinary]):
        members = is_ordinary & (classes == target)
        sides, neighbours = is_new[members], has_new_neighbour[members]
        excess += np.sum((sides - sides.mean()) * neighbours)
        variance += len(sides) * sides.var() * neighbours.var()
    return bool(excess > 3 * variance**0.5)


def _clusters(known: KnownImages) -> np.ndarray:
    """An order of the images in which similar ones of a class are neighbours."""
    places = np.zeros(len(known))
    for target in np.unique(known.targets):
        rows = np.flatnonzero(known.targets == target)
        places[rows] = Cells.fit(known.tokens[rows], min(RUNS, len(rows)))[1]
    return places
