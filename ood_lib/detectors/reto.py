"""RETO: regularised ensembles for transductive OOD detection."""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import combinations

import numpy as np
import torch
from torch import nn

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import InputError, check_choice, check_count, check_positive
from ood_lib.models.inference import probabilities
from ood_lib.storage import Arrays
from ood_lib.training.loop import member_seed
from ood_lib.training.members import Model, train_members
from ood_lib.training.record import STOPPING_RULES

DEFAULT_MEMBERS = 5


def disagreement(member_probabilities: np.ndarray) -> np.ndarray:
    """Mean total variation distance over pairs of members, from (members, N, classes)."""
    pairs = list(combinations(member_probabilities, 2))
    total = sum(np.abs(first - second).sum(axis=-1) for first, second in pairs)
    return np.minimum(total / (2 * len(pairs)), 1.0)


class RETO(ClassifierDetector):
    """Members each give the whole batch one made-up label, and stop early.

    A made-up label is learnt quickly on unknown images, where no training image contradicts it,
    and slowly on known ones. The score is mean over pairs i < j of |f_i(x) - f_j(x)|_1 / 2, in
    [0, 1]. From "Learn what you can't learn: regularized ensembles for transductive
    out-of-distribution detection" (Tifrea et al., 2020).

    ``members`` is at most the number of classes; None takes 5 or that number. With
    ``init="pretrained"`` one classifier is trained first (``pretrain_epochs``, ``pretrain_rate``),
    and ``epochs`` and ``learning_rate`` are those of the fine-tuning. ``stop_on`` picks each
    member's epoch by validation "loss" or "accuracy", or takes the "last". ``track`` keeps
    ``trajectory_``, the softmax outputs on the batch as (epochs, members, batch, classes).
    """

    name = "reto"
    needs_batch = True

    def __init__(
        self,
        model: Model = "mlp",
        members: int | None = None,
        *,
        init: str = "random",
        stop_on: str = "loss",
        epochs: int | None = None,
        learning_rate: float | None = None,
        pretrain_epochs: int | None = None,
        pretrain_rate: float | None = None,
        batch_size: int | None = None,
        augment: bool | None = None,
        validation_share: float = 0.2,
        track: bool = False,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        super().__init__(
            model,
            epochs=epochs,
            learning_rate=learning_rate,
            batch_size=batch_size,
            augment=augment,
            validation_share=validation_share,
            seed=seed,
            device=device,
        )
        self.members = members
        self.init = init
        self.stop_on = stop_on
        self.pretrain_epochs = pretrain_epochs
        self.pretrain_rate = pretrain_rate
        self.track = track

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("init", self.init, ["random", "pretrained"])
        check_choice("stop_on", self.stop_on, STOPPING_RULES)
        if self.members is not None:
            check_count("members", self.members, minimum=2)
        if self.pretrain_epochs is not None:
            fewest = 0 if isinstance(self.model, nn.Module) else 1
            check_count("pretrain_epochs", self.pretrain_epochs, fewest)
        if self.pretrain_rate is not None:
            check_positive("pretrain_rate", self.pretrain_rate)

    def _fewest_epochs(self) -> int:
        return 1

    def _member_count(self, classes: int) -> int:
        members = self.members or min(DEFAULT_MEMBERS, classes)
        if members > classes:
            raise InputError(
                f"Each of the {members} members needs its own label, but there are {classes} "
                f"classes. Set members to {classes} or fewer."
            )
        return members

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        members, recipe = self._member_count(len(self.classes_)), self._model_recipe()
        made_up = np.random.default_rng(self.seed).permutation(len(self.classes_))[:members]
        labelled = self._labelled_task(inputs, targets, 1, self.pretrain_epochs, self.pretrain_rate)
        if self.init == "pretrained":
            self._train_classifiers(labelled)
            recipe = recipe.for_fine_tuning()

        batch_targets = torch.from_numpy(made_up)[:, None].expand(-1, len(batch))
        images = labelled.labelled + len(batch)
        task = replace(
            labelled,
            inputs=torch.cat([labelled.inputs, batch]),
            targets=torch.cat([labelled.targets.expand(members, -1), batch_targets], dim=1),
            seeds=tuple(member_seed(self.seed, member, 1) for member in range(members)),
            recipe=self._adjusted(recipe, images, self.epochs, self.learning_rate),
            stop_on=self.stop_on,
            track=bool(self.track),
        )
        del labelled  # a second copy of the training images
        if self.init == "pretrained":
            self.networks_ = [copy.deepcopy(self.networks_[0]) for _ in made_up]
        else:
            self.networks_ = self._new_networks(task)
        training = train_members(self.networks_, task, "RETO")
        self.history_, self.trajectory_ = training.history, training.trajectory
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
