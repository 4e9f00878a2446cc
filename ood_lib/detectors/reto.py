"""RETO: regularised ensembles for transductive OOD detection."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations

import numpy as np
import torch

from ood_lib.detectors.two_stage import TwoStageDetector
from ood_lib.errors import InputError, check_count
from ood_lib.models.inference import probabilities
from ood_lib.storage import Arrays
from ood_lib.training.record import check_stopping
from ood_lib.training.task import member_seed

DEFAULT_MEMBERS = 5


def disagreement(member_probabilities: np.ndarray) -> np.ndarray:
    """Mean total variation distance over pairs of members, from (members, N, classes)."""
    pairs = list(combinations(member_probabilities, 2))
    total = sum(np.abs(first - second).sum(axis=-1) for first, second in pairs)
    return np.minimum(total / (2 * len(pairs)), 1.0)


@dataclass(eq=False, repr=False)
class RETO(TwoStageDetector):
    """Members each give the whole batch one made-up label, and stop early.

    A made-up label is learnt quickly on unknown images, where no training image contradicts it,
    and slowly on known ones. The score is mean over pairs i < j of |f_i(x) - f_j(x)|_1 / 2, in
    [0, 1]. From "Learn what you can't learn: regularized ensembles for transductive
    out-of-distribution detection" (Tifrea et al., 2020).

    ``members`` is at most the number of classes; None takes 5 or that number. With
    ``init="pretrained"`` one classifier is trained first (``pretrain_epochs``, ``pretrain_rate``),
    and ``epochs`` and ``learning_rate`` are those of the fine-tuning. ``stop_on`` picks each
    member's epoch by validation "loss" or "accuracy", or takes the "last". With ``patience``, a
    member ends after that many epochs without a better one. ``track`` keeps ``trajectory_``,
    the softmax outputs on the batch as (epochs, members, batch, classes).
    """

    name = "reto"
    needs_batch = True

    members: int | None = None
    _: KW_ONLY
    stop_on: str = "loss"
    patience: int | None = None
    track: bool = False

    def _check_settings(self) -> None:
        super()._check_settings()
        check_stopping(self.stop_on, self.patience)
        if self.members is not None:
            check_count("members", self.members, minimum=2)
        if self.track and self.patience is not None:
            raise InputError("track keeps every epoch, and patience skips some. Unset one.")

    def _member_count(self, classes: int) -> int:
        members = self.members or min(DEFAULT_MEMBERS, classes)
        if members > classes:
            raise InputError(
                f"Each of the {members} members needs its own label, but there are {classes} "
                f"classes. Set members to {classes} or fewer."
            )
        return members

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        members = self._member_count(len(self.classes_))
        made_up = np.random.default_rng(self.seed).permutation(len(self.classes_))[:members]
        task = self._first_stage(inputs, targets, len(batch))
        batch_targets = torch.from_numpy(made_up)[:, None].expand(-1, len(batch))
        task = replace(
            task,
            inputs=torch.cat([task.inputs, batch]),
            targets=torch.cat([task.targets.expand(members, -1), batch_targets], dim=1),
            seeds=tuple(member_seed(self.seed, member, 1) for member in range(members)),
            recipe=replace(task.recipe, patience=self.patience),
            stop_on=self.stop_on,
            track=bool(self.track),
        )
        if self.init == "pretrained":
            self.networks_ = [copy.deepcopy(self.networks_[0]) for _ in made_up]
        else:
            self.networks_ = self._new_networks(task)
        self.trajectory_ = self._train(task, "RETO").trajectory
        self.artificial_labels_ = self.classes_[made_up]

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return disagreement(probabilities(self.networks_, inputs))

    def _state(self) -> Arrays:
        state = {"made_up": np.searchsorted(self.classes_, self.artificial_labels_)}
        if self.trajectory_ is not None:
            state["trajectory"] = self.trajectory_
        return super()._state() | state

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        self.artificial_labels_ = self.classes_[state["made_up"]]
        self.trajectory_ = state.get("trajectory")
