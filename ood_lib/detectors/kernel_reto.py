"""Kernel RETO: RETO's idea in closed form, for pretrained features. The default of ``detect``."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from ood_lib.detectors.base import Detector
from ood_lib.detectors.kernel_batch import BatchModel
from ood_lib.detectors.kernel_cells import CellModels, Judged
from ood_lib.detectors.kernel_novelty import Constants, KnownModel
from ood_lib.detectors.kernel_ridge import weighted_kernel
from ood_lib.detectors.kernel_v1 import FirstVersion
from ood_lib.errors import InputError
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, is_backbone
from ood_lib.progress import progress_bar
from ood_lib.storage import Arrays, digest, prefixed, under

# The cost is cubic in these. A larger batch is scored in random parts, which keeps it linear.
MOST_LABELLED, MOST_IN_A_PART, MOST_WITH_A_PART = 5000, 5000, 7500
FEWEST_FOLDS, MOST_FOLDS, FOLD_BUDGET = 4, 20, 3e10  # folds times the cube of a part's size
HIDDEN_SHARE = 0.1


class CrossScores(NamedTuple):
    """For the labelled images, each from the fold that left it out, and then for the batch."""

    scores: np.ndarray
    as_later_images: np.ndarray
    classes: np.ndarray
    calibrates: np.ndarray  # the others of many labelled images have their novelty for a score


class Pool(NamedTuple):
    """The batch, after any labelled images that hide in it for good. All are scored alike."""

    vectors: list[np.ndarray]
    keys: list[str]
    groups: np.ndarray
    rows: np.ndarray  # among all labelled images and then the batch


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
        scores, later, classes, calibrates = (
            p[: len(vectors) + len(batch)] for p in self.__dict__.pop("cross_")
        )
        return CrossScores(scores, later, self.classes_[classes], calibrates)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        if len(inputs) < 2:
            raise InputError("kernel-reto needs at least two training images. Add more.")
        vectors, batch, count = inputs.flatten(1), batch.flatten(1), len(inputs)
        groups, batch_groups = self._groups or (np.arange(count), np.arange(len(batch)))
        core, spare = self._roles(groups, len(batch))
        known = KnownModel(
            self.constants, vectors[core], *map(torch.tensor, (targets[core], groups[core]))
        )
        cells, judged = None, None
        if len(core) == count:
            known.fit()
        else:
            cells, judged = CellModels.fit(
                self.constants, vectors, targets, groups, batch, self.seed
            )

        members = [*vectors[spare].numpy(), *batch.numpy()]
        pool = Pool(
            members,
            [digest(vector) for vector in members],
            np.r_[groups[spare], batch_groups + groups.max() + 1],
            np.r_[spare, count : count + len(batch)],
        )
        totals = torch.zeros(count + len(batch), 3 + (0 if judged else known.one_hot.shape[1]))
        last = self._compare(known, core, pool, judged, totals)
        self.later_: LaterImages | FirstVersion = LaterImages(known, *last, cells)

        places = dict(zip(pool.keys, pool.rows, strict=True))
        # After folds, it is calibrated for later images, and all its scores need their scale.
        own = totals[list(places.values()), 0 if self._groups is None else 1]
        self.batch_scores_ = dict(zip(places, own.tolist(), strict=True))
        if self._groups is not None:
            totals[pool.rows] = totals[[places[key] for key in pool.keys]]
            is_scored = np.isin(np.arange(len(totals)), np.r_[core, pool.rows])
            classes = judged.classes if judged else known.best_class(totals[:, 3:])
            if judged:
                totals = totals.where(torch.from_numpy(is_scored)[:, None], judged.novelty[:, None])
            scores, later = totals[:, :2].T.double().numpy()
            self.cross_ = CrossScores(scores, later, classes.numpy(), is_scored)

    def _compare(
        self,
        known: KnownModel,
        core: np.ndarray,
        pool: Pool,
        judged: Judged | None,
        totals: torch.Tensor,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Fills ``totals`` with both scores, the label and the class scores of each image.

        Returns the last part's points and weights, against which later images are scored.
        """
        most = np.clip(MOST_WITH_A_PART - len(core), 100, MOST_IN_A_PART)
        parts = self._parts(pool.keys, pool.groups, most)
        folds = self._folds(known.targets.numpy(), known.groups.numpy(), list(map(len, parts)))
        with progress_bar("comparing", len(pool.rows), "image") as bar:
            for index, part in enumerate(parts):
                vectors = torch.from_numpy(np.stack([pool.vectors[at] for at in part]))
                model, rows = BatchModel(known, vectors, pool.groups[part]), pool.rows[part]
                turns = folds[index :: len(parts)]
                for fold in turns:
                    novelty = judged.novelty[np.r_[core[fold], rows]] if judged else None
                    found = model.with_fold(torch.from_numpy(fold), novelty)
                    values = torch.column_stack([*found[:2], found.labels, found.class_scores])
                    totals[core[fold]] = values[: len(fold)]
                    totals[rows] += values[len(fold) :] / len(turns)
                bar.update(len(part))
        return model.points, model.label_weights(totals[rows, 2])

    def _roles(self, groups: np.ndarray, batch: int) -> tuple[np.ndarray, np.ndarray]:
        """The labelled images that the batch is set beside, and others that hide in it.

        A large batch needs more calibration than the first give, but must not be watered down.
        """
        order = np.random.default_rng(self.seed).permutation(len(groups))
        core, rest = np.sort(order[:MOST_LABELLED]), order[MOST_LABELLED:]
        spare = rest[~np.isin(groups[rest], groups[core])]
        return core, spare[: 0 if self._groups is None else int(HIDDEN_SHARE * batch)]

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
        scores = np.array([self.batch_scores_.get(digest(row), np.nan) for row in inputs.numpy()])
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
    cells: CellModels | None

    def score(self, vectors: torch.Tensor) -> torch.Tensor:
        known = self.known
        points = torch.cat([known.points(known.vectors), self.batch_points])
        disagreement = weighted_kernel(known.points(vectors), points, self.weights)
        return (self.cells or known).judge(vectors)[0] + disagreement

    def classes(self, vectors: torch.Tensor) -> torch.Tensor:
        return (self.cells or self.known).judge(vectors)[1]

    def state(self) -> Arrays:
        state = {"batch_points": self.batch_points.numpy(), "weights": self.weights.numpy()}
        cells = prefixed("cells", self.cells.state()) if self.cells else {}
        return state | self.known.state() | cells

    @classmethod
    def restored(cls, state: Arrays) -> LaterImages:
        points, weights = (torch.tensor(state[name]) for name in ("batch_points", "weights"))
        cells = CellModels.restored(stored) if (stored := under("cells", state)) else None
        return cls(KnownModel.restored(state), points, weights, cells)
