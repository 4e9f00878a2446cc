"""ReAct: rectified activations."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import logsumexp

from ood_lib.detectors.last_layer import LastLayerDetector
from ood_lib.errors import check_share
from ood_lib.storage import Arrays


@dataclass(eq=False, repr=False)
class ReAct(LastLayerDetector):
    """The score is -log sum exp(W min(z, c) + b): the energy, with the features capped.

    The cap c is a quantile of all the known images' activations (Sun et al., 2021).
    """

    name = "react"
    labels_only_train = True

    quantile: float = field(default=0.9, kw_only=True)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_share("quantile", self.quantile)

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        self._fit_classifier(inputs, targets)
        self.cap_ = float(np.quantile(self._features(inputs), self.quantile))

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        return -logsumexp(self._logits_of(np.minimum(self._features(inputs), self.cap_)), axis=1)

    def _state(self) -> Arrays:
        return super()._state() | {"cap": np.array(self.cap_)}

    def _restore(self, state: Arrays) -> None:
        super()._restore(state)
        self.cap_ = float(state["cap"])
