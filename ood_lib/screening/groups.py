"""The step "group": copies, bursts and views of one thing, which count once.

A group weighs as one image in the rate, and its images neither train nor lift each other. Other
exposures, neighbouring slices, flips and crops are found only in part, so the user names those.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ood_lib.detectors.shared.geometry import Cells
from ood_lib.images.table import ImageTable
from ood_lib.screening.embedding import KnownImages, Sample

# Copies are this much nearer than two images of one class, and than the nearest other picture.
OF_CLASSMATES, OF_NEIGHBOURS = 0.4, 0.6
MOST_AT_ONCE = 3000
# Thumbnails of a file that was saved again correlate by over 0.99, those of a burst by 0.65 or
# more, and those of different blood cells of one kind by up to 0.5.
THUMBNAIL, SAME_FILE, SAME_PICTURE = 16, 0.99, 0.6
IN_A_BATCH = np.array([1.25, 2])  # times the radius: for a burst, and for a file saved again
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
            leaders[cell] = cell[_leaders(_copies(sample.take(cell), radius))]
    links = np.r_[rows, rows], np.r_[namesakes, leaders]
    graph = coo_array((np.ones(2 * len(rows)), links), shape=(len(rows), len(rows)))
    return replace(sample, groups=connected_components(graph, directed=False)[1].astype(np.int64))


def copy_radius(known: KnownImages) -> float:
    """Within this distance, two images may be one picture.

    It starts from random pairs, which hardly any amount of copies can move. Where images fill
    their space densely, as tiny ones do, it shrinks until the groups lie well apart.
    """
    order = np.lexsort((known.fingerprints, known.targets))
    pairs = np.diff(known.tokens[order].astype(float), axis=0)[np.diff(known.targets[order]) == 0]
    if not len(pairs):
        return 0.0
    radius = OF_CLASSMATES * float(np.median(np.linalg.norm(pairs, axis=1)))
    distances = _distances(known.tokens[order[:MOST_AT_ONCE]])
    while len(leaders := np.unique(_leaders(distances < radius))) > 1:
        gaps = np.partition(distances[np.ix_(leaders, leaders)], 1)[:, 1]
        if (allowed := OF_NEIGHBOURS * float(np.median(gaps))) >= 0.99 * radius:
            break
        radius = allowed
    return radius


def _distances(vectors: np.ndarray) -> np.ndarray:
    points = torch.from_numpy(vectors).double()
    return torch.cdist(points, points).fill_diagonal_(0).numpy()


def _copies(sample: Sample, radius: float) -> np.ndarray:
    """Features alone cannot tell: a tight new kind is as close as a burst of a varied one."""
    distances = _distances(sample.tokens)
    is_copy = distances < radius
    # In a batch, copies that are missed lift each other, so the thumbnails get more of a say.
    of_burst, of_file = (radius, radius) if isinstance(sample, KnownImages) else radius * IN_A_BATCH
    near = np.flatnonzero((distances < of_file).sum(axis=1) > 1)
    if sample.images.pictures is not None and len(near):
        pairs, likeness = np.ix_(near, near), _likeness(sample.images.take(near))
        is_saved_again = (distances[pairs] < of_file) & (likeness > SAME_FILE)
        is_copy[pairs] = is_saved_again | (distances[pairs] < of_burst) & (likeness > SAME_PICTURE)
    return is_copy


def _thumbnail(images: ImageTable, row: int) -> np.ndarray:
    image = images.open(row, 4 * THUMBNAIL) or Image.new("L", (1, 1))
    return np.asarray(image.convert("F").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BICUBIC))


def _likeness(images: ImageTable) -> np.ndarray:
    """For each pair, the correlation of the thumbnails' detail, give or take a pixel."""
    thumbnails = np.array([_thumbnail(images, row) for row in range(len(images))])
    detail = thumbnails - ndimage.gaussian_filter(thumbnails, (0, 1, 1))
    # Half a grey level is added to each, so that two blank frames match.
    flat, blank = detail.reshape(len(detail), -1), (THUMBNAIL / 2) ** 2
    best = np.zeros((len(flat), len(flat)), np.float32)
    for step in product((-1, 0, 1), repeat=2):
        np.maximum(best, flat @ np.roll(detail, step, (1, 2)).reshape(flat.shape).T, out=best)
    lengths = np.sqrt(np.square(flat).sum(axis=1) + blank)
    return (best + blank) / np.outer(lengths, lengths)


def _leaders(is_near: np.ndarray) -> np.ndarray:
    """Each image joins one image that is near. Chains would swallow a dense class whole."""
    leaders, is_free = np.arange(len(is_near)), np.ones(len(is_near), bool)
    neighbours = is_near.sum(axis=1)
    for leader in np.argsort(-neighbours, kind="stable")[: np.sum(neighbours > 1)]:
        if is_free[leader]:
            leaders[is_near[leader] & is_free] = leader
            is_free &= ~is_near[leader]
    return leaders
