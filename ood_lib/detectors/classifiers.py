"""What the detectors that train classifiers have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from ood_lib.detectors.trained import HISTORY_COLUMNS, NetworkDetector
from ood_lib.errors import InputError
from ood_lib.models.inference import logits, probabilities
from ood_lib.training.outside import Outside, load_outside
from ood_lib.training.task import Task


@dataclass(eq=False, repr=False)
class ClassifierDetector(NetworkDetector):
    """Fits one classifier, so a subclass need only say how to score.

    With your own trained module, ``epochs=0`` uses it as it is. ``checkpoint`` is a file of
    weights for the classifier, which is then not trained.
    """

    without_training: ClassVar[dict[str, Any]] = {"epochs": 0}

    checkpoint: Outside | None = field(default=None, kw_only=True)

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

    def _logits(self, inputs: torch.Tensor) -> torch.Tensor:
        return logits(self.networks_[0], inputs).double()

    def _train_classifiers(self, task: Task) -> None:
        self.networks_ = self._new_networks(task)
        self.history_ = pd.DataFrame(columns=HISTORY_COLUMNS, dtype=float)
        if self.checkpoint is not None:
            load_outside(self.networks_[0], self.checkpoint)
        elif task.recipe.epochs:
            self._train(task, "classifier")

    def _fit_classifier(self, inputs: torch.Tensor, targets: np.ndarray) -> Task:
        task = self._labelled_task(inputs, targets, 1, self.epochs, self.learning_rate)
        self._train_classifiers(task)
        return task

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
