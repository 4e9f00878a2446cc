"""The backbone and the detector that a model's name stands for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ood_lib.calibration import Scored
from ood_lib.detectors.base import Detector
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.reto import RETO
from ood_lib.errors import InputError
from ood_lib.features.backbones import DEFAULT_BACKBONE, find_backbone
from ood_lib.models.networks import NETWORKS

NETWORK_SIDE = 32


def backbone_for(model: str | None, has_pictures: bool) -> str | None:
    if not has_pictures:
        if model is not None:
            raise InputError("Feature vectors need no model. Leave it out, or give images.")
        return None
    if model in NETWORKS:
        return f"pixels@{NETWORK_SIDE}"
    return find_backbone(model or DEFAULT_BACKBONE).full_name


def detector_for(model: str | None, classes: int, seed: int, device: str | None) -> Detector:
    if model in NETWORKS and classes > 1:
        return RETO(model, seed=seed, device=device)
    return KernelRETO(None, seed=seed, device=device)


@dataclass(frozen=True)
class Scorer:
    """A detector that is fed feature vectors."""

    detector: Detector

    def fit(self, vectors: np.ndarray, targets: np.ndarray, pool: np.ndarray) -> Scorer:
        self.detector.fit(self._shaped(vectors), targets, unlabeled=self._shaped(pool))
        return self

    def score(self, vectors: np.ndarray) -> Scored:
        inputs = self._shaped(vectors)
        assert isinstance(self.detector, ClassifierDetector | KernelRETO)
        return Scored(self.detector.ood_score(inputs), self.detector.predict(inputs))

    def _shaped(self, vectors: np.ndarray) -> np.ndarray:
        """A network is trained on the pixel features, folded back into images in 0-1."""
        if self.detector.model not in NETWORKS:
            return vectors
        return (vectors.reshape(-1, 3, NETWORK_SIDE, NETWORK_SIDE) + 1) / 2
