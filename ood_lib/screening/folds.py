"""Which known images are hidden together, so that they are as new to the detector as the batch is.

A later batch is another coil of steel, another patient or another photographer. A known image
that is hidden alone still has its neighbours of the same hour among the teachers, and scores too
low. So a fold is a run of neighbouring files of each class, or a cluster of similar images where
names say nothing. It is random only if the batch looks like a random draw from the same files.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy import stats

from ood_lib.geometry import Cells, nearest
from ood_lib.screening.embedding import KnownImages, Sample

RUNS, RANDOM_FOLDS = 5, 10
ENOUGH_HIDDEN = 5000  # more folds than give this many would only cost time


class Folds(NamedTuple):
    hidden: list[np.ndarray]  # the rows of each fold
    kind: str  # "runs", "clusters" or "random"


def choose_folds(
    known: KnownImages, new: Sample | None, seed: int, looks: np.ndarray | None = None
) -> Folds:
    """Without ``new``, they suit any later batch. Images in the ``looks`` say nothing here."""
    random = np.random.default_rng(seed)
    keys = [_natural(name) for name in known.images.names]
    by_name = np.argsort(sorted(range(len(known)), key=keys.__getitem__))
    plain = new if new is None or looks is None else new.take(np.flatnonzero(looks < 0))
    is_later = plain is not None and _keeps_to_itself(plain, known)
    if _neighbours_are_alike(known, by_name, random):
        if new is None or is_later or not _is_named_among(new, known):
            return Folds(_dealt(known, by_name, RUNS), "runs")
    elif is_later:
        return Folds(_dealt(known, _clusters(known), RUNS), "clusters")
    return Folds(_dealt(known, random.permutation(len(known)), RANDOM_FOLDS), "random")


def _natural(name: str) -> list[str | int]:
    """A key by which 9.jpg comes before 10.jpg."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d{1,30})", name))]


def _dealt(known: KnownImages, places: np.ndarray, count: int) -> list[np.ndarray]:
    """Cuts each class into ``count`` pieces in the order of ``places``. Groups stay whole."""
    # Confirmed images were picked for their high scores. They are no fair sample of their class,
    # and are hidden only if it has no others.
    may_hide = ~known.is_confirmed | ~np.isin(known.targets, known.targets[~known.is_confirmed])
    order = np.lexsort((places, known.targets))
    leaders = order[np.sort(np.unique(known.groups[order], return_index=True)[1])]
    leaders = leaders[may_hide[leaders]]
    _, starts, classes, sizes = np.unique(
        known.targets[leaders], return_index=True, return_inverse=True, return_counts=True
    )
    pieces = (np.arange(len(leaders)) - starts[classes]) * count // sizes[classes]
    fold_of_group = np.full(known.groups.max() + 1, -1)
    fold_of_group[known.groups[leaders]] = (pieces + classes) % count
    folds = [np.flatnonzero(fold_of_group[known.groups] == fold) for fold in range(count)]
    return [rows for rows in folds if len(rows)][: math.ceil(count * ENOUGH_HIDDEN / len(known))]


def _neighbours_are_alike(
    known: KnownImages, by_name: np.ndarray, random: np.random.Generator
) -> bool:
    """Are images of one class nearer to the next by name than to one at random?"""

    def steps(places: np.ndarray) -> np.ndarray:
        order = np.lexsort((places, known.targets))
        is_pair = (np.diff(known.targets[order]) == 0) & (np.diff(known.groups[order]) != 0)
        return np.linalg.norm(np.diff(known.tokens[order], axis=0)[is_pair].astype(float), axis=1)

    in_order = steps(by_name)
    by_chance = np.concatenate([steps(random.permutation(len(known))) for _ in range(5)])
    if not len(in_order) or not len(by_chance):
        return False
    return bool(stats.mannwhitneyu(in_order, by_chance, alternative="less").pvalue < 0.01)


def _is_named_among(new: Sample, known: KnownImages) -> bool:
    """Do the new files' names lie scattered between the known ones? A later batch fills few gaps,
    and one whose numbers start again repeats the known names."""
    new = new.take(np.arange(len(new))[:300])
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
