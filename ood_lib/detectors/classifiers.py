"""What the detectors that train classifiers have in common."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.detectors.trained import HISTORY_COLUMNS, NetworkDetector
from ood_lib.errors import InputError
from ood_lib.models.inference import logits, probabilities
from ood_lib.plugins import is_reference
from ood_lib.training.outside import Outside, load_outside
from ood_lib.training.task import Task

MOST_TO_PROBE = 256


@dataclass(eq=False, repr=False)
class ClassifierDetector(NetworkDetector):
    """Fits one classifier, so a subclass need only say how to score.

    ``make_detector(name, trained=module)`` uses your own classifier as it is, and so does
    ``epochs=0``. ``checkpoint`` is a file of weights for the classifier, which is then not trained.
    """

    without_training: ClassVar[dict[str, Any]] = {"epochs": 0}
    labels_only_train: ClassVar[bool] = False  # then none are needed where nothing is trained

    checkpoint: Outside | None = field(default=None, kw_only=True)

    def predict_proba(self, images: Any) -> np.ndarray:
        """The members' mean softmax output, with columns in the order of ``classes_``."""
        return self.member_probabilities(images).mean(axis=0)

    def member_probabilities(self, images: Any) -> np.ndarray:
        """Each member's softmax output, as (members, images, classes)."""
        inputs = self._inputs(images)
        if not self.networks_:
            raise InputError(f"{self.name} with this model trains no classifier. Use reto or msp.")
        return probabilities(self.networks_, inputs)

    def predict(self, images: Any) -> np.ndarray:
        """The most likely known class of each image."""
        best = self.predict_proba(images).argmax(axis=1)
        return self.classes_[best]

    def _logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return logits(self.networks_[0], inputs).double()

    def _needs_labels(self) -> bool:
        return self.needs_labels and (self._trains() or not self.labels_only_train)

    def _trains(self) -> bool:
        return self.epochs != 0

    def _train_classifiers(self, task: Task) -> None:
        self.networks_ = self._new_networks(task)
        self.history_ = pd.DataFrame(columns=HISTORY_COLUMNS, dtype=float)
        if not len(self.classes_):
            self.classes_ = np.arange(self._logits(task.inputs[:2]).shape[1])
        if self.checkpoint is not None:
            load_outside(self.networks_[0], self.checkpoint)
        elif task.recipe.epochs:
            if len(self.networks_) == 1:
                self._warn_if_trained(task)
            self._train(task, "classifier")

    def _warn_if_trained(self, task: Task) -> None:
        if not isinstance(self.model, nn.Module) and not is_reference(self.model):
            return
        every = math.ceil(task.labelled / MOST_TO_PROBE)
        wanted = task.targets[0, : task.labelled : every]
        predicted = self._logits(task.inputs[: task.labelled : every]).argmax(1)
        accuracy = float((predicted == wanted).double().mean())
        guess = int(wanted.bincount().max()) / len(wanted)
        luck = 3 * math.sqrt(guess * (1 - guess) / len(wanted))
        if accuracy > guess + max(luck, (1 - guess) / 3):
            warnings.warn(
                f"The model already classifies {accuracy:.0%} of the images correctly, but "
                f"{self.name} will train a copy of it, and score with that. To keep your weights, "
                f"call make_detector({self.name!r}, trained=module).",
                stacklevel=2,
            )

    def _fit_classifier(self, inputs: torch.Tensor, targets: np.ndarray) -> Task:
        task = self._labelled_task(inputs, targets, 1, self.epochs, self.learning_rate)
        self._train_classifiers(task)
        return task

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
