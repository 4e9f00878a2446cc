"""Out-of-distribution detection in images.

The names in ``__all__``, and ``ood_lib.metrics``, are the public interface. They load on first
use, so that importing the package does not import torch.
"""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ood_lib import metrics as metrics
    from ood_lib.data.settings import load_setting as load_setting
    from ood_lib.detectors.base import Detector as Detector
    from ood_lib.detectors.classifiers import ClassifierDetector as ClassifierDetector
    from ood_lib.detectors.ensemble import Ensemble as Ensemble
    from ood_lib.detectors.kernel_reto import KernelRETO as KernelRETO
    from ood_lib.detectors.knn import KNN as KNN
    from ood_lib.detectors.logit_scores import MSP as MSP
    from ood_lib.detectors.mahalanobis import Mahalanobis as Mahalanobis
    from ood_lib.detectors.registry import load as load
    from ood_lib.detectors.registry import make_detector as make_detector
    from ood_lib.detectors.registry import register_detector as register_detector
    from ood_lib.detectors.reto import RETO as RETO
    from ood_lib.errors import InputError as InputError
    from ood_lib.features.backbones import frozen as frozen
    from ood_lib.screening.calibrated import CalibratedDetector as CalibratedDetector
    from ood_lib.screening.calibrated import calibrate as calibrate
    from ood_lib.screening.detect import detect as detect
    from ood_lib.viz.history import history as history
    from ood_lib.viz.leaderboard import compare_detectors as compare_detectors

__version__ = "0.1.0"

# An idle OpenMP thread spins for milliseconds, on the core that its partner needs while another
# program is busy. OpenMP reads these when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "0")

_HOMES = {
    "detect": "screening.detect",
    "calibrate": "screening.calibrated",
    "history": "viz.history",
    "compare_detectors": "viz.leaderboard",
    "CalibratedDetector": "screening.calibrated",
    "Detector": "detectors.base",
    "ClassifierDetector": "detectors.classifiers",
    "register_detector": "detectors.registry",
    "frozen": "features.backbones",
    "RETO": "detectors.reto",
    "KernelRETO": "detectors.kernel_reto",
    "Ensemble": "detectors.ensemble",
    "MSP": "detectors.logit_scores",
    "KNN": "detectors.knn",
    "Mahalanobis": "detectors.mahalanobis",
    "make_detector": "detectors.registry",
    "load": "detectors.registry",
    "load_setting": "data.settings",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return importlib.import_module("ood_lib.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'ood_lib' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ood_lib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "metrics"]
