"""What the detectors that train networks have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ood_lib.data.splits import hold_out
from ood_lib.detectors.shared.base import Detector, setting
from ood_lib.models.inference import layers_and_logits
from ood_lib.models.own import OwnNetwork
from ood_lib.models.parts import behaves_alike, probe
from ood_lib.support.errors import InputError, check_count, check_flag, check_positive, check_share
from ood_lib.support.storage import Arrays, prefixed, under
from ood_lib.training.checkpoints import Record, load_weights, weights_of
from ood_lib.training.members import train_members
from ood_lib.training.recipes import ADAM, Recipe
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
        network to train end to end such as "resnet18+finetune", "module:function", a module of
        your own, which is copied and trained further, or what ``classifier`` returns.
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

    model: Any = setting("mlp", kw_only=False)
    epochs: int | None = setting(None, check_count, minimum=0)
    learning_rate: float | None = setting(None, check_positive)
    batch_size: int | None = setting(None, check_count, minimum=4)
    augment: bool | None = setting(None, check_flag)
    recipe: Mapping[str, Any] | None = setting(None)
    max_steps: int | None = setting(None, check_count)
    validation_share: float = setting(0.2, check_share)
    seed: int = setting(0)
    device: str | None = setting(None)

    networks_: list[Any] = field(init=False)
    history_: pd.DataFrame = field(init=False)

    def _check_settings(self) -> None:
        super()._check_settings()
        self._files: list[str] = []  # in the cache, of each training since
        ADAM.changed(self.recipe)
        if self.epochs == 0 and not (self.can_skip_training and self._model.module is not None):
            check_count("epochs", self.epochs)
        if self._model.is_trained and not self._settings_for_trained(self.model):
            raise InputError(
                f"{self.name} trains its own networks. Give trained=False, or use msp."
            )

    @classmethod
    def _settings_for_trained(cls, network: Any) -> dict[str, Any]:
        """Those that use a classifier as it is. Empty where one classifier is not enough."""
        return {}

    def _default_recipe(self) -> Recipe:
        return self._model.recipe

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
            fine_tune_weight_decay=None,  # used above; it must not split the classifier's cache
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

    def _new_network(self, seed: int, reset: bool) -> Any:
        arguments = self._sample, self._outputs(), seed, self._device(), reset, self.head
        return self._model.network(*arguments)

    def _outputs(self) -> Sequence[Any]:
        return self.classes_.tolist()

    def _new_networks(self, tasks: Sequence[Task]) -> list[Any]:
        networks = [self._new_network(task.seed, self.reset_weights) for task in tasks]
        if self.reset_weights or self._model.module is None:
            for network, task in zip(networks, tasks, strict=True):
                network.adapt(task.inputs[: task.labelled])
        return networks

    def _train(self, tasks: Sequence[Task], description: str) -> list[Record]:
        records = train_members(self.networks_, tasks, description)
        self._last_recipe = tasks[0].recipe
        self._files += [record.file for record in records]
        tables = [record.history().assign(member=member) for member, record in enumerate(records)]
        self.history_ = pd.concat(tables, ignore_index=True)[HISTORY_COLUMNS]
        return records

    def _settings_used(self) -> dict[str, Any]:
        settings = super()._settings_used()
        if self._model.is_own and self.networks_:
            settings["model"] = self._understood()
        if (recipe := getattr(self, "_last_recipe", None)) is None:  # nothing was trained
            return {name: value for name, value in settings.items() if name not in OF_A_TRAINING}
        return settings | {name: getattr(recipe, name) for name in OF_THE_RECIPE}

    def _understood(self) -> str:
        """How a user's network is read, in words."""
        network = self.networks_[0]
        return str(network) if isinstance(network, OwnNetwork) else f"{self._model} is one of ours"

    def _signature(self) -> np.ndarray:
        """Of the first network. Its weights are saved, but not its layers or its normalisation."""
        outputs = layers_and_logits(self.networks_[0], probe(self.input_shape_))
        return outputs[-1].numpy()

    def _state(self) -> Arrays:
        state = super()._state() | {"members": np.array(len(self.networks_))}
        if self._model.is_own and self.networks_:
            state["signature"] = self._signature()
        for member, network in enumerate(self.networks_):
            state |= prefixed(f"member{member}", weights_of(network))
        if self.networks_:
            state |= prefixed("history", {c: self.history_[c].to_numpy() for c in HISTORY_COLUMNS})
        return state

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        self._sample = probe(self.input_shape_)
        self.networks_ = [self._new_network(0, reset=False) for _ in range(int(state["members"]))]
        for member, network in enumerate(self.networks_):
            try:
                load_weights(network, under(f"member{member}", state))
            except RuntimeError as error:
                raise InputError(
                    "The saved weights do not fit this model. Pass the architecture that the "
                    "detector was fitted with."
                ) from error
        if "signature" in state and not behaves_alike(self._signature(), state["signature"]):
            raise InputError(
                f"With the saved weights, this {self._model} gives other outputs than the module "
                "that was saved: its layers or its normalisation differ. Pass the same one."
            )
        self.history_ = pd.DataFrame(under("history", state), columns=HISTORY_COLUMNS)
