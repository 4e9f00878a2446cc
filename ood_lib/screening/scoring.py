"""The steps "score" and "rehearse" of the default detector, kernel RETO."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ood_lib.calibration import Calibration, Scored, group_weights
from ood_lib.detectors.kernel_model import MOST_IN_A_REGRESSION, KernelModel
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance
from ood_lib.geometry import nearest
from ood_lib.progress import progress_bar
from ood_lib.screening.decision import REHEARSED_SHARE
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.folds import Folds
from ood_lib.storage import Arrays, prefixed, under

REHEARSALS = 6


class Scores(NamedTuple):
    """The batch's scores, and those of known images that were treated like it."""

    new: Scored
    calibration: Calibration


def calibration_of(known: KnownImages, rows: np.ndarray, scores: np.ndarray) -> Calibration:
    return Calibration(scores, known.targets[rows], group_weights(known.groups[rows]))


def balanced(
    known: KnownImages, new: Sample, backbone: Backbone | None
) -> tuple[KnownImages, Sample]:
    """Both sides with their features weighed by statistics of both, which favours neither."""
    if not (backbone and backbone.texture):
        return known, new
    both = np.r_[known.vectors, new.vectors]
    both = Balance.fit(both, backbone)(both)
    if len(both) < both.shape[1]:  # this rotation keeps all distances, and drops the empty axes
        both = torch.linalg.qr(torch.from_numpy(both.T), mode="r")[1].T.contiguous().numpy()
    return replace(known, vectors=both[: len(known)]), replace(new, vectors=both[len(known) :])


def score(
    known: KnownImages, new: Sample | None, folds: Folds, seed: int, looks: np.ndarray | None = None
) -> Scores:
    """Each fold is hidden in the batch in turn, while the other known images teach.

    Without a batch, the hidden images get their novelty alone, as later images will.
    """
    vectors = known.vectors[:0] if new is None else new.vectors
    hidden, scores, votes = [], [], []
    with progress_bar("comparing", len(folds.hidden), "fold") as bar:
        for rows in folds.hidden:
            model = _taught_by(known, np.delete(np.arange(len(known)), rows), seed)
            groups = None if new is None else np.r_[known.groups[rows], len(known) + new.groups]
            all_looks = None if looks is None else np.r_[np.full(len(rows), -1), looks]
            found = model.score(np.r_[known.vectors[rows], vectors], groups, all_looks)
            hidden.append(found.scores[: len(rows)])
            scores.append(found.scores[len(rows) :])
            votes.append(found.classes[len(rows) :])
            bar.update()
    calibration = calibration_of(known, np.concatenate(folds.hidden), np.concatenate(hidden))
    classes = torch.from_numpy(np.array(votes)).mode(0).values.numpy()
    return Scores(Scored(np.mean(scores, axis=0), classes), calibration)


def rehearse(
    known: KnownImages, backbone: Backbone | None, batch_size: int | None, folds: Folds, seed: int
) -> list[np.ndarray]:
    """The scores that some known classes get when each is played as a new kind in a mock batch.

    Without ``batch_size`` they get their novelty alone. One class cannot be played.
    """
    random = np.random.default_rng(seed)
    size = min(math.ceil(REHEARSED_SHARE * batch_size), 100) if batch_size else 20
    classes, counts = np.unique(known.targets, return_counts=True)
    together = max(1, min(math.ceil(size / np.median(counts)), len(classes) // 2))  # small ones
    played = np.array_split(random.permutation(classes), max(len(classes) // together, 1))
    rehearsals = []
    for turn, kind in enumerate(played[:REHEARSALS]):
        is_kind = np.isin(known.targets, kind)
        fold = folds.hidden[turn % len(folds.hidden)]
        teachers = random.permutation(np.setdiff1d(np.flatnonzero(~is_kind), fold))
        if len(teachers) < 2:
            continue
        guests = random.permutation(np.flatnonzero(is_kind))[:size]
        mock = np.r_[guests, fold[~is_kind[fold]][:1000]]
        taught = known.take(teachers[: MOST_IN_A_REGRESSION // 2])
        # Balanced anew, as the real balance has shrunk what sets the played class apart.
        balance = Balance.fit(np.r_[taught.vectors, known.vectors[mock]], backbone)
        model = KernelModel.fit(balance(taught.vectors), taught.targets, taught.groups, seed)
        found = model.score(
            balance(known.vectors[mock]), known.groups[mock] if batch_size else None
        )
        rehearsals.append(found.scores[: len(guests)])
    return rehearsals


def score_alone(known: KnownImages, seed: int) -> np.ndarray:
    """Each image of one collection against the others.

    Odd images would vouch for each other, so the most suspicious twentieth teaches nothing. Those
    are the loneliest at first, and then those that scored highest in the pass before.
    """
    references = known.vectors[:: len(known) // MOST_IN_A_REGRESSION + 1]
    scores = nearest(known.vectors, references, 11)[0][:, 1:].mean(axis=1)
    folds = np.random.default_rng(seed).permutation(known.groups.max() + 1)[known.groups] % 5
    for _ in range(3):
        trusted = np.argsort(scores, kind="stable")[: len(known) - len(known) // 20]
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            model = _taught_by(known, np.setdiff1d(trusted, rows), seed)
            scores[rows] = model.score(known.vectors[rows]).scores
    return scores


def _taught_by(known: KnownImages, rows: np.ndarray, seed: int) -> KernelModel:
    return KernelModel.fit(known.vectors[rows], known.targets[rows], known.groups[rows], seed)


@dataclass(frozen=True)
class KernelScorer:
    """Gives later images their novelty. It has seen the known images, and no batch."""

    balance: Balance
    model: KernelModel

    def score(self, sample: Sample, known: KnownImages) -> Scored:
        return self.model.score(self.balance(sample.vectors))

    def describe(self, backbone: Backbone | None) -> str:
        return f"kernel-reto's novelty on {backbone or 'your feature vectors'}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        arrays = prefixed("balance", self.balance.state()) | prefixed("model", self.model.state())
        return {"kernel": True}, arrays

    @classmethod
    def from_bundle(cls, state: Arrays) -> KernelScorer:
        return cls(Balance(**under("balance", state)), KernelModel.restored(under("model", state)))
