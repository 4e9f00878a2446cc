"""Mahalanobis, tuned on the very outliers that it is tested on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ood_lib.detectors.tuned_mahalanobis import TunedMahalanobis


@dataclass(eq=False, repr=False)
class MahalanobisOracle(TunedMahalanobis):
    """An oracle: the step and the layer weights are tuned on examples of the unknown images.

    This is the protocol of Lee et al. (2018). ``outliers`` must be apart from the test set.
    """

    name = "mahalanobis-oracle"
    needs_outliers = True
    is_oracle = True

    outliers: Any = field(default=None, kw_only=True)

    def _layer_weights(self, known: np.ndarray, other: np.ndarray, held: np.ndarray) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression  # slow to import

        both = np.concatenate([known, other])
        regression = LogisticRegression(C=100, max_iter=1000)
        return regression.fit(both, np.arange(len(both)) >= len(known)).coef_[0]
