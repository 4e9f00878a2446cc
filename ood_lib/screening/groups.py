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

COPY_DISTANCE = 0.4  # as a share of the usual distance between two images of one class
Side = TypeVar("Side", bound=Sample)


def grouped(sample: Side, known: KnownImages) -> Side:
    """The sample with its groups: those that the user named, joined with those that are found."""
    rows = np.arange(len(sample))
    names, first, named = np.unique(sample.images.groups, return_index=True, return_inverse=True)
    namesakes = np.where(names[named] == "", rows, first[named])
    leaders = _leaders(sample.tokens, COPY_DISTANCE * _usual_distance(known))
    links = np.r_[rows, rows], np.r_[namesakes, leaders]
    graph = coo_array((np.ones(2 * len(rows)), links), shape=(len(rows), len(rows)))
    return replace(sample, groups=connected_components(graph, directed=False)[1].astype(np.int64))


def _usual_distance(known: KnownImages) -> float:
    """The median over random pairs, which hardly any amount of copies can move."""
    order = np.lexsort((known.fingerprints, known.targets))
    is_pair = np.diff(known.targets[order]) == 0
    first, second = known.tokens[order[:-1][is_pair]], known.tokens[order[1:][is_pair]]
    distances = np.linalg.norm((first - second).astype(np.float64), axis=1)
    return float(np.median(distances)) if len(distances) else 0.0


def _leaders(vectors: np.ndarray, radius: float) -> np.ndarray:
    """Each image joins one image within the radius. Chains would swallow a dense class whole."""
    leaders = np.arange(len(vectors))
    if len(vectors) < 2:
        return leaders
    cells, homes = Cells.fit(vectors, math.ceil(len(vectors) / 3000))
    for cell in range(len(cells)):
        rows = np.flatnonzero(homes == cell)
        points = torch.from_numpy(vectors[rows]).double()
        is_near = (torch.cdist(points, points) < radius).numpy()
        neighbours, is_free = is_near.sum(axis=1), np.ones(len(rows), bool)
        for leader in np.argsort(-neighbours, kind="stable")[: np.sum(neighbours > 1)]:
            if is_free[leader]:
                leaders[rows[is_near[leader] & is_free]] = rows[leader]
                is_free &= ~is_near[leader]
    return leaders
