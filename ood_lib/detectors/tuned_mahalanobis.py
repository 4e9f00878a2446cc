"""Mahalanobis with input perturbation and learnt layer weights (Lee et al., 2018)."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from ood_lib.data.splits import hold_out
from ood_lib.detectors.mahalanobis import Mahalanobis
from ood_lib.detectors.shared.base import setting
from ood_lib.metrics import auroc
from ood_lib.models.inference import ascent, batches
from ood_lib.models.parts import pooled
from ood_lib.support.errors import InputError, check_not_negative

# Both as in Lee et al.
MAGNITUDES = (0.0, 0.0005, 0.001, 0.0014, 0.002, 0.005, 0.01)
MOST_FOR_TUNING = 1000  # on each side
STEPS, RATE = 300, 1.0  # of the transductive regression


class TunedMahalanobis(Mahalanobis):
    """Each layer's distance is taken after a step on the image that shortens it.

    A regression from known images to other ones weights the layers. It is fitted on half of
    each side, and the other halves choose the length of the step.

    Parameters
    ----------
    magnitudes : list of float, optional
        The lengths to choose from, for pixels in 0-1. By default, Lee et al.'s seven.
    """

    _saved_arrays = ("magnitude", "layer_weights")

    magnitudes: Sequence[float] | None = setting(None)

    @abstractmethod
    def _layer_weights(self, known: np.ndarray, other: np.ndarray, held: np.ndarray) -> np.ndarray:
        """From standardised distances, (N, layers). ``held`` are further known images."""

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.magnitudes is None:
            return
        if not isinstance(self.magnitudes, Sequence) or not self.magnitudes:
            raise InputError("magnitudes must be a list of steps, as in [0, 0.001].")
        for magnitude in self.magnitudes:
            check_not_negative("A magnitude", magnitude)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        kept, held = hold_out(targets, self.validation_share, self.seed)
        if len(batch) < 2 or len(held) < 2:
            raise InputError(f"{self.name} has under two images a side to tune on. Give more.")
        self._fit_encoder(inputs, targets)
        layers = self._layers(inputs[kept])
        self.gaussians_ = [self._gaussians(layer, targets[kept]) for layer in layers]

        random = np.random.default_rng(self.seed)
        magnitudes = (self.magnitudes or MAGNITUDES) if self.networks_ else [0.0]
        sides = (
            self._perturbed(side[random.permutation(len(side))[:MOST_FOR_TUNING]], magnitudes)
            for side in (inputs[held], batch)
        )
        best = -1.0
        for magnitude, known, other in zip(magnitudes, *sides, strict=True):
            both = np.concatenate([known, other])
            mean, deviation = both.mean(axis=0), both.std(axis=0) + 1e-12
            known, other = (known - mean) / deviation, (other - mean) / deviation
            weights = self._layer_weights(known[::2], other[::2], known[1::2])
            checked = np.concatenate([known[1::2], other[1::2]]) @ weights
            quality = auroc(np.arange(len(checked)) >= len(known) // 2, checked)
            if quality > best:
                best = quality
                self.magnitude_, self.layer_weights_ = magnitude, weights / deviation

    def _perturbed(self, inputs: torch.Tensor, magnitudes: Sequence[float]) -> np.ndarray:
        """Distances, as (magnitudes, N, layers)."""
        if not any(magnitudes):
            return np.stack([self._distances(inputs)] * len(magnitudes))
        parts = []
        for batch in batches(self.networks_[0], inputs):
            layers = []
            for layer in range(len(self.gaussians_)):
                distance = partial(self._distance, layer)
                step = ascent(distance, batch)
                with torch.no_grad():
                    layers.append(torch.stack([distance(batch - m * step) for m in magnitudes]))
            parts.append(torch.stack(layers, dim=2))
        return torch.cat(parts, dim=1).numpy()

    def _distance(self, layer: int, batch: torch.Tensor) -> torch.Tensor:
        """As ``Gaussians.squared_distances``, but with a gradient."""
        features = pooled(next(islice(self.networks_[0].stage_outputs(batch), layer, None)))
        gaussians = self.gaussians_[layer]
        points = features.cpu().double() @ torch.tensor(gaussians.whitening)
        means = torch.from_numpy(gaussians.means @ gaussians.whitening)
        return (points - means[torch.cdist(points.detach(), means).argmin(1)]).square().sum(1)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return self._perturbed(inputs, [float(self.magnitude_)])[0] @ self.layer_weights_


class MahalanobisOracle(TunedMahalanobis):
    r"""An oracle: the step and the layer weights are tuned on examples of the unknown images.

    .. math:: s(x) = \sum_l w_l \, D_l(x - \epsilon \operatorname{sign} \nabla D_l(x))

    D is the distance of ``mahalanobis`` in layer l. This is the protocol of Lee et al. (2018).

    Parameters
    ----------
    outliers : images
        Of the very kind that is to be found, and apart from the test set.
    """

    name = "mahalanobis-oracle"
    needs_outliers = True
    is_oracle = True

    outliers: Any = setting(None)

    def _layer_weights(self, known: np.ndarray, other: np.ndarray, held: np.ndarray) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression  # slow to import

        both = np.concatenate([known, other])
        regression = LogisticRegression(C=100, max_iter=1000)
        return regression.fit(both, np.arange(len(both)) >= len(known)).coef_[0]


class MahalanobisTransductive(TunedMahalanobis):
    r"""The layer weights come from a regression that tells known images from the batch.

    .. math:: s(x) = \sum_l w_l \, D_l(x - \epsilon \operatorname{sign} \nabla D_l(x))

    D is the distance of ``mahalanobis`` in layer l. The regression stops where it takes the fewest
    held-out known images for the batch's, as in Appendix A.1 of Tifrea et al. (2020). They fit it
    on training images. We take held-out ones, whose distances are unbiased.
    """

    name = "mahalanobis-transductive"
    needs_batch = True

    def _layer_weights(self, known: np.ndarray, other: np.ndarray, held: np.ndarray) -> np.ndarray:
        known, other, held = (np.c_[side, np.ones(len(side))] for side in (known, other, held))
        weights, path = np.zeros(known.shape[1]), []
        for _ in range(STEPS):  # gradient descent, with both sides weighted equally
            pull = expit(-other @ weights) @ other / len(other)
            push = expit(known @ weights) @ known / len(known)
            weights = weights + RATE / len(weights) * (pull - push)
            path.append(weights)
        errors = (held @ np.transpose(path) > 0).sum(axis=0)
        return path[np.flatnonzero(errors == errors.min())[-1]][:-1]
