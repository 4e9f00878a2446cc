"""Novelty from more labelled images than one regression holds: one for each cell of the space.

A cell's own images are joined by a sample of all others, as in Liu et al. (2018), "Generalized
robust Bayesian committee machine for large-scale Gaussian process regression".
"""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import torch

from ood_lib.detectors.kernel_novelty import Constants, KnownModel
from ood_lib.geometry import Cells
from ood_lib.progress import progress_bar
from ood_lib.storage import Arrays, prefixed, under

MOST_IN_A_CELL, MOST_AT_HOME = 5000, 2500  # images in its regression; of them, the cell's own


class Judged(NamedTuple):
    novelty: torch.Tensor
    classes: torch.Tensor

    @classmethod
    def blank(cls, count: int) -> Judged:
        return cls(torch.zeros(count), torch.zeros(count, dtype=torch.int64))


class CellModels(NamedTuple):
    """The models are kept without their square matrices, which together would fill the memory."""

    cells: Cells
    models: list[KnownModel]
    classes: list[torch.Tensor]  # which of all classes each model's are

    @classmethod
    def fit(
        cls,
        constants: Constants,
        vectors: torch.Tensor,
        targets: np.ndarray,
        groups: np.ndarray,
        batch: torch.Tensor,
        seed: int,
    ) -> tuple[CellModels, Judged, Judged]:
        """Also judges each labelled image, left out with its group, and the batch."""
        cells, homes = Cells.fit(vectors.numpy(), math.ceil(len(vectors) / MOST_AT_HOME))
        fitted, batch_homes = cls(cells, [], []), cells.of(batch.numpy())
        own, new = Judged.blank(len(vectors)), Judged.blank(len(batch))
        order = np.random.default_rng(seed).permutation(len(vectors))
        with progress_bar("novelty", len(cells), "cell") as bar:
            for cell in range(len(cells)):
                rows = order[np.argsort(homes[order] != cell, kind="stable")][:MOST_IN_A_CELL]
                classes, local = map(torch.from_numpy, np.unique(targets[rows], False, True))
                model = KnownModel(constants, vectors[rows], local, torch.from_numpy(groups[rows]))
                at_home, visitors = rows[homes[rows] == cell], batch_homes == cell
                novelty, best = (part[: len(at_home)] for part in model.fit().left_out)
                own.novelty[at_home], own.classes[at_home] = novelty, classes[best]
                novelty, best = model.judge(batch[visitors])
                new.novelty[visitors], new.classes[visitors] = novelty, classes[best]
                fitted.models.append(replace(model))
                fitted.classes.append(classes)
                bar.update()
        return fitted, own, new

    def judge(self, vectors: torch.Tensor) -> Judged:
        homes, found = self.cells.of(vectors.numpy()), Judged.blank(len(vectors))
        for cell in np.unique(homes):
            rows = homes == cell
            novelty, best = replace(self.models[cell]).judge(vectors[rows])
            found.novelty[rows], found.classes[rows] = novelty, self.classes[cell][best]
        return found

    def state(self) -> Arrays:
        state = asdict(self.cells)
        for cell, (model, classes) in enumerate(zip(self.models, self.classes, strict=True)):
            state |= prefixed(str(cell), model.state() | {"classes": classes.numpy()})
        return state

    @classmethod
    def restored(cls, state: Arrays) -> CellModels:
        cells = Cells(state["normals"], state["offsets"])
        each = [under(str(cell), state) for cell in range(len(cells))]
        classes = [torch.tensor(part["classes"]) for part in each]
        return cls(cells, [KnownModel.restored(part) for part in each], classes)
