"""Kernel RETO as files of format versions 1 and 2 hold it. They keep the scores that they had."""

from __future__ import annotations

import numpy as np
import torch
from torch.nn import functional

from ood_lib.calibration import Scored
from ood_lib.detectors.kernel_model import KernelModel
from ood_lib.detectors.kernel_novelty import Novelty
from ood_lib.detectors.kernel_ridge import KernelRidge, kernel
from ood_lib.geometry import Cells
from ood_lib.storage import Arrays, digest, under


class OldKernelModel:
    """Scores the images of its batch, which it knows by their hashes, as on the day of the fit."""

    def __init__(self, state: Arrays) -> None:
        self.arrays = state
        keys = state["keys"].tobytes().decode().split()
        self.batch_scores = dict(zip(keys, state["scores"].tolist(), strict=True))

    def score(self, vectors: np.ndarray) -> Scored:
        version = _second_version if "weights" in self.arrays else _first_version
        scores, classes = version(self.arrays, torch.from_numpy(vectors))
        pairs = zip(vectors, scores, strict=True)
        return Scored(np.array([self.batch_scores.get(digest(v), s) for v, s in pairs]), classes)

    def state(self) -> Arrays:
        return self.arrays


def _second_version(state: Arrays, vectors: torch.Tensor) -> Scored:
    """Novelty, in one regression or in cells, and the label of the day's batch."""

    def regression(part: Arrays) -> Novelty:
        known = under("known", part)
        if "classes" in part:  # a cell counted its own classes
            known["targets"] = part["classes"][known["targets"]]
        if len(known["class_scales"]):  # beside cells, the first regression only places the label
            known["class_scales"] = known["class_scales"][np.unique(part["known/targets"])]
        return Novelty.restored(known | {n: part[f"constants/{n}"] for n in ("sharpness", "ridge")})

    core = regression(state)
    model = KernelModel(Cells(np.empty((0, 0)), np.empty(0)), [core], np.empty(0))
    if stored := under("cells", state):
        cells = Cells(stored["normals"], stored["offsets"])
        regressions = [regression(under(str(cell), stored)) for cell in range(len(cells))]
        model = KernelModel(cells, regressions, stored["sizes"])
    points = torch.cat([core.own_points, torch.tensor(state["batch_points"])])
    weights = torch.tensor(state["weights"])
    label = torch.cat([kernel(part, points) @ weights for part in core.points(vectors).split(2048)])
    novelty, classes = model.score(vectors.numpy())
    return Scored(novelty + label.numpy(), classes)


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
