"""What the detectors that train networks have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.data.splits import hold_out
from ood_lib.detectors.base import Detector, setting
from ood_lib.errors import InputError, check_count, check_flag, check_positive, check_share
from ood_lib.models.fine_tuned import is_fine_tuned
from ood_lib.models.generative import Generative
from ood_lib.models.parts import Network
from ood_lib.storage import Arrays, prefixed, under
from ood_lib.training.checkpoints import Record, load_weights, weights_of
from ood_lib.training.members import Model, build_network, train_members
from ood_lib.training.recipes import ADAM, FINE_TUNING, RECIPES, Recipe
from ood_lib.training.task import Task, member_seed

CURVES = ["train_accuracy", "train_loss", "validation_accuracy", "validation_loss"]
HISTORY_COLUMNS = ["member", "epoch", *CURVES, "chosen"]
OF_THE_RECIPE = ("epochs", "learning_rate", "batch_size", "augment")
OF_A_TRAINING = (*OF_THE_RECIPE, "recipe", "max_steps")


class NetworkDetector(Detector):
    """A detector that trains networks. A setting left at None takes the model's recipe.

    Parameters
    ----------
    model : str or nn.Module, default "mlp"
        A network such as "resnet20", a frozen backbone such as "dinov2-small", a pretrained timm
        network to train end to end such as "resnet18+finetune", "module:function", or a module
        of your own, which is copied with its weights.
    epochs : int, optional
        Passes over the images. The default is raised on small data, to give 1,000 steps.
    learning_rate : float, optional
        The largest rate of the schedule.
    batch_size : int, optional
        Images in one training step.
    augment : bool, optional
        Whether to shift and mirror the images.
    recipe : dict, optional
        Changes to the recipe's other entries, as in ``{"mixup": 1.0}``. See docs/training.md.
    max_steps : int, optional
        Cuts every training short, for a trial run.
    validation_share : float, default 0.2
        The share of the labelled images that is held out from training.
    seed : int, default 0
        Draws that split, the first weights and the order of the images.
    device : str, optional
        "cpu", "cuda" or "mps". By default, the best one present.
    """

    needs_model = True
    head = "mlp"  # on a frozen backbone
    reset_weights = False
    can_skip_training = False  # whether epochs=0 takes a user's module as it is

    model: Model | None = "mlp"
    epochs: int | None = setting(None, check_count, minimum=0)
    learning_rate: float | None = setting(None, check_positive)
    batch_size: int | None = setting(None, check_count, minimum=4)
    augment: bool | None = setting(None, check_flag)
    recipe: Mapping[str, Any] | None = setting(None)
    max_steps: int | None = setting(None, check_count)
    validation_share: float = setting(0.2, check_share)
    seed: int = setting(0)
    device: str | None = setting(None)

    networks_: list[nn.Module] = field(init=False)
    history_: pd.DataFrame = field(init=False)

    def _check_settings(self) -> None:
        super()._check_settings()
        ADAM.changed(self.recipe)
        if self.epochs == 0 and not (self.can_skip_training and isinstance(self.model, nn.Module)):
            check_count("epochs", self.epochs)

    def _default_recipe(self) -> Recipe:
        if is_fine_tuned(self.model):
            return FINE_TUNING
        return RECIPES.get(self.model, ADAM) if isinstance(self.model, str) else ADAM

    def _recipe(
        self, images: int, epochs: int | None, rate: float | None, fine_tuning: bool = False
    ) -> Recipe:
        """The model's own recipe, with this detector's settings in it."""
        usual = self._default_recipe()
        recipe = usual.changed(self.recipe)
        if len(self.input_shape_) != 3 and (self.augment or recipe.augmentation):
            raise InputError("Feature vectors cannot be augmented. Leave augmentation unset.")
        if fine_tuning:
            recipe = usual.for_fine_tuning(recipe)
        recipe = replace(
            recipe,
            learning_rate=rate or recipe.learning_rate,
            batch_size=self.batch_size or recipe.batch_size,
            augment=recipe.augment if self.augment is None else bool(self.augment),
            max_steps=self.max_steps,
        )
        return replace(recipe, epochs=recipe.default_epochs(images) if epochs is None else epochs)

    def _labelled_task(
        self, inputs: torch.Tensor, targets: np.ndarray, epochs: int | None, rate: float | None
    ) -> Task:
        (kept, kept_targets), (held, held_targets) = self._split(inputs, targets)
        return Task(
            inputs=kept,
            targets=torch.from_numpy(kept_targets),
            labelled=len(kept),
            validation_inputs=held,
            validation_targets=torch.from_numpy(held_targets),
            seed=member_seed(self.seed, 0),
            recipe=self._recipe(len(kept), epochs, rate),
        )

    def _split(self, inputs: torch.Tensor, targets: np.ndarray) -> tuple[Any, Any]:
        """One seed gives all detectors one split and one first member, so they share a cache."""
        kept, held = hold_out(targets, self.validation_share, self.seed)
        if not len(held):
            raise InputError("No image is left for validation. Give at least two images a class.")
        return (inputs[kept], targets[kept]), (inputs[held], targets[held])

    def _new_network(self, seed: int, reset: bool) -> nn.Module:
        assert self.model is not None
        shape, outputs = self.input_shape_, self._output_count()
        return build_network(self.model, shape, outputs, seed, self._device(), reset, self.head)

    def _output_count(self) -> int:
        return len(self.classes_)

    def _new_networks(self, tasks: Sequence[Task]) -> list[nn.Module]:
        networks = [self._new_network(task.seed, self.reset_weights) for task in tasks]
        if self.reset_weights or not isinstance(self.model, nn.Module):
            for network, task in zip(networks, tasks, strict=True):
                if isinstance(network, Network | Generative):
                    network.adapt(task.inputs[: task.labelled])
        return networks

    def _train(self, tasks: Sequence[Task], description: str) -> list[Record]:
        records = train_members(self.networks_, tasks, description)
        self._last_recipe = tasks[0].recipe
        tables = [record.history().assign(member=member) for member, record in enumerate(records)]
        self.history_ = pd.concat(tables, ignore_index=True)[HISTORY_COLUMNS]
        return records

    def _settings_used(self) -> dict[str, Any]:
        settings = super()._settings_used()
        if (recipe := getattr(self, "_last_recipe", None)) is None:  # nothing was trained
            return {name: value for name, value in settings.items() if name not in OF_A_TRAINING}
        return settings | {name: getattr(recipe, name) for name in OF_THE_RECIPE}

    def _state(self) -> Arrays:
        state = super()._state() | {"members": np.array(len(self.networks_))}
        for member, network in enumerate(self.networks_):
            state |= prefixed(f"member{member}", weights_of(network))
        if self.networks_:
            state |= prefixed("history", {c: self.history_[c].to_numpy() for c in HISTORY_COLUMNS})
        return state

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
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
