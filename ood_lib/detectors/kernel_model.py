"""Kernel RETO for any number of images: a regression for each cell of the feature space.

A regression's cost is cubic, so beyond a few thousand known images each cell gets its own. The
cell's images are joined by a sample of all others, as in Liu et al. (2018), "Generalized robust
Bayesian committee machine for large-scale Gaussian process regression".
"""

from __future__ import annotations

import math
from copy import copy
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from ood_lib.calibration import Scored, levelled
from ood_lib.detectors.kernel_novelty import Novelty
from ood_lib.geometry import Cells, nearest
from ood_lib.storage import Arrays, prefixed, under

MOST_IN_A_REGRESSION, MOST_IN_A_PART = 4000, 2500  # known images, and images of a batch
TINY_CLASS = 20  # a plane would part the images of a smaller class from all their classmates


@dataclass(frozen=True)
class KernelModel:
    cells: Cells
    regressions: list[Novelty]
    sizes: np.ndarray  # of the cells, where an image goes to the cell of its nearest known image

    @classmethod
    def fit(
        cls, vectors: np.ndarray, targets: np.ndarray, groups: np.ndarray, seed: int = 0
    ) -> KernelModel:
        is_small = len(vectors) <= MOST_IN_A_REGRESSION
        count = 1 if is_small else math.ceil(len(vectors) / (0.75 * MOST_IN_A_REGRESSION))
        cells, homes = Cells.fit(vectors, count)
        order, regressions = np.random.default_rng(seed).permutation(len(vectors)), []
        for cell in range(count):
            rows = order[np.argsort(homes[order] != cell, kind="stable")][:MOST_IN_A_REGRESSION]
            fitted = Novelty(*(torch.from_numpy(x[rows]) for x in (vectors, targets, groups))).fit()
            # The copy drops the square matrices, which for all cells would fill the memory.
            regressions.append(fitted if is_small else replace(fitted))
        has_tiny_classes = not is_small and TINY_CLASS * len(np.unique(targets)) > len(targets)
        return cls(cells, regressions, np.bincount(homes) if has_tiny_classes else homes[:0])

    def score(
        self, vectors: np.ndarray, groups: np.ndarray | None = None, looks: np.ndarray | None = None
    ) -> Scored:
        """Each image's novelty. With ``groups`` they are a batch, and the disagreement is added.

        The images of each of the ``looks`` are measured against each other.
        """
        scores, classes = np.zeros(len(vectors)), np.zeros(len(vectors), np.int64)
        cells = self._cells_of(vectors)
        for cell in np.unique(cells):
            regression = copy(self.regressions[cell])
            for rows in _parts(np.flatnonzero(cells == cell), groups):
                part = torch.from_numpy(vectors[rows])
                novelty, classes[rows] = regression.judge(part)
                if looks is not None:
                    novelty = torch.from_numpy(levelled(novelty.numpy(), looks[rows], 0))
                if groups is not None:
                    novelty = novelty + regression.disagreement(part, novelty, groups[rows])
                scores[rows] = novelty
        return Scored(scores, classes)

    def _cells_of(self, vectors: np.ndarray) -> np.ndarray:
        if not len(self.sizes):
            return self.cells.of(vectors)
        known, homes = self.known_in_cells()
        return homes[nearest(vectors, known, 1)[1][:, 0]]

    def known_in_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The known vectors and the cell of each, where there are ``sizes``."""
        own = [each.vectors[:n] for each, n in zip(self.regressions, self.sizes, strict=True)]
        return torch.cat(own).numpy(), np.repeat(np.arange(len(self.sizes)), self.sizes)

    def state(self) -> Arrays:
        state = asdict(self.cells) | {"sizes": self.sizes}
        for cell, regression in enumerate(self.regressions):
            state |= prefixed(str(cell), regression.state())
        return state

    @classmethod
    def restored(cls, state: Arrays) -> KernelModel:
        cells = Cells(state["normals"], state["offsets"])
        regressions = [Novelty.restored(under(str(cell), state)) for cell in range(len(cells))]
        return cls(cells, regressions, state["sizes"])


def _parts(rows: np.ndarray, groups: np.ndarray | None) -> list[np.ndarray]:
    """A large batch is scored in random parts, with its groups together."""
    if groups is not None:
        order = np.random.default_rng(0).permutation(groups.max() + 1)
        rows = rows[np.argsort(order[groups[rows]], kind="stable")]
    return np.array_split(rows, math.ceil(len(rows) / MOST_IN_A_PART))
