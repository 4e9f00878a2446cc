"""RETO: regularised ensembles for transductive OOD detection."""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch

from ood_lib.detectors.base import setting
from ood_lib.detectors.two_stage import TwoStageDetector
from ood_lib.errors import InputError, check_choice, check_count
from ood_lib.training.task import STOPPING_RULES, member_seed

DEFAULT_MEMBERS = 5


def disagreement(member_probabilities: np.ndarray) -> np.ndarray:
    """Mean total variation distance over pairs of members, from (members, N, classes)."""
    pairs = list(combinations(member_probabilities, 2))
    total = sum(np.abs(first - second).sum(axis=-1) for first, second in pairs)
    return np.minimum(total / (2 * len(pairs)), 1.0)


class RETO(TwoStageDetector):
    """Members each give the whole batch one made-up label, and stop early.

    A made-up label is learnt quickly on unknown images, where no training image contradicts it,
    and slowly on known ones. The score is mean over pairs i < j of |f_i(x) - f_j(x)|_1 / 2, in
    [0, 1]. From "Learn what you can't learn: regularized ensembles for transductive
    out-of-distribution detection" (Tifrea et al., 2020).

    Parameters
    ----------
    members : int, optional
        From 2 to the number of classes. By default 5, or that number if it is smaller.
    stop_on : {"loss", "accuracy", "last"}, default "loss"
        Keep the epoch with the best validation loss or accuracy, or the last one.
    patience : int, optional
        End a training after this many epochs without a better one.
    track : bool, default False
        Keep ``trajectory_``.
    reset_weights : bool, default False
        Draw the unfrozen weights of your own module anew for each member. Otherwise all members
        start from the weights that it has.

    Attributes
    ----------
    artificial_labels_ : array
        The class that each member was told the batch has.
    history_ : DataFrame
        Losses and accuracies by member and epoch, with the ``chosen`` epochs marked.
    trajectory_ : array or None
        The softmax outputs on the batch, as (epochs, members, images, classes).

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = RETO(members=2, epochs=30)
    >>> detector = detector.fit(data.train_images, data.train_labels, unlabeled=data.test_images)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.9
    True
    """

    name = "reto"
    needs_batch = True
    _saved_arrays = ("made_up", "trajectory")

    members: int | None = None
    stop_on: str = setting("loss", check_choice, known=STOPPING_RULES)
    patience: int | None = setting(None, check_count)
    track: bool = setting(False)
    reset_weights: bool = setting(False)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.members is not None:
            check_count("members", self.members, minimum=2)
        if self.track and self.patience is not None:
            raise InputError("track keeps every epoch, and patience skips some. Unset one.")
        if self.reset_weights and self.pretrain_epochs == 0:
            raise InputError("reset_weights would discard your trained weights. Leave it out.")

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
        self.made_up_ = np.random.default_rng(self.seed).permutation(len(self.classes_))[:members]
        known = self._first_stage(inputs, targets, len(batch))
        # The validation images stay known ones: a member stops before it gets those wrong.
        shared = replace(
            known,
            inputs=torch.cat([known.inputs, batch]),
            stop_on=self.stop_on,
            patience=self.patience,
            track=bool(self.track),
        )
        tasks = []
        for member, label in enumerate(self.made_up_):
            wanted = torch.cat([known.targets, torch.full((len(batch),), label)])
            tasks.append(replace(shared, targets=wanted, seed=member_seed(self.seed, member, 1)))
        if self.init == "pretrained":
            self.networks_ = [copy.deepcopy(self.networks_[0]) for _ in tasks]
        else:
            self.networks_ = self._new_networks(tasks)
        records = self._train(tasks, "RETO")
        self.trajectory_ = None
        if self.track:
            self.trajectory_ = np.stack([record.curves["trajectory"] for record in records], axis=1)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return disagreement(self._probabilities(inputs))

    @property
    def artificial_labels_(self) -> np.ndarray:
        return self.classes_[self.made_up_]
