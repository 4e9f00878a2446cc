"""Kernel ridge regression, with leave-one-out answers in closed form."""

from __future__ import annotations

import torch

ROWS_PER_BLOCK = 2048


class KernelRidge:
    """The kernel is exp(-|a - b|^2), and each point has a ridge of its own.

    Read as a Gaussian process, it has a variance: near 0 among the points, and 1 far from them.
    """

    def __init__(self, points: torch.Tensor, ridges: torch.Tensor) -> None:
        self.points, self.ridges = points, ridges
        gram = self._kernel(points)
        gram.diagonal().copy_(1 + ridges)
        self.factor = torch.linalg.cholesky(gram)

    def _kernel(self, queries: torch.Tensor) -> torch.Tensor:
        products = torch.addmm(-self.points.square().sum(1), queries, self.points.T, alpha=2)
        return products.sub_(queries.square().sum(1, keepdim=True)).clamp_(max=0).exp_()

    def mean(self, queries: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """``targets`` is (points, outputs)."""
        coefficients = torch.cholesky_solve(targets, self.factor)
        return torch.cat([self._kernel(q) @ coefficients for q in queries.split(ROWS_PER_BLOCK)])

    def variance(self, queries: torch.Tensor) -> torch.Tensor:
        explained = [
            torch.linalg.solve_triangular(self.factor, self._kernel(block).T, upper=False)
            .square_()
            .sum(0)
            for block in queries.split(ROWS_PER_BLOCK)
        ]
        return 1 - torch.cat(explained)

    def leave_one_out(self, first: int = 0) -> LeaveOneOut:
        """For the points from ``first`` on; the earlier ones must have the target 0."""
        return LeaveOneOut(torch.cholesky_inverse(self.factor[first:, first:]), self.ridges[first:])


class LeaveOneOut:
    """What the regression says of each point when that point is left out.

    Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 5.4.2.
    """

    def __init__(self, precision: torch.Tensor, ridges: torch.Tensor) -> None:
        self.precision = precision
        self.variance = 1 / precision.diagonal() - ridges

    def mean(self, targets: torch.Tensor) -> torch.Tensor:
        return targets - self.precision @ targets / self.precision.diagonal()[:, None]
