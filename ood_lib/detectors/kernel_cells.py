"""Novelty from more labelled images than one regression holds: one for each cell of the space.

A cell's own images are joined by a sample of all others, as in Liu et al. (2018), "Generalized
robust Bayesian committee machine for large-scale Gaussian process regression".

Leaving images out of a cell can only raise the variance and the nearest distance, by no known
bound.
"""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import torch

from ood_lib.detectors.kernel_novelty import Constants, KnownModel
from ood_lib.geometry import Cells, nearest
from ood_lib.progress import progress_bar
from ood_lib.storage import Arrays, prefixed, under

MOST_IN_A_CELL, MOST_AT_HOME = 5000, 2500  # images in its regression; of them, the cell's own
# A plane parts an image from all its classmates too often if classes are smaller than this.
TINY_CLASS, NEIGHBOURS = 20, 16


class Judged(NamedTuple):
    novelty: torch.Tensor
    classes: torch.Tensor

    @classmethod
    def blank(cls, count: int) -> Judged:
        return cls(torch.zeros(count), torch.zeros(count, dtype=torch.int64))

    def put(
        self, rows: np.ndarray, novelty: torch.Tensor, best: torch.Tensor, classes: torch.Tensor
    ) -> None:
        self.novelty[rows], self.classes[rows] = novelty, classes[best]


class CellModels(NamedTuple):
    """The models are kept without their square matrices, which together would fill the memory."""

    cells: Cells
    models: list[KnownModel]
    classes: list[torch.Tensor]  # which of all classes each model's are
    sizes: np.ndarray  # of the cells, if an image goes to that of its nearest neighbour

    @classmethod
    def fit(
        cls,
        constants: Constants,
        vectors: torch.Tensor,
        targets: np.ndarray,
        groups: np.ndarray,
        batch: torch.Tensor,
        seed: int,
    ) -> tuple[CellModels, Judged]:
        """Also judges each labelled image, left out with its group, and then the batch."""
        cells, homes = Cells.fit(vectors.numpy(), math.ceil(len(vectors) / MOST_AT_HOME))
        if len(np.unique(targets)) * TINY_CLASS > len(targets):
            fitted = cls(cells, [], [], np.bincount(homes))
            routes = _neighbours_homes(vectors.numpy(), groups, homes)
            batch_routes = homes[nearest(batch.numpy(), vectors.numpy(), 1)[1][:, 0]]
        else:
            fitted = cls(cells, [], [], np.empty(0, np.int64))
            routes, batch_routes = homes, cells.of(batch.numpy())

        own, new = Judged.blank(len(vectors)), Judged.blank(len(batch))
        order = np.random.default_rng(seed).permutation(len(vectors))
        with progress_bar("novelty", len(cells), "cell") as bar:
            for cell in range(len(cells)):
                guests = (routes == cell) & (homes != cell)
                rows = order[~np.isin(groups[order], groups[guests])]
                rows = rows[np.argsort(homes[rows] != cell, kind="stable")][:MOST_IN_A_CELL]
                classes, local = map(torch.from_numpy, np.unique(targets[rows], False, True))
                model = KnownModel(constants, vectors[rows], local, torch.from_numpy(groups[rows]))
                stay, visitors = routes[rows] == cell, batch_routes == cell
                novelty, best = model.fit().left_out
                own.put(rows[stay], novelty[stay], best[stay], classes)
                own.put(guests, *model.judge(vectors[guests]), classes)
                new.put(visitors, *_judged_in_order(model, batch[visitors]), classes)
                fitted.models.append(replace(model))
                fitted.classes.append(classes)
                bar.update()
        return fitted, Judged(*map(torch.cat, zip(own, new, strict=True)))

    def judge(self, vectors: torch.Tensor) -> Judged:
        routes, found = self._routes(vectors.numpy()), Judged.blank(len(vectors))
        for cell in np.unique(routes):
            rows = routes == cell
            found.put(rows, *replace(self.models[cell]).judge(vectors[rows]), self.classes[cell])
        return found

    def _routes(self, vectors: np.ndarray) -> np.ndarray:
        if not len(self.sizes):
            return self.cells.of(vectors)
        known = [model.vectors[:size] for model, size in zip(self.models, self.sizes, strict=True)]
        neighbours = nearest(vectors, torch.cat(known).numpy(), 1)[1][:, 0]
        return np.repeat(np.arange(len(self.sizes)), self.sizes)[neighbours]

    def state(self) -> Arrays:
        state = asdict(self.cells) | {"sizes": self.sizes}
        for cell, (model, classes) in enumerate(zip(self.models, self.classes, strict=True)):
            state |= prefixed(str(cell), model.state() | {"classes": classes.numpy()})
        return state

    @classmethod
    def restored(cls, state: Arrays) -> CellModels:
        cells = Cells(state["normals"], state["offsets"])
        each = [under(str(cell), state) for cell in range(len(cells))]
        classes = [torch.tensor(part["classes"]) for part in each]
        return cls(cells, [KnownModel.restored(part) for part in each], classes, state["sizes"])


def _judged_in_order(model: KnownModel, vectors: torch.Tensor) -> Judged:
    """Sorted and without repeats: a matrix product rounds a row differently by its position."""
    distinct, back = np.unique(vectors.numpy(), axis=0, return_inverse=True)
    return Judged(*(part[back.ravel()] for part in model.judge(torch.from_numpy(distinct))))


def _neighbours_homes(vectors: np.ndarray, groups: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """Where each image would go if it were new. It stays where that would lead it to its group."""
    neighbours = nearest(vectors, vectors, NEIGHBOURS)[1]
    first = (groups[neighbours] != groups[:, None]).argmax(axis=1)
    routes, places = homes[neighbours[np.arange(len(homes)), first]], groups * (homes.max() + 1)
    return np.where(np.isin(places + routes, places + homes), homes, routes)
