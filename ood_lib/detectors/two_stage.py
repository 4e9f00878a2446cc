"""Detectors that train on more than the labelled images, from scratch or from a classifier."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from ood_lib.data.splits import stratified_order
from ood_lib.detectors.base import setting
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import InputError, check_choice, check_count, check_positive
from ood_lib.training.task import Task, member_seed

FEWEST_VALIDATION_IMAGES = 250


@dataclass(eq=False, repr=False)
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

    without_training: ClassVar[dict[str, Any]] = {"init": "pretrained", "pretrain_epochs": 0}

    _: KW_ONLY
    head: str = "mlp"
    init: str = "random"
    pretrain_epochs: int | None = None
    pretrain_rate: float | None = setting(None, check_positive)
    fine_tune_size: int | None = setting(None, check_count, minimum=2)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("init", self.init, ["random", "pretrained"])
        if self.pretrain_epochs is not None:
            fewest = 0 if isinstance(self.model, nn.Module) else 1
            check_count("pretrain_epochs", self.pretrain_epochs, fewest)
        if self.checkpoint is not None and self.init == "random":
            raise InputError("A checkpoint is a start for fine-tuning. Set init to 'pretrained'.")

    def _fewest_epochs(self) -> int:
        return 1

    def _first_stage(self, inputs: torch.Tensor, targets: np.ndarray, more: int = 0) -> Task:
        """Pretrain if asked. Returns the labelled part of a task with ``more`` other images."""
        task = self._labelled_task(inputs, targets, self.pretrain_epochs, self.pretrain_rate)
        recipe = self._scratch_recipe()
        if self.init == "pretrained":
            self._train_classifiers(task)
            task, recipe = self._thinned(task), self._model_recipe().for_fine_tuning(recipe)
        else:
            self.networks_ = self._new_networks([task])
            self._warn_if_trained(task)
        recipe = self._adjusted(recipe, task.labelled + more, self.epochs, self.learning_rate)
        return replace(task, recipe=recipe, seed=member_seed(self.seed, 0, 1))

    def _thinned(self, task: Task) -> Task:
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
