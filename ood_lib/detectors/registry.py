"""Detectors by name."""

from __future__ import annotations

import inspect
from typing import Any

from ood_lib.detectors.autoencoder import Autoencoder
from ood_lib.detectors.base import Detector
from ood_lib.detectors.discriminator import Discriminator
from ood_lib.detectors.dpn import DPN
from ood_lib.detectors.energy import Energy
from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.feature_knn import FeatureKNN
from ood_lib.detectors.gan import GAN
from ood_lib.detectors.gram import Gram
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.knn import KNN
from ood_lib.detectors.mahalanobis import Mahalanobis
from ood_lib.detectors.mahalanobis_oracle import MahalanobisOracle
from ood_lib.detectors.mahalanobis_transductive import MahalanobisTransductive
from ood_lib.detectors.maxlogit import MaxLogit
from ood_lib.detectors.mcd import MCD
from ood_lib.detectors.msp import MSP
from ood_lib.detectors.odin import ODIN
from ood_lib.detectors.outlier_exposure import OutlierExposure
from ood_lib.detectors.react import ReAct
from ood_lib.detectors.relative_mahalanobis import RelativeMahalanobis
from ood_lib.detectors.reto import RETO
from ood_lib.detectors.vae import VAE
from ood_lib.detectors.vim import ViM
from ood_lib.errors import check_choice

_CLASSES: list[type[Detector]] = [
    RETO,
    KernelRETO,
    Ensemble,
    MSP,
    KNN,
    Mahalanobis,
    MahalanobisOracle,
    MahalanobisTransductive,
    OutlierExposure,
    DPN,
    MCD,
    Discriminator,
    ODIN,
    Autoencoder,
    VAE,
    GAN,
    MaxLogit,
    Energy,
    ReAct,
    Gram,
    ViM,
    FeatureKNN,
    RelativeMahalanobis,
]
DETECTORS = {detector.name: detector for detector in _CLASSES}


def settings_of(name: str) -> list[str]:
    check_choice("detector", name, DETECTORS)
    return list(inspect.signature(DETECTORS[name]).parameters)


def make_detector(name: str, **settings: Any) -> Detector:
    """The detector that ``ood-lib list`` shows under this name, unfitted."""
    known = settings_of(name)
    for setting in settings:
        check_choice(f"{name} setting", setting, known)
    return DETECTORS[name](**settings)


load = Detector.load
