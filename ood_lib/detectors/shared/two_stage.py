"""Detectors that train on more than the labelled images, from scratch or from a classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ood_lib.data.splits import stratified_order
from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import InputError, check_choice, check_count, check_positive
from ood_lib.training.task import Task, member_seed

FEWEST_VALIDATION_IMAGES = 250


class TwoStageDetector(ClassifierDetector):
    """Trains on further images, from the start or after training a plain classifier.

    Parameters
    ----------
    init : {"random", "pretrained"}
        With "pretrained", one classifier is trained on the labelled images first, and ``epochs``
        and ``learning_rate`` are those of its fine-tuning. With "random" there is one training,
        from the weights that the model comes with.
    pretrain_epochs : int, optional
        Of that first classifier. 0 takes your own module as it is.
    pretrain_rate : float, optional
        Its learning rate.
    fine_tune_size : int, optional
        How many of the labelled images the fine-tuning sees. By default, all.
    """

    can_skip_training = False

    head: str = setting("mlp")
    init: str = setting("random")
    pretrain_epochs: int | None = setting(None, check_count, minimum=0)
    pretrain_rate: float | None = setting(None, check_positive)
    fine_tune_size: int | None = setting(None, check_count, minimum=2)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("init", self.init, ["random", "pretrained"])
        if self.pretrain_epochs == 0 and self._model.module is None:
            check_count("pretrain_epochs", self.pretrain_epochs)
        if self.checkpoint is not None and self.init == "random":
            raise InputError("A checkpoint is a start for fine-tuning. Set init to 'pretrained'.")

    @classmethod
    def _settings_for_trained(cls, network: Any) -> dict[str, Any]:
        return {"model": network, "init": "pretrained", "pretrain_epochs": 0}

    def _is_trained(self) -> bool:
        return self._model.is_trained or self.pretrain_epochs == 0

    def _trains(self) -> bool:
        return True

    def _fine_tunes(self) -> bool:
        return self.init == "pretrained" or self._model.is_trained

    def _first_stage(self, inputs: torch.Tensor, targets: np.ndarray, more: int = 0) -> Task:
        """Pretrain if asked. Returns the labelled part of a task with ``more`` other images."""
        task = self._labelled_task(inputs, targets, self.pretrain_epochs, self.pretrain_rate)
        fine_tunes = self._fine_tunes()
        if fine_tunes:
            self._train_classifiers(task)
            self._first_recipe = task.recipe
            task = self._thinned(task)
        else:
            self.networks_ = self._new_networks([task])
        recipe = self._recipe(task.labelled + more, self.epochs, self.learning_rate, fine_tunes)
        return replace(task, recipe=recipe, seed=member_seed(self.seed, 0, 1))

    def _settings_used(self) -> dict[str, Any]:
        settings = super()._settings_used()
        if not self._fine_tunes():
            return settings | dict.fromkeys(["pretrain_epochs", "pretrain_rate", "fine_tune_size"])
        epochs = 0 if self.checkpoint or self._is_trained() else self._first_recipe.epochs
        rate = self._first_recipe.learning_rate if epochs else None
        return settings | {"init": "pretrained", "pretrain_epochs": epochs, "pretrain_rate": rate}

    def _thinned(self, task: Task) -> Task:
        """With ``fine_tune_size`` of its images, and fewer to validate on."""
        if self.fine_tune_size is None or self.fine_tune_size >= task.labelled:
            return task
        held = max(FEWEST_VALIDATION_IMAGES, round(self.fine_tune_size * self.validation_share))
        rows = stratified_order(task.targets.numpy(), self.seed)[: self.fine_tune_size]
        held_rows = stratified_order(task.validation_targets.numpy(), self.seed)[:held]
        return replace(
            task,
            inputs=task.inputs[rows],
            targets=task.targets[rows],
            labelled=len(rows),
            validation_inputs=task.validation_inputs[held_rows],
            validation_targets=task.validation_targets[held_rows],
        )
