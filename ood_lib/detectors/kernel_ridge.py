"""Kernel ridge regression, with its answers for left-out points in closed form.

Rasmussen and Williams, "Gaussian Processes for Machine Learning", sections 2.2 and 5.4.2.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch


def similarities(queries: torch.Tensor, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The kernel exp(-|a - b|^2) and the cosine, from one matrix product."""
    products = queries @ points.T
    rows, columns = queries.square().sum(1, keepdim=True), points.square().sum(1)
    distances = torch.add(columns, products, alpha=-2).add_(rows)
    cosines = products.mul_(rows.clamp(min=1e-24).rsqrt()).mul_(columns.clamp(min=1e-24).rsqrt())
    # The limit keeps out subnormal numbers, on which a CPU is very slow.
    return distances.clamp_(0, 20).neg_().exp_(), cosines


def kernel(queries: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    return similarities(queries, points)[0]


class KernelRidge:
    """A regression over points with the kernel matrix ``gram``, which it overwrites.

    Each point's ridge is multiplied by the size of its group, so that a group pulls as hard as
    one point. Read as a Gaussian process, the regression also has a variance: near 0 among the
    points, and 1 far from them.
    """

    def __init__(self, gram: torch.Tensor, ridge: float, groups: np.ndarray) -> None:
        _, self.groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.sizes = sizes[self.groups]
        self.ridges = ridge * torch.from_numpy(self.sizes).float()
        gram.diagonal().add_(self.ridges)
        self.factor = torch.linalg.cholesky(gram)

    def solve(self, targets: torch.Tensor) -> torch.Tensor:
        """The weights that turn a query's kernel values into its (points, outputs) targets."""
        return torch.cholesky_solve(targets, self.factor)

    def explained(self, between: torch.Tensor) -> torch.Tensor:
        """Products of its columns are the part of the queries' kernel that the points explain."""
        return torch.linalg.solve_triangular(self.factor, between.T, upper=False)

    def variance(self, between: torch.Tensor) -> torch.Tensor:
        """``between`` is the kernel of (queries, points)."""
        return 1 - self.explained(between).square_().sum(0)

    def left_out_mean(self, targets: torch.Tensor) -> torch.Tensor:
        """What the regression predicts for each point when the point's whole group is left out."""
        weights = self._precision @ targets
        errors = weights / self._precision.diagonal()[:, None]
        for rows, covariances in self._group_covariances:
            errors[rows] = covariances @ weights[rows]
        return targets - errors

    def left_out_variance(self) -> torch.Tensor:
        variance = 1 / self._precision.diagonal()
        for rows, covariances in self._group_covariances:
            variance[rows] = covariances.diagonal(dim1=1, dim2=2)
        return variance - self.ridges

    @cached_property
    def _precision(self) -> torch.Tensor:
        return torch.cholesky_inverse(self.factor)

    @cached_property
    def _group_covariances(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Groups of one size are inverted together."""
        in_order, blocks = np.argsort(self.groups, kind="stable"), []
        for size in np.unique(self.sizes[self.sizes > 1]):
            rows = torch.from_numpy(in_order[self.sizes[in_order] == size]).view(-1, size)
            blocks.append((rows, self._precision[rows[:, :, None], rows[:, None]].inverse()))
        return blocks
