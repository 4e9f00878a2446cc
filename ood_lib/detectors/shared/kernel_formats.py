"""Kernel RETO as files of format versions 1 to 3 hold it. They keep the scores that they had."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.geometry import Cells, nearest
from ood_lib.detectors.shared.kernel_novelty import Novelty
from ood_lib.detectors.shared.kernel_ridge import KernelRidge, kernel
from ood_lib.support.storage import Arrays, digest, under


class OldKernelModel:
    """Versions 2 and 3 cut the space into cells, with a regression for each.

    Versions 1 and 2 score the images of their batch, known by their hashes, as on the day.
    """

    def __init__(self, state: Arrays) -> None:
        self.arrays, self.batch_scores = state, {}
        if "keys" in state:
            keys = state["keys"].tobytes().decode().split()
            self.batch_scores = dict(zip(keys, state["scores"].tolist(), strict=True))
        self.core = self._regression(state) if "weights" in state else None
        self.cells = under("cells", state) if "keys" in state else state
        parts = [under(str(n), self.cells) for n in range(len(self.cells.get("offsets", [])) + 1)]
        self.regressions = [self._regression(part) for part in parts if part]

    def _regression(self, part: Arrays) -> Novelty:
        stored = part
        if "keys" in self.arrays:
            stored = under("known", part) | under("constants", part)
            stored = {name: stored[name] for name in stored.keys() & Novelty.__dataclass_fields__}
            if "classes" in part:  # a cell counted its own classes
                stored["targets"] = part["classes"][stored["targets"]]
            # Beside cells, the first regression only places the label.
            if len(stored["class_scales"]):
                stored["class_scales"] = stored["class_scales"][np.unique(part["known/targets"])]
        model = Novelty.restored(stored | {"exact": np.array(len(stored["targets"]))})
        # The copy drops the square matrices, which for all cells would fill the memory.
        return replace(model, class_weights=model.regression.solve(model.one_hot(slice(None))))

    def score(self, vectors: np.ndarray) -> Scored:
        if self.regressions:
            scores, classes = self._by_cell(vectors)
        elif self.core:
            scores, classes = self.core.score(vectors)
        else:
            scores, classes = _first_version(self.arrays, torch.from_numpy(vectors))
        if self.core:  # the label of the day's batch
            points = torch.cat([self.core.own_points, torch.tensor(self.arrays["batch_points"])])
            parts = self.core.points(torch.from_numpy(vectors)).split(2048)
            scores += np.concatenate(
                [kernel(p, points).numpy() @ self.arrays["weights"] for p in parts]
            )
        pairs = zip(vectors, scores, strict=True)
        return Scored(np.array([self.batch_scores.get(digest(v), s) for v, s in pairs]), classes)

    def _by_cell(self, vectors: np.ndarray) -> Scored:
        cells = Cells(self.cells["normals"], self.cells["offsets"]).of(vectors)
        if len(sizes := self.cells["sizes"]):  # an image goes to the cell of its nearest known one
            own = [each.vectors[:n] for each, n in zip(self.regressions, sizes, strict=True)]
            twins = nearest(vectors, torch.cat(own).numpy(), 1)[1][:, 0]
            cells = np.repeat(np.arange(len(sizes)), sizes)[twins]
        scores, classes = np.zeros(len(vectors)), np.zeros(len(vectors), np.int64)
        for cell in np.unique(cells):
            rows = cells == cell
            scores[rows], classes[rows] = self.regressions[cell].score(vectors[rows])
        return Scored(scores, classes)

    def state(self) -> Arrays:
        return self.arrays


def restored_model(state: Arrays) -> Novelty | OldKernelModel:
    return Novelty.restored(state) if "class_weights" in state else OldKernelModel(state)


def _first_version(state: Arrays, vectors: torch.Tensor) -> Scored:
    """Novelty in two views of the features, the batch's gain in variance, and the label."""
    stored = {name: torch.tensor(array) for name, array in state.items()}
    known, ridge = stored["known/vectors"], float(state["constants/ridge"])
    one_hot = functional.one_hot(stored["known/targets"]).float()

    def by_position(vectors: torch.Tensor) -> torch.Tensor:
        return (vectors - known.mean(0)) / (float(known.var(0, correction=0).sum().sqrt()) or 1.0)

    def by_direction(vectors: torch.Tensor) -> torch.Tensor:
        centre = functional.normalize(known).mean(0)
        return functional.normalize(functional.normalize(vectors) - centre)

    parts, class_scores = [], []
    for view in (by_position, by_direction):
        regression = KernelRidge(kernel(view(known), view(known)), ridge, np.arange(len(known)))
        between = kernel(view(vectors), view(known))
        class_scores.append(between @ regression.solve(one_hot - 1 / one_hot.shape[1]))
        parts += [regression.variance(between), class_scores[-1].amax(1)]
    novelty = torch.stack(parts, dim=1) @ stored["known/weights"] + stored["known/offset"]

    both = by_position(torch.cat([known, stored["batch/vectors"]]))
    gram, between = kernel(both, both), kernel(by_position(vectors), both)
    gram.diagonal()[len(known) :] += stored["constants/batch_ridge"] - ridge
    with_batch = KernelRidge(gram, ridge, np.arange(len(both)))
    gain = ((parts[0] + ridge) / (with_batch.variance(between) + ridge)).log()
    gain_weight = stored["constants/batch_weight"] * stored["batch/share"]
    labels = torch.cat([torch.zeros(len(known), 1), stored["batch/labels"]])
    label = stored["constants/label_weight"] * (between @ with_batch.solve(labels))[:, 0]
    scores = novelty + gain_weight * (gain - stored["batch/typical_gain"]) + label
    return Scored(scores.numpy(), class_scores[0].argmax(1).numpy())
