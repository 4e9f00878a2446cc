"""Gram matrices of the layers."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.models.inference import batches
from ood_lib.support.errors import check_count
from ood_lib.support.storage import Arrays


def gram_statistics(layer: torch.Tensor, orders: int) -> torch.Tensor:
    """The row sums of F^p (F^p)', to the power 1/p, as (N, orders * channels)."""
    maps = layer.reshape(*layer.shape[:2], -1)
    # Scaled to at most 1, because high powers overflow float32.
    scale = maps.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    maps, power, statistics = maps / scale, torch.ones_like(maps), []
    for order in range(1, orders + 1):
        power = power * maps
        sums = (power * power.sum(1, keepdim=True)).sum(2)  # without forming the matrix
        statistics.append(sums.sign() * sums.abs() ** (1 / order))
    return torch.cat(statistics, dim=1) * scale[:, 0] ** 2


class Gram(ClassifierDetector):
    r"""The score is how far each layer's Gram statistics leave the predicted class's range.

    .. math:: s(x) = \sum_l \frac{1}{u_l} \sum_{g \in G_l(x)}
        \left( \frac{(a - g)_+}{|a|} + \frac{(g - b)_+}{|b|} \right)

    From Sastry and Oore (2020). A statistic g of layer l ranges from a to b on the training
    images, and u is that layer's mean deviation on the validation images.

    Unlike theirs, our ranges go by the true class, and the orders end at 5, not 10.

    Parameters
    ----------
    orders : int, default 5
        The highest power of the feature maps.
    """

    name = "gram"
    _saved_arrays = ("usual",)

    orders: int = setting(5, check_count)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        task = self._fit_classifier(inputs, targets)
        members = [task.targets.numpy() == target for target in range(len(self.classes_))]
        self.ranges_ = [
            np.stack([(layer[rows].min(axis=0), layer[rows].max(axis=0)) for rows in members], 1)
            for layer in self._statistics(task.inputs)
        ]
        usual = self._deviations(task.validation_inputs).mean(axis=0)
        self.usual_ = np.where(usual > 0, usual, 1.0)

    @torch.no_grad()
    def _statistics(self, inputs: torch.Tensor) -> list[np.ndarray]:
        network = self.networks_[0]
        parts = [
            [gram_statistics(layer, self.orders).cpu() for layer in network.stage_outputs(batch)]
            for batch in batches(network, inputs)
        ]
        return [torch.cat(layer).numpy() for layer in zip(*parts, strict=True)]

    def _deviations(self, inputs: torch.Tensor) -> np.ndarray:
        """(N, layers)."""
        predicted, deviations = self._logits(inputs).argmax(1).numpy(), []
        for layer, ranges in zip(self._statistics(inputs), self.ranges_, strict=True):
            low, high = ranges[:, predicted]
            below = (low - layer).clip(min=0) / (abs(low) + 1e-6)
            above = (layer - high).clip(min=0) / (abs(high) + 1e-6)
            deviations.append((below + above).sum(axis=1, dtype=np.float64))
        return np.stack(deviations, axis=1)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return (self._deviations(inputs) / self.usual_).sum(axis=1)

    def _state(self) -> Arrays:
        ranges = {f"ranges{layer}": values for layer, values in enumerate(self.ranges_)}
        return super()._state() | ranges

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        self.ranges_ = [state[f"ranges{layer}"] for layer in range(len(self.usual_))]
