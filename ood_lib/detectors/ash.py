"""ASH and SCALE: activation shaping, with and without pruning."""

from __future__ import annotations

import torch

from ood_lib.detectors.shared.base import setting
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.support.errors import check_share


class ASH(ClassifierDetector):
    r"""The score is the energy, with the small features set to 0 and the others scaled up.

    .. math:: s(x) = -\log \sum_c \exp (r W u + b)_c, \quad r = \exp \frac{\sum z}{\sum u}

    This is ASH-S (Djurisic et al., 2023). u is the input z of the last layer W, b, after pruning.

    Parameters
    ----------
    quantile : float, default 0.65
        The share of each image's features that counts as small.
    """

    name = "ash"
    labels_only_train = True

    quantile: float = setting(0.65, check_share)

    def _score(self, inputs: torch.Tensor) -> torch.Tensor:
        features = self._features(inputs)
        width = features.shape[1]
        values, columns = features.topk(max(1, width - round(width * self.quantile)))
        pruned = torch.zeros_like(features).scatter(1, columns, values)
        ratio = (features.sum(1) / values.sum(1)).nan_to_num(1, 1, 1)  # 0 / 0 where no unit fires
        shaped = self._to_scale(features, pruned) * ratio.exp()[:, None]
        return -self.last_layer()(shaped).logsumexp(1)

    def _to_scale(self, features: torch.Tensor, pruned: torch.Tensor) -> torch.Tensor:
        return pruned


class SCALE(ASH):
    r"""The score is the energy, with all features z scaled up as in ``ash``, and none set to 0.

    .. math:: s(x) = -\log \sum_c \exp (r W z + b)_c, \quad r = \exp \frac{\sum z}{\sum u}

    From Xu et al. (2024). The pruned features u are those of ``ash``.
    """

    name = "scale"

    def _to_scale(self, features: torch.Tensor, pruned: torch.Tensor) -> torch.Tensor:
        return features
