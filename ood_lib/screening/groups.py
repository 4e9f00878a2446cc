"""The step "group": copies, bursts and views of one thing, which are one piece of evidence.

A group weighs as one image in the rate, and its images neither teach nor lift each other. Other
exposures, neighbouring slices, flips and crops are found only in part, so the user names those.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ood_lib.geometry import Cells
from ood_lib.screening.embedding import KnownImages, Sample

# Copies are this much nearer than two images of one class, and than the nearest other picture.
OF_CLASSMATES, OF_NEIGHBOURS = 0.4, 0.6
MOST_AT_ONCE = 3000
Side = TypeVar("Side", bound=Sample)


def grouped(sample: Side, radius: float) -> Side:
    """The sample with its groups: those that the user named, joined with those that are found."""
    rows = np.arange(len(sample))
    names, first, named = np.unique(sample.images.groups, return_index=True, return_inverse=True)
    namesakes = np.where(names[named] == "", rows, first[named])
    leaders = rows.copy()
    if len(rows) > 1:
        cells, homes = Cells.fit(sample.tokens, math.ceil(len(rows) / MOST_AT_ONCE))
        for cell in (np.flatnonzero(homes == number) for number in range(len(cells))):
            leaders[cell] = cell[_leaders(_distances(sample.tokens[cell]), radius)]
    links = np.r_[rows, rows], np.r_[namesakes, leaders]
    graph = coo_array((np.ones(2 * len(rows)), links), shape=(len(rows), len(rows)))
    return replace(sample, groups=connected_components(graph, directed=False)[1].astype(np.int64))


def copy_radius(known: KnownImages) -> float:
    """Within this distance, two images are one picture.

    It starts from random pairs, which hardly any amount of copies can move. Where images fill
    their space densely, as tiny ones do, it shrinks until the groups lie well apart.
    """
    order = np.lexsort((known.fingerprints, known.targets))
    pairs = np.diff(known.tokens[order].astype(float), axis=0)[np.diff(known.targets[order]) == 0]
    if not len(pairs):
        return 0.0
    radius = OF_CLASSMATES * float(np.median(np.linalg.norm(pairs, axis=1)))
    distances = _distances(known.tokens[order[:MOST_AT_ONCE]])
    while len(leaders := np.unique(_leaders(distances, radius))) > 1:
        gaps = np.partition(distances[np.ix_(leaders, leaders)], 1)[:, 1]
        if (allowed := OF_NEIGHBOURS * float(np.median(gaps))) >= 0.99 * radius:
            break
        radius = allowed
    return radius


def _distances(vectors: np.ndarray) -> np.ndarray:
    points = torch.from_numpy(vectors).double()
    return torch.cdist(points, points).fill_diagonal_(0).numpy()


def _leaders(distances: np.ndarray, radius: float) -> np.ndarray:
    """Each image joins one image within the radius. Chains would swallow a dense class whole."""
    is_near, leaders = distances < radius, np.arange(len(distances))
    neighbours, is_free = is_near.sum(axis=1), np.ones(len(distances), bool)
    for leader in np.argsort(-neighbours, kind="stable")[: np.sum(neighbours > 1)]:
        if is_free[leader]:
            leaders[is_near[leader] & is_free] = leader
            is_free &= ~is_near[leader]
    return leaders
