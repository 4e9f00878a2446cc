"""Mahalanobis distance to the nearest class, plain and relative."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np
import torch

from ood_lib.detectors.shared.classifiers import FeatureDetector
from ood_lib.detectors.shared.geometry import Gaussians
from ood_lib.support.storage import Arrays, prefixed, under


class Mahalanobis(FeatureDetector):
    r"""The score is the squared distance to the nearest class mean, averaged over L layers.

    .. math:: s(x) = \frac{1}{L} \sum_l \min_c (z_l - \mu_{lc})^\top \Sigma_l^{-1} (z_l - \mu_{lc})

    This is Lee et al. (2018) as Mariani et al. use it: no input perturbation, and no layer
    weights tuned on outliers. With a frozen backbone z is its output, and with ``model=None``
    the input itself; then nothing is trained, and without labels all images form one class.

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = Mahalanobis(model=None).fit(data.train_images, data.train_labels)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.8
    True
    """

    name = "mahalanobis"
    labels_only_train = True

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_encoder(inputs, targets)
        self.gaussians_ = [self._gaussians(layer, targets) for layer in self._layers(inputs)]

    def _gaussians(self, features: np.ndarray, targets: np.ndarray) -> Gaussians:
        # Pixels share a unit, and so do a layer's activations. A user's own features may not.
        is_layer = bool(self.networks_) or self._model.backbone is not None
        own_units = not is_layer and len(self.input_shape_) == 1
        return Gaussians.fit(features, targets, own_units=own_units)

    def _minds_units(self) -> bool:
        return self.model is not None and super()._minds_units()

    def _distances(self, inputs: torch.Tensor) -> np.ndarray:
        """(N, layers)."""
        pairs = zip(self.gaussians_, self._layers(inputs), strict=True)
        return np.stack([g.squared_distances(layer).min(axis=1) for g, layer in pairs], axis=1)

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return self._distances(inputs).mean(axis=1)

    def _state(self) -> Arrays:
        state = super()._state() | {"layers": np.array(len(self.gaussians_))}
        for layer, gaussians in enumerate(self.gaussians_):
            state |= prefixed(f"layer{layer}", asdict(gaussians))
        return state

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        layers = range(int(state["layers"]))
        self.gaussians_ = [Gaussians(**under(f"layer{layer}", state)) for layer in layers]


class RelativeMahalanobis(Mahalanobis):
    r"""The score is the distance to the nearest class less that to all, in the last features z.

    .. math:: s(x) = \min_c D_c(z) - D_0(z)

    Each D is a squared Mahalanobis distance: to class c, or under one Gaussian for all classes
    (Ren et al., 2021).
    """

    name = "relative-mahalanobis"
    labels_only_train = False

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_encoder(inputs, targets)
        features = self._layers(inputs)[-1]
        one_class = np.zeros_like(targets)
        self.gaussians_ = [self._gaussians(features, targets), self._gaussians(features, one_class)]

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        features = self._layers(inputs)[-1]
        by_class, overall = (g.squared_distances(features).min(axis=1) for g in self.gaussians_)
        return by_class - overall
