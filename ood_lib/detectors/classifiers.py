"""What the detectors that train classifiers have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.data.splits import hold_out
from ood_lib.detectors.base import Detector
from ood_lib.errors import InputError, check_count, check_positive, check_share
from ood_lib.models.inference import probabilities
from ood_lib.storage import Arrays, prefixed, under
from ood_lib.training.loop import Task, member_seed
from ood_lib.training.members import Model, adapt_to, build_network, train_members
from ood_lib.training.recipes import ADAM, RECIPES, Recipe
from ood_lib.training.record import load_weights, weights_of

HISTORY_COLUMNS = [
    "member",
    "epoch",
    "train_accuracy",
    "train_loss",
    "validation_accuracy",
    "validation_loss",
    "chosen",
]


class ClassifierDetector(Detector):
    """Settings left at None take the value of the model's recipe.

    With your own trained module, ``epochs=0`` uses it as it is.
    """

    networks_: list[nn.Module]
    history_: pd.DataFrame

    def __init__(
        self,
        model: Model | None = "mlp",
        *,
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int | None = None,
        augment: bool | None = None,
        validation_share: float = 0.2,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.model = model
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.augment = augment
        self.validation_share = validation_share
        self.seed = seed
        self.device = device

    def predict_proba(self, images: Any) -> np.ndarray:
        """The members' mean softmax output, with columns in the order of ``classes_``."""
        inputs = self._inputs(images)
        if not self.networks_:
            raise InputError(f"{self.name} with this model trains no classifier. Use reto or msp.")
        return probabilities(self.networks_, inputs).mean(axis=0)

    def predict(self, images: Any) -> np.ndarray:
        """The most likely known class of each image."""
        best = self.predict_proba(images).argmax(axis=1)
        return self.classes_[best]

    def _check_settings(self) -> None:
        super()._check_settings()
        check_share("validation_share", self.validation_share)
        if self.epochs is not None:
            check_count("epochs", self.epochs, self._fewest_epochs())
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, minimum=4)
        if self.augment not in (None, True, False):
            raise InputError(f"augment must be true or false, not {self.augment!r}.")

    def _fewest_epochs(self) -> int:
        return 0 if isinstance(self.model, nn.Module) else 1

    def _model_recipe(self) -> Recipe:
        recipe = RECIPES.get(self.model, ADAM)
        augment = recipe.augment if self.augment is None else bool(self.augment)
        if augment and len(self.input_shape_) != 3 and self.augment:
            raise InputError("Feature vectors cannot be augmented. Leave augment unset.")
        return replace(recipe, batch_size=self.batch_size or recipe.batch_size, augment=augment)

    @staticmethod
    def _adjusted(
        recipe: Recipe, images: int, epochs: int | None, learning_rate: float | None = None
    ) -> Recipe:
        epochs = recipe.with_enough_steps(images).epochs if epochs is None else epochs
        return replace(recipe, epochs=epochs, learning_rate=learning_rate or recipe.learning_rate)

    def _labelled_task(
        self,
        inputs: torch.Tensor,
        targets: np.ndarray,
        members: int,
        epochs: int | None,
        learning_rate: float | None = None,
    ) -> Task:
        """One seed gives all detectors one split and one first member, so they share a cache."""
        kept, held = hold_out(targets, self.validation_share, self.seed)
        if not len(held):
            raise InputError("No image is left for validation. Give at least two images a class.")
        return Task(
            inputs=inputs[kept],
            targets=torch.from_numpy(targets[kept]).expand(members, -1),
            labelled=len(kept),
            validation_inputs=inputs[held],
            validation_targets=torch.from_numpy(targets[held]),
            seeds=tuple(member_seed(self.seed, member) for member in range(members)),
            recipe=self._adjusted(self._model_recipe(), len(kept), epochs, learning_rate),
        )

    def _new_network(self, seed: int, reset: bool) -> nn.Module:
        classes = len(self.classes_)
        return build_network(self.model, self.input_shape_, classes, seed, self._device(), reset)

    def _new_networks(self, task: Task) -> list[nn.Module]:
        # Members must differ from the start; a lone classifier keeps the user's weights.
        networks = [self._new_network(seed, reset=len(task.seeds) > 1) for seed in task.seeds]
        adapt_to(networks, task.inputs[: task.labelled])
        return networks

    def _train_classifiers(self, task: Task) -> None:
        self.networks_ = self._new_networks(task)
        self.history_ = pd.DataFrame(columns=HISTORY_COLUMNS, dtype=float)
        if task.recipe.epochs:
            self.history_ = train_members(self.networks_, task, "classifier").history

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._labelled_task(inputs, targets, 1, self.epochs, self.learning_rate)
        self._train_classifiers(task)

    def _state(self) -> Arrays:
        state = {"members": np.array(len(self.networks_))}
        for member, network in enumerate(self.networks_):
            state |= prefixed(f"member{member}", weights_of(network))
        if self.networks_:
            state |= prefixed("history", {c: self.history_[c].to_numpy() for c in HISTORY_COLUMNS})
        return state

    def _restore(self, state: Arrays) -> None:
        self.networks_ = [self._new_network(0, reset=False) for _ in range(int(state["members"]))]
        for member, network in enumerate(self.networks_):
            try:
                load_weights(network, under(f"member{member}", state))
            except RuntimeError as error:
                raise InputError(
                    "The saved weights do not fit this model. Pass the architecture that the "
                    "detector was fitted with."
                ) from error
        self.history_ = pd.DataFrame(under("history", state), columns=HISTORY_COLUMNS)
