"""Find repeated images, which would make calibration images look more familiar than new ones."""

from __future__ import annotations

import functools

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ood_lib.features.extraction import Features
from ood_lib.geometry import nearest, unit_length
from ood_lib.images.decode import resized
from ood_lib.screening.collection import Collection

NEIGHBOURS = 3
NEAR_FEATURES = 0.2  # distance between unit vectors: a cosine of 0.98
SIDE = 48
MOST_MEAN_DIFFERENCE, MOST_PIXEL_DIFFERENCE = 1.5, 12  # in levels of 255


def first_copies(fingerprints: np.ndarray) -> np.ndarray:
    """For each image, the index of the first one with the same pixels."""
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    return first[group]


def distinct(collection: Collection, features: Features) -> np.ndarray:
    """Rows of ``features`` left when exact, re-saved and rescaled copies count once."""
    rows = np.unique(first_copies(features.fingerprints))
    if collection.pictures is None or len(rows) < 2:
        return rows

    @functools.lru_cache(maxsize=4096)
    def small(index: int) -> np.ndarray | None:
        image = collection.open(features.readable[rows[index]], SIDE * 2)
        return None if image is None else resized(image, SIDE, SIDE).astype(np.int16)

    def look_the_same(first: int, second: int) -> bool:
        one, other = small(first), small(second)
        if one is None or other is None:
            return False
        gap = np.abs(one - other)
        return bool(gap.mean() <= MOST_MEAN_DIFFERENCE and gap.max() <= MOST_PIXEL_DIFFERENCE)

    # Features only nominate pairs: different pictures can have nearly the same features.
    vectors = unit_length(features.vectors[rows])
    distances, neighbours = nearest(vectors, vectors, NEIGHBOURS + 1)
    close = np.argwhere((distances < NEAR_FEATURES) & (neighbours != np.arange(len(rows))[:, None]))
    pairs = [(at, neighbours[at, rank]) for at, rank in close]
    same = np.array([pair for pair in pairs if look_the_same(*pair)], np.int64).reshape(-1, 2)
    graph = coo_array((np.ones(len(same)), tuple(same.T)), shape=(len(rows), len(rows)))
    return rows[np.unique(first_copies(connected_components(graph, directed=False)[1]))]
