"""Copies, bursts and other views of one thing, which together are one piece of evidence.

A group weighs as one image in the rate, and its images neither teach nor lift each other. Other
exposures, neighbouring slices, flips and crops are found only in part, so the user names those.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ood_lib.errors import InputError
from ood_lib.geometry import Cells, nearest

NEIGHBOURS, LINKS = 30, 5
MOST_IN_A_CELL = 5000
# A pair's distance, as a share of that to the last neighbour: (chance of it, its least, its most).
SURELY_NEAR, PERHAPS_NEAR = (0.001, 0.0, 0.35), (1.0, 0.3, 0.8)
SIDE, MOST_SHIFT = 32, 3  # distinct images with fewer pixels often have the same detail

Opener = Callable[[int, int], Image.Image | None]


def first_copies(fingerprints: np.ndarray) -> np.ndarray:
    """For each image, the index of the first one with the same pixels."""
    _, first, group = np.unique(fingerprints, return_index=True, return_inverse=True)
    return first[group]


def named_groups(names: list[str], pattern: Any) -> np.ndarray:
    """What the pattern's first parentheses, or else all of it, match in each name."""
    try:
        found = [re.search(pattern, name) for name in names]
    except re.error as error:
        raise InputError(f"groups is not a regular expression: {error}. Mend it.") from error
    if names and not any(found):
        raise InputError(f"groups matches no name, such as {names[0]}. Mend the expression.")
    return np.array([(match and match[min(1, match.re.groups)]) or "" for match in found], str)


def joined(pairs: np.ndarray, given: np.ndarray) -> np.ndarray:
    """A number for each image, equal within a pair and within a given group other than ""."""
    named = np.flatnonzero(given != "")
    links = np.concatenate([pairs, np.c_[named, first_copies(given)[named]]])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(given), len(given)))
    return connected_components(graph, directed=False)[1]


def near_copies(vectors: np.ndarray, sides: np.ndarray, opened: Opener) -> np.ndarray:
    """Pairs on one side that are far nearer to each other than distinct images are.

    Each limit is relative, so it suits any subject and any backbone. Pairs that are only somewhat
    nearer must also show the same detail, and the more clearly the farther apart they are.
    """

    @functools.lru_cache(maxsize=4096)
    def detail(row: int) -> np.ndarray | None:
        image = opened(row, 2 * SIDE)
        return None if image is None or min(image.size) < SIDE else _detail(image)

    def correlation(first: int, second: int) -> float:
        one, other = detail(first), detail(second)
        if one is None or other is None:
            return 0.0
        correlations = np.roll(fft.irfft2(one * other.conj()), MOST_SHIFT, (0, 1))
        return correlations[: 2 * MOST_SHIFT + 1, : 2 * MOST_SHIFT + 1].max()

    pairs, (cells, homes) = [], Cells.fit(vectors, math.ceil(len(vectors) / MOST_IN_A_CELL))
    for cell in (np.flatnonzero(homes == home) for home in range(len(cells))):
        for first, second, share, is_sure in _candidates(vectors[cell]):
            pair = int(cell[first]), int(cell[second])
            if sides[pair[0]] == sides[pair[1]] and (
                is_sure or correlation(*pair) > max(share, 0.3)
            ):
                pairs.append(pair)
    return np.array(pairs, np.int64).reshape(-1, 2)


def _candidates(vectors: np.ndarray) -> list[tuple[int, int, float, bool]]:
    count = min(NEIGHBOURS, len(vectors) // 2)
    if count < 2:
        return []
    distances, neighbours = nearest(vectors, vectors, count + 1)
    outer, inner = distances[:, count].clip(min=1e-30), distances[:, (count + 1) // 2]
    # In d dimensions, the chance of a neighbour within a share s of the last is count * s ** d.
    inverse_dimension = -np.log2(np.median(inner / outer).clip(min=1e-3))
    sure, perhaps = (
        np.clip((chance / count) ** inverse_dimension, least, most)
        for chance, least, most in (SURELY_NEAR, PERHAPS_NEAR)
    )
    # Capped, or a few images of a new kind, far from all others, would pass for a burst.
    reach = np.minimum(outer, np.median(outer))
    neighbours = neighbours[:, : LINKS + 1]
    shares = distances[:, : LINKS + 1] / np.minimum(reach[:, None], reach[neighbours])
    rows, ranks = np.nonzero((shares < perhaps) & (neighbours != np.arange(len(vectors))[:, None]))
    columns = rows, neighbours[rows, ranks], shares[rows, ranks], shares[rows, ranks] < sure
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _detail(image: Image.Image) -> np.ndarray:
    """The spectrum of what is left without shading, brightness and contrast."""
    grey = np.asarray(image.convert("F").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    detail = grey - ndimage.gaussian_filter(grey, 2)
    return fft.rfft2(detail / max(np.linalg.norm(detail), 1e-6))
