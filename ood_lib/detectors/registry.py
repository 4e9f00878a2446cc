"""Detectors by name."""

from __future__ import annotations

import inspect
from typing import Any

from ood_lib.detectors.base import Detector
from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.knn import KNN
from ood_lib.detectors.mahalanobis import Mahalanobis
from ood_lib.detectors.msp import MSP
from ood_lib.detectors.reto import RETO
from ood_lib.errors import check_choice

_CLASSES: list[type[Detector]] = [
    RETO,
    KernelRETO,
    Ensemble,
    MSP,
    KNN,
    Mahalanobis,
]
DETECTORS = {detector.name: detector for detector in _CLASSES}


def settings_of(name: str) -> list[str]:
    check_choice("detector", name, DETECTORS)
    return list(inspect.signature(DETECTORS[name]).parameters)


def make_detector(name: str, **settings: Any) -> Detector:
    known = settings_of(name)
    for setting in settings:
        check_choice(f"{name} setting", setting, known)
    return DETECTORS[name](**settings)


load = Detector.load
