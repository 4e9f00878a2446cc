"""Kernel ridge regression, with its answers for left-out points in closed form.

Rasmussen and Williams, "Gaussian Processes for Machine Learning", sections 2.2 and 5.4.2.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

ROWS_PER_BLOCK = 2048


def squared_distances(queries: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    products = torch.addmm(points.square().sum(1), queries, points.T, alpha=-2)
    return products.add_(queries.square().sum(1, keepdim=True)).clamp_(min=0)


def kernel(queries: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """exp(-|a - b|^2). The floor keeps out subnormal numbers, on which a CPU is very slow."""
    return squared_distances(queries, points).clamp_(max=20).neg_().exp_()


def inverse(matrix: torch.Tensor) -> torch.Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix))


class KernelRidge:
    """Each point has a ridge of its own.

    Read as a Gaussian process, it has a variance: near 0 among the points, and 1 far from them.
    """

    def __init__(self, points: torch.Tensor, ridges: torch.Tensor) -> None:
        self.points, self.ridges = points, ridges
        gram = kernel(points, points)
        gram.diagonal().copy_(1 + ridges)
        self.factor = torch.linalg.cholesky(gram)

    @cached_property
    def precision(self) -> torch.Tensor:
        return torch.cholesky_inverse(self.factor)

    def solve(self, targets: torch.Tensor) -> torch.Tensor:
        return torch.cholesky_solve(targets, self.factor)

    def mean(self, queries: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """``targets`` is (points, outputs)."""
        return weighted_kernel(queries, self.points, self.solve(targets))

    def variance(self, queries: torch.Tensor) -> torch.Tensor:
        blocks = (kernel(block, self.points).T for block in queries.split(ROWS_PER_BLOCK))
        return 1 - torch.cat([self.whitened(block).square_().sum(0) for block in blocks])

    def whitened(self, between: torch.Tensor) -> torch.Tensor:
        """Products of its columns are the part of the kernel that the points explain."""
        return torch.linalg.solve_triangular(self.factor, between, upper=False)


def weighted_kernel(
    queries: torch.Tensor, points: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return torch.cat([kernel(block, points) @ weights for block in queries.split(ROWS_PER_BLOCK)])


class LeaveOut:
    """What a regression says of each point when that point's whole group is left out."""

    def __init__(self, precision: torch.Tensor, ridges: torch.Tensor, groups: np.ndarray) -> None:
        self.precision, self.blocks = precision, []
        self.variance = 1 / precision.diagonal() - ridges
        _, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        in_order = np.argsort(member_of, kind="stable")
        for size in np.unique(sizes[sizes > 1]):  # groups of one size are inverted together
            rows = torch.from_numpy(in_order[sizes[member_of[in_order]] == size]).view(-1, size)
            covariances = inverse(precision[rows[:, :, None], rows[:, None]])
            self.variance[rows] = covariances.diagonal(dim1=1, dim2=2) - ridges[rows]
            self.blocks.append((rows, covariances))

    def mean(self, targets: torch.Tensor, weights: torch.Tensor | None = None) -> torch.Tensor:
        """``targets`` is (points, outputs), and ``weights`` the precision times them."""
        weights = self.precision @ targets if weights is None else weights
        errors = weights / self.precision.diagonal()[:, None]
        for rows, covariances in self.blocks:
            errors[rows] = covariances @ weights[rows]
        return targets - errors
