"""Distances between feature vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ood_lib.support.errors import InputError

ROWS_PER_BLOCK = 512
MOST_FEATURES = 8192
# Directions with less than this share of the mean variance count as having this much.
VARIANCE_FLOOR = 1e-6
SQUARES_FIT = 1e15  # sums of squares of larger numbers overflow float32
SWAMPING = 10


def unit_length(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))[:, None]
    unit = np.zeros_like(vectors, np.result_type(vectors, np.float32))
    return np.divide(vectors, lengths, out=unit, where=lengths > 0)


def nearest(queries: np.ndarray, references: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Euclidean distances and indices of each query's k nearest references, nearest first."""
    distances = np.empty((len(queries), min(k, len(references))))
    indices = np.empty(distances.shape, np.int64)
    for rows, squares in _squared_distances(queries, references):
        best = squares.topk(indices.shape[1], largest=False)
        distances[rows] = best.values.clamp(min=0).sqrt().numpy()
        indices[rows] = best.indices.numpy()
    return distances, indices


def nearest_apart(vectors: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each of the first ``count`` vectors, the distance to the nearest of another label."""
    distances = np.empty(len(vectors[:count]))
    for rows, squares in _squared_distances(vectors[:count], vectors):
        squares.masked_fill_(torch.from_numpy(labels[:count][rows, None] == labels), torch.inf)
        distances[rows] = squares.amin(1).clamp(min=0).sqrt().numpy()
    return distances


def _squared_distances(
    queries: np.ndarray, references: np.ndarray
) -> Iterator[tuple[slice, torch.Tensor]]:
    """For a block of the queries at a time."""
    sizes = [max(float(x.max(initial=0)), -float(x.min(initial=0))) for x in (queries, references)]
    is_moderate = all(1 / SQUARES_FIT < size < SQUARES_FIT for size in sizes)
    dtype: type[np.floating] = np.float32 if is_moderate else np.float64
    # Centring keeps the digits of data far from the origin. A mean would follow one stray row.
    centre = np.median(references[:: len(references) // 64 + 1].astype(dtype), axis=0)
    points = torch.from_numpy((references - centre).astype(dtype, copy=False))
    lengths = points.square().sum(1)
    for start in range(0, len(queries), ROWS_PER_BLOCK):
        rows = slice(start, start + ROWS_PER_BLOCK)
        block = torch.from_numpy((queries[rows] - centre).astype(dtype, copy=False))
        squares = torch.addmm(lengths, block, points.T, alpha=-2)
        yield rows, squares.add_(block.square().sum(1, keepdim=True))


@dataclass(frozen=True)
class Cells:
    """Space, cut by planes across the widest spread into cells that hold equally many vectors.

    Near vectors mostly share a cell, so work that is done cell by cell has a linear cost.
    """

    normals: np.ndarray  # plane i parts cell i, and some before it, from some after it
    offsets: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray, count: int) -> tuple[Cells, np.ndarray]:
        """Also the cell of each of these vectors."""
        cells = cls(np.zeros((count - 1, vectors.shape[1]), np.float32), np.zeros(count - 1))

        def cut(rows: np.ndarray, plane: int, share: float) -> list[np.ndarray]:
            cells.normals[plane] = widest_spread(vectors[rows[:: len(rows) // 4096 + 1]])
            heights = cells._heights(vectors, rows, plane)
            order, below = np.argsort(heights, kind="stable"), round(share * len(rows))
            cells.offsets[plane] = heights[order[below - 1 : below + 1]].mean()
            return np.split(rows[order], [below])

        return cells, cells._sorted(len(vectors), cut)

    def __len__(self) -> int:
        return len(self.offsets) + 1

    def of(self, vectors: np.ndarray) -> np.ndarray:
        def cut(rows: np.ndarray, plane: int, _: float) -> list[np.ndarray]:
            is_above = self._heights(vectors, rows, plane) > self.offsets[plane]
            return [rows[~is_above], rows[is_above]]

        return self._sorted(len(vectors), cut)

    def _heights(self, vectors: np.ndarray, rows: np.ndarray, plane: int) -> np.ndarray:
        blocks = np.array_split(rows, len(rows) // ROWS_PER_BLOCK + 1)
        return np.concatenate([vectors[block] @ self.normals[plane] for block in blocks])

    def _sorted(
        self, count: int, cut: Callable[[np.ndarray, int, float], list[np.ndarray]]
    ) -> np.ndarray:
        homes, waiting = np.empty(count, np.int64), [(np.arange(count), 0, len(self))]
        while waiting:
            rows, start, end = waiting.pop()
            if (middle := (start + end) // 2) == start:
                homes[rows] = start
            else:
                below, above = cut(rows, middle - 1, (middle - start) / (end - start))
                waiting += [(below, start, middle), (above, middle, end)]
        return homes


def widest_spread(vectors: np.ndarray) -> np.ndarray:
    """The first principal axis, by power iteration."""
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    axis = centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(10):
        axis = unit_length((centred @ axis @ centred)[None])[0]
    return axis


def deviations(vectors: np.ndarray) -> np.ndarray:
    """Of each feature. 0 where it varies by no more than float32's rounding."""
    found = vectors.std(axis=0, dtype=np.float64)
    return found * (found > np.finfo(np.float32).eps * abs(vectors[0]))


def swamping_features(vectors: np.ndarray) -> np.ndarray:
    """The minority of features, if any, that each vary far more than all the others together."""
    spread = deviations(vectors)
    order = np.argsort(-spread)[: np.count_nonzero(spread)]
    others = np.sqrt(np.cumsum(spread[order[::-1]] ** 2))[::-1][1:]
    gaps = np.flatnonzero((spread[order[:-1]] > SWAMPING * others)[: len(order) // 2])
    return order[: gaps[-1] + 1 if len(gaps) else 0]


@dataclass(frozen=True)
class Gaussians:
    """One mean for each class, and one covariance for all."""

    means: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(
        cls,
        vectors: np.ndarray,
        targets: np.ndarray,
        floor: float = VARIANCE_FLOOR,
        own_units: bool = False,
    ) -> Gaussians:
        """The floor is relative, so the distances do not depend on the features' common scale,
        nor with ``own_units`` on that of any one of them.

        A pseudo-inverse would ignore exactly the directions in which no known image varies.
        """
        if vectors.shape[1] > MOST_FEATURES:
            raise InputError(
                f"A covariance of {vectors.shape[1]:,} features is too large (at most "
                f"{MOST_FEATURES:,}). Use a network or a backbone as the model."
            )
        vectors = vectors.astype(np.float64)
        classes, positions = np.unique(targets, return_inverse=True)
        means = np.stack([vectors[targets == target].mean(axis=0) for target in classes])
        units = np.ones(vectors.shape[1])
        if own_units and (spread := deviations(vectors)).any():
            units = np.where(spread > 0, spread, np.median(spread[spread > 0]))
        centred = (vectors - means[positions]) / units
        variances, axes = np.linalg.eigh(centred.T @ centred / len(vectors))
        scale = variances.mean() or (vectors / units).var(axis=0).mean() or 1.0
        return cls(means, axes / units[:, None] / np.sqrt(variances.clip(min=0) + floor * scale))

    def squared_distances(self, vectors: np.ndarray) -> np.ndarray:
        """(N, classes)."""
        centre = self.means.mean(axis=0)
        points, means = (vectors - centre) @ self.whitening, (self.means - centre) @ self.whitening
        squared = (points**2).sum(axis=1)[:, None] - 2 * points @ means.T + (means**2).sum(axis=1)
        return squared.clip(min=0)
