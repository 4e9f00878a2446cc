"""ViM: virtual-logit matching."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import InputError, check_count


class ViM(ClassifierDetector):
    r"""The score is the energy, plus the length of the features r outside their principal space.

    .. math:: s(x) = a \|r\| - \log \sum_c \exp f_c(x)

    On known images, the factor a gives the first term the same mean as the largest logit (Wang et
    al., 2022).

    Parameters
    ----------
    dimensions : int, optional
        Of the principal space. By default, half of those in which the known features vary.
    """

    name = "vim"
    labels_only_train = True
    _saved_arrays = ("origin", "projection")

    dimensions: int | None = setting(None, check_count)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        features, layer = self._features(inputs), self.last_layer()
        origin = -torch.linalg.pinv(layer.weight) @ layer.bias
        centred = features - origin
        variances, axes = torch.linalg.eigh(centred.T @ centred)
        # Dead units would otherwise fill the residual space, and leave nothing in it to measure.
        varying = int((variances > 1e-10 * variances[-1]).sum())
        dimensions = self.dimensions or max(1, varying // 2)
        if dimensions >= len(axes):
            raise InputError(f"There are {len(axes)} features. Set dimensions below that.")
        residual_axes = axes[:, : len(axes) - dimensions]
        length = (centred @ residual_axes).norm(dim=1).mean().clamp(min=1e-12)
        scale = layer(features).amax(1).mean().abs() / length
        self.origin_ = origin.numpy()
        self.projection_ = (scale * residual_axes).contiguous().numpy()

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        features = self._features(inputs)
        virtual_logit = np.linalg.norm((features.numpy() - self.origin_) @ self.projection_, axis=1)
        return virtual_logit - self.last_layer()(features).logsumexp(1).numpy()
