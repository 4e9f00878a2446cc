"""Distances between feature vectors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from ood_lib.errors import InputError

ROWS_PER_BLOCK = 512
MOST_FEATURES = 8192
# Directions with less than this share of the mean variance count as having this much.
VARIANCE_FLOOR = 1e-6


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def nearest(queries: np.ndarray, references: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Euclidean distances and indices of each query's k nearest references, nearest first."""
    # Centring keeps float32 exact enough when the data lie far from the origin.
    centre = references.mean(axis=0)
    points = torch.from_numpy((references - centre).astype(np.float32, copy=False))
    lengths = points.square().sum(1)
    distances = np.empty((len(queries), min(k, len(references))))
    indices = np.empty(distances.shape, np.int64)
    for start in range(0, len(queries), ROWS_PER_BLOCK):
        rows = slice(start, start + ROWS_PER_BLOCK)
        block = torch.from_numpy((queries[rows] - centre).astype(np.float32, copy=False))
        best = torch.addmm(lengths, block, points.T, alpha=-2).topk(indices.shape[1], largest=False)
        squared = best.values + block.square().sum(1, keepdim=True)
        distances[rows], indices[rows] = squared.clamp(min=0).sqrt().numpy(), best.indices.numpy()
    return distances, indices


@dataclass(frozen=True)
class Gaussians:
    """One mean for each class, and one covariance for all."""

    means: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(
        cls, vectors: np.ndarray, targets: np.ndarray, floor: float = VARIANCE_FLOOR
    ) -> Gaussians:
        """The floor is relative, so the distances do not depend on the features' scale.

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
        centred = vectors - means[positions]
        variances, axes = np.linalg.eigh(centred.T @ centred / len(vectors))
        scale = variances.mean() or vectors.var(axis=0).mean() or 1.0
        return cls(means, axes / np.sqrt(variances.clip(min=0) + floor * scale))

    def squared_distances(self, vectors: np.ndarray) -> np.ndarray:
        """(N, classes)."""
        centre = self.means.mean(axis=0)
        points, means = (vectors - centre) @ self.whitening, (self.means - centre) @ self.whitening
        squared = (points**2).sum(axis=1)[:, None] - 2 * points @ means.T + (means**2).sum(axis=1)
        return squared.clip(min=0)
