"""Mahalanobis, tuned on the unlabelled batch."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

from ood_lib.detectors.tuned_mahalanobis import TunedMahalanobis

STEPS = 300
RATE = 1.0


class MahalanobisTransductive(TunedMahalanobis):
    """The layer weights come from a regression that tells known images from the batch.

    It is stopped where it takes the fewest held-out known images for the batch's, as in
    Appendix A.1 of Tifrea et al. (2020).

    They fit it on training images. We take held-out ones, whose distances are unbiased.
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
