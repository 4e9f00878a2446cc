"""Kernel RETO as files of format version 1 hold it. They keep the scores that they had."""

from __future__ import annotations

from functools import cached_property

import torch
from torch.nn import functional

from ood_lib.detectors.kernel_ridge import KernelRidge
from ood_lib.storage import Arrays


class FirstVersion:
    """Novelty in two views of the features, the batch's gain in variance, and the label."""

    def __init__(self, state: Arrays) -> None:
        self._state = state
        self.stored = {name: torch.tensor(array) for name, array in state.items()}
        self.vectors, self.ridge = self.stored["known/vectors"], float(state["constants/ridge"])
        one_hot = functional.one_hot(self.stored["known/targets"]).float()
        self.targets = one_hot - 1 / one_hot.shape[1]

    def state(self) -> Arrays:
        return self._state

    def _views(self, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        spread = float(self.vectors.var(0, correction=0).sum().sqrt())
        centre = functional.normalize(self.vectors).mean(0)
        by_direction = functional.normalize(functional.normalize(vectors) - centre)
        return (vectors - self.vectors.mean(0)) / (spread or 1.0), by_direction

    @cached_property
    def _regressions(self) -> list[KernelRidge]:
        ridges = torch.full([len(self.vectors)], self.ridge)
        return [KernelRidge(points, ridges) for points in self._views(self.vectors)]

    @cached_property
    def _with_batch(self) -> KernelRidge:
        known, batch = self._regressions[0], self._views(self.stored["batch/vectors"])[0]
        ridges = torch.full([len(batch)], float(self.stored["constants/batch_ridge"]))
        return KernelRidge(torch.cat([known.points, batch]), torch.cat([known.ridges, ridges]))

    def classes(self, vectors: torch.Tensor) -> torch.Tensor:
        return self._regressions[0].mean(self._views(vectors)[0], self.targets).argmax(1)

    def score(self, vectors: torch.Tensor) -> torch.Tensor:
        stored, views, parts = self.stored, self._views(vectors), []
        for regression, points in zip(self._regressions, views, strict=True):
            parts += [regression.variance(points), regression.mean(points, self.targets).amax(1)]
        novelty = torch.stack(parts, dim=1) @ stored["known/weights"] + stored["known/offset"]
        gain = ((parts[0] + self.ridge) / (self._with_batch.variance(views[0]) + self.ridge)).log()
        gain_weight = float(stored["constants/batch_weight"]) * stored["batch/share"]
        labels = torch.cat([torch.zeros(len(self.vectors), 1), stored["batch/labels"]])
        disagreement = self._with_batch.mean(views[0], labels)[:, 0]
        return (
            novelty
            + gain_weight * (gain - stored["batch/typical_gain"])
            + float(stored["constants/label_weight"]) * disagreement
        )
