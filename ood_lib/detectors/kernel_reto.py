"""Kernel RETO: RETO's idea in closed form, for pretrained features. The default of ``detect``."""

from __future__ import annotations

import math
from dataclasses import asdict, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from ood_lib.data.splits import hold_out
from ood_lib.detectors.base import Detector
from ood_lib.detectors.kernel_batch import BatchModel
from ood_lib.detectors.kernel_novelty import Constants, KnownModel
from ood_lib.detectors.kernel_ridge import weighted_kernel
from ood_lib.detectors.kernel_v1 import FirstVersion
from ood_lib.errors import InputError
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, is_backbone
from ood_lib.storage import Arrays, digest, prefixed, under

# The cost is cubic in these. A larger batch is scored in random parts, which keeps it linear.
MOST_LABELLED, MOST_IN_A_PART, MOST_WITH_A_PART = 5000, 5000, 7500
FEWEST_FOLDS, MOST_FOLDS, FOLD_BUDGET = 4, 20, 3e10  # folds times the cube of a part's size


class CrossScores(NamedTuple):
    """For the labelled images, each from the fold that left it out, and then for the batch."""

    scores: np.ndarray
    as_later_images: np.ndarray
    classes: np.ndarray


class KernelRETO(Detector):
    """Only the batch's suspicious images get the made-up label, and a ridge replaces stopping.

    Kernel regressions that differ only in a made-up label disagree by one regression of that
    label's weight, so one linear system stands for the whole ensemble. The score adds:

    1. novelty: the regression's variance given the labelled images and the distance to the
       nearest one, less the best class score;
    2. how far the rest of the batch lowers that variance, times the estimated unknown share;
    3. the disagreement, where each other image holds the label as far as it looks unknown.

    A batch image never sees its own label. With few unknown images, 2 and 3 fade and 1 remains.
    ``model`` is a frozen backbone, or None for feature vectors. Labels are optional.
    """

    name = "kernel-reto"
    needs_labels = False
    needs_batch = True
    needs_model = False
    constants: ClassVar[Constants] = Constants()
    _groups: tuple[np.ndarray, np.ndarray] | None = None  # while it is fitted in folds

    def __init__(
        self, model: Any = DEFAULT_BACKBONE, *, seed: int = 0, device: str | None = None
    ) -> None:
        self.model = model
        self.seed = seed
        self.device = device

    def predict(self, images: Any) -> np.ndarray:
        """The most likely known class of each image."""
        vectors = self._inputs(images).flatten(1)
        if not len(self.classes_):
            raise InputError("There are no classes to predict. Give labels to fit.")
        return self.classes_[self.later_.classes(vectors).numpy()]

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.model is not None and not is_backbone(self.model):
            raise InputError(f"kernel-reto needs a frozen backbone. Use {', '.join(BACKBONES)}.")

    def _fit_in_folds(
        self,
        vectors: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray,
        batch: np.ndarray,
        batch_groups: np.ndarray,
    ) -> CrossScores:
        """Each fold of the labelled images is hidden in the batch in turn, while the rest teach."""
        # The fit needs some batch, and a copy of a labelled image changes nearly nothing.
        self._groups = groups, batch_groups if len(batch) else np.zeros(1, np.int64)
        try:
            self.fit(vectors, targets, batch if len(batch) else vectors[:1])
        finally:
            del self._groups
        scores, later, classes = (
            p[: len(vectors) + len(batch)] for p in self.__dict__.pop("cross_")
        )
        return CrossScores(scores, later, self.classes_[classes])

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        if len(inputs) < 2:
            raise InputError("kernel-reto needs at least two training images. Add more.")
        if self._groups is None and len(inputs) > MOST_LABELLED:
            kept, _ = hold_out(targets, 1 - MOST_LABELLED / len(inputs), self.seed)
            inputs, targets = inputs[kept], targets[kept]
        groups, batch_groups = self._groups or (np.arange(len(inputs)), np.arange(len(batch)))
        known = KnownModel(self.constants, inputs.flatten(1), *map(torch.tensor, (targets, groups)))
        known.fit()

        keys, count = _keys(batch), len(inputs)
        parts = self._parts(
            keys, batch_groups, np.clip(MOST_WITH_A_PART - count, 100, MOST_IN_A_PART)
        )
        folds = self._folds(targets, groups, [len(part) for part in parts])
        totals = torch.zeros(count + len(batch), 3 + known.one_hot.shape[1])
        for index, part in enumerate(parts):
            model = BatchModel(known, batch.flatten(1)[part], batch_groups[part])
            turns = folds[index :: len(parts)]
            for fold in turns:
                found = model.with_fold(torch.from_numpy(fold))
                values = torch.column_stack([*found[:2], found.labels, found.class_scores])
                totals[fold] = values[: len(fold)]
                totals[count + part] += values[len(fold) :] / len(turns)

        # Images that were not in the batch are scored against its last part.
        weights = model.label_weights(totals[count + part, 2])
        self.later_: LaterImages | FirstVersion = LaterImages(known, model.points, weights)
        rows = {keys[row]: count + row for part in parts for row in part}
        # After folds, it is calibrated for later images, and all its scores need their scale.
        own = totals[list(rows.values()), 0 if self._groups is None else 1]
        self.batch_scores_ = dict(zip(rows, own.tolist(), strict=True))
        if self._groups is not None:
            totals = totals[[*range(count), *(rows[key] for key in keys)]]
            scores, later = totals[:, :2].T.double().numpy()
            self.cross_ = CrossScores(scores, later, known.best_class(totals[:, 3:]).numpy())

    def _parts(self, keys: list[str], groups: np.ndarray, most: int) -> list[np.ndarray]:
        """Ordered by a seeded hash of their content: the order they came in changes nothing."""
        first = {key: row for row, key in enumerate(keys)}
        rows = np.array([first[key] for key in sorted(first, key=lambda k: digest(self.seed, k))])
        _, leaders, member_of = np.unique(groups[rows], return_index=True, return_inverse=True)
        rows = rows[np.argsort(leaders[member_of], kind="stable")]
        return np.array_split(rows, math.ceil(len(rows) / most))

    def _folds(self, targets: np.ndarray, groups: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
        """At least one for each part. Whole groups are dealt class by class, like cards."""
        if self._groups is None:
            return [np.empty(0, np.int64)] * len(sizes)
        _, leaders, member_of = np.unique(groups, return_index=True, return_inverse=True)
        affordable = np.clip(FOLD_BUDGET // max(sizes) ** 3, FEWEST_FOLDS, MOST_FOLDS)
        count = len(sizes) * math.ceil(min(affordable, len(leaders)) / len(sizes))
        shuffled = np.random.default_rng(self.seed).permutation(len(leaders))
        hands = np.argsort(np.lexsort((shuffled, targets[leaders])))[member_of] % count
        return [np.flatnonzero(hands == hand) for hand in range(count)]

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        scores = np.array([self.batch_scores_.get(key, np.nan) for key in _keys(inputs)])
        if (later := np.isnan(scores)).any():
            scores[later] = self.later_.score(inputs.flatten(1)[later]).numpy()
        return scores

    def _state(self) -> Arrays:
        return self.later_.state() | {
            "keys": np.frombuffer(" ".join(self.batch_scores_).encode(), np.uint8),
            "scores": np.array(list(self.batch_scores_.values())),
        }

    def _restore(self, state: Arrays) -> None:
        self.later_ = LaterImages.restored(state) if "weights" in state else FirstVersion(state)
        keys = state["keys"].tobytes().decode().split()
        self.batch_scores_ = dict(zip(keys, state["scores"].tolist(), strict=True))


class LaterImages(NamedTuple):
    """What scores the images that were not in the batch."""

    known: KnownModel
    batch_points: torch.Tensor
    weights: torch.Tensor

    def score(self, vectors: torch.Tensor) -> torch.Tensor:
        queries = self.known.points(vectors)
        points = torch.cat([self.known.regression.points, self.batch_points])
        return self.known.novelty_of(queries) + weighted_kernel(queries, points, self.weights)

    def classes(self, vectors: torch.Tensor) -> torch.Tensor:
        known = self.known
        return known.best_class(known.regression.mean(known.points(vectors), known.one_hot))

    def state(self) -> Arrays:
        # The constants are stored, so that new defaults leave saved detectors as they were.
        constants = {name: np.array(v) for name, v in asdict(self.known.constants).items()}
        learnt = {field.name: getattr(self.known, field.name) for field in fields(self.known)[1:]}
        return {
            "batch_points": self.batch_points.numpy(),
            "weights": self.weights.numpy(),
            **prefixed("constants", constants),
            **prefixed("known", {name: value.numpy() for name, value in learnt.items()}),
        }

    @classmethod
    def restored(cls, state: Arrays) -> LaterImages:
        constants = Constants(**{name: v.tolist() for name, v in under("constants", state).items()})
        learnt = {name: torch.tensor(array) for name, array in under("known", state).items()}
        tensors = (torch.tensor(state[name]) for name in ("batch_points", "weights"))
        return cls(KnownModel(constants, **learnt), *tensors)


def _keys(inputs: torch.Tensor) -> list[str]:
    return [digest(row) for row in inputs.numpy()]
