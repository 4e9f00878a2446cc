"""The scores that are a plain function of one classifier's logits."""

from __future__ import annotations

import numpy as np
import torch

from ood_lib.detectors.ensemble import uncertainty
from ood_lib.detectors.shared.classifiers import ClassifierDetector


class MSP(ClassifierDetector):
    r"""The score is the doubt in one classifier's softmax output p (Hendrycks and Gimpel, 2017).

    .. math:: s(x) = 1 - \max_c p_c(x)

    Examples
    --------
    >>> from ood_lib import load_setting, metrics
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> detector = MSP(epochs=30).fit(data.train_images, data.train_labels)
    >>> metrics.auroc(data.is_ood, detector.ood_score(data.test_images)) > 0.8
    True
    """

    name = "msp"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return uncertainty(self._probabilities(inputs), "max-probability")


class MaxLogit(ClassifierDetector):
    r"""The score is minus the largest of one classifier's logits f (Hendrycks et al., 2022).

    .. math:: s(x) = -\max_c f_c(x)
    """

    name = "maxlogit"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).amax(1).numpy()


class Energy(ClassifierDetector):
    r"""The score is the energy of one classifier's logits f (Liu et al., 2020).

    .. math:: s(x) = -\log \sum_c \exp f_c(x)
    """

    name = "energy"
    labels_only_train = True

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -self._logits(inputs).logsumexp(1).numpy()
