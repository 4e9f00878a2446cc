"""Kernel ridge regression, with its answers for left-out points in closed form.

Rasmussen and Williams, "Gaussian Processes for Machine Learning", sections 2.2 and 5.4.2.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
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
        self.groups = groups
        self.ridges = ridge * torch.from_numpy(_group_sizes(groups)).float()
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

    def regrouped(self, groups: np.ndarray) -> KernelRidge:
        """The same regression, which leaves out these groups in place of its own."""
        twin = copy(self)
        vars(twin).pop("_group_covariances", None)
        twin.groups, twin._precision = groups, self._precision
        return twin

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

    def without_folds(
        self,
        folds: list[np.ndarray],
        weights: torch.Tensor,
        between: torch.Tensor,
        among: torch.Tensor,
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """With each fold left out: how far the queries' predictions drop, and the covariance of the
        fold's points and the queries.

        ``weights`` come from ``solve``, and ``among`` is the kernel of the queries.
        """
        explained = self.explained(between)
        of_queries = among - explained.T @ explained
        for fold in folds:
            precision = self._precision[fold]
            dependence = torch.cat([torch.eye(len(fold)), between @ precision.T])
            spread = dependence @ precision[:, fold].inverse()
            covariance = torch.block_diag(-self.ridges[fold].diag(), of_queries)
            yield spread[len(fold) :] @ weights[fold], covariance.addmm_(spread, dependence.T)

    @cached_property
    def _precision(self) -> torch.Tensor:
        return torch.cholesky_inverse(self.factor)

    @cached_property
    def _group_covariances(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Groups of one size are inverted together."""
        in_order, blocks = np.argsort(self.groups, kind="stable"), []
        sizes = _group_sizes(self.groups)[in_order]
        for size in np.unique(sizes[sizes > 1]):
            rows = torch.from_numpy(in_order[sizes == size]).view(-1, size)
            blocks.append((rows, self._precision[rows[:, :, None], rows[:, None]].inverse()))
        return blocks


def _group_sizes(groups: np.ndarray) -> np.ndarray:
    _, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return sizes[member_of]
