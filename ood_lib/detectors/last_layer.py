"""What the detectors that take a classifier's last layer apart have in common."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.models.inference import classifier_of, layer_features
from ood_lib.training.task import Task


class LastLayerDetector(ClassifierDetector):
    """The logits are W z + b, where z are the features."""

    def _fit_classifier(self, inputs: torch.Tensor, targets: np.ndarray) -> Task:
        task, probe = super()._fit_classifier(inputs, targets), inputs[:4]
        found, expected = self._logits_of(self._features(probe)), self._logits(probe).numpy()
        if found.shape != expected.shape or not np.allclose(found, expected, 0.01, 0.01):
            warnings.warn(
                f"{self.name} takes the output of the model's last nn.Linear for the logits, but "
                "the model returns other numbers. End it in that layer, or use energy.",
                stacklevel=2,
            )
        return task

    def _features(self, inputs: torch.Tensor) -> np.ndarray:
        return layer_features(self.networks_[0], inputs)[-1].astype(np.float64)

    def _weights_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        layer = classifier_of(self.networks_[0], self.input_shape_)
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        return layer.weight.detach().cpu().double().numpy(), bias.detach().cpu().double().numpy()

    def _logits_of(self, features: np.ndarray) -> np.ndarray:
        weights, bias = self._weights_and_bias()
        return features @ weights.T + bias
