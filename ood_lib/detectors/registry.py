"""Detectors by name."""

from __future__ import annotations

from typing import Any, TypeVar

from torch import nn

from ood_lib.detectors.ash import ASH, SCALE
from ood_lib.detectors.autoencoder import GAN, VAE, Autoencoder
from ood_lib.detectors.base import Detector
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.dice import DICE
from ood_lib.detectors.discriminator import Discriminator
from ood_lib.detectors.dpn import DPN
from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.feature_knn import FeatureKNN
from ood_lib.detectors.gen import GEN
from ood_lib.detectors.gram import Gram
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.knn import KNN
from ood_lib.detectors.logit_scores import MSP, Energy, MaxLogit
from ood_lib.detectors.mahalanobis import Mahalanobis, RelativeMahalanobis
from ood_lib.detectors.mcd import MCD
from ood_lib.detectors.nnguide import NNGuide
from ood_lib.detectors.odin import ODIN
from ood_lib.detectors.outlier_exposure import OutlierExposure
from ood_lib.detectors.react import ReAct
from ood_lib.detectors.reto import RETO
from ood_lib.detectors.she import SHE
from ood_lib.detectors.tuned_mahalanobis import MahalanobisOracle, MahalanobisTransductive
from ood_lib.detectors.vim import ViM
from ood_lib.errors import InputError, check_choice
from ood_lib.plugins import imported, is_ours

Subclass = TypeVar("Subclass", bound=type[Detector])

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
    ASH,
    SCALE,
    DICE,
    GEN,
    SHE,
    NNGuide,
]
DETECTORS = {detector.name: detector for detector in _CLASSES}


def register_detector(detector: Subclass) -> Subclass:
    """A class decorator: from then on, the class's ``name`` serves wherever ours do.

    Parameters
    ----------
    detector : subclass of Detector
        Its ``name`` must not be one of ours.

    Returns
    -------
    type
        The class, unchanged.

    Examples
    --------
    >>> @register_detector
    ... class Doubt(MSP):
    ...     name = "doubt"
    >>> make_detector("doubt", epochs=3)
    Doubt(epochs=3)
    >>> del DETECTORS["doubt"]
    """
    _check_class(detector, repr(detector))
    if is_ours(DETECTORS.get(detector.name)) and DETECTORS[detector.name] is not detector:
        raise InputError(f"A detector of ours is named {detector.name}. Give yours another name.")
    DETECTORS[detector.name] = detector
    return detector


def detector_class(name: str) -> type[Detector]:
    """By its name, or as ``module:Class``."""
    if isinstance(name, str) and ":" in name:
        return _check_class(imported(name), name)
    check_choice("detector", name, DETECTORS)
    return DETECTORS[name]


def _check_class(found: Any, name: str) -> type[Detector]:
    if not (isinstance(found, type) and issubclass(found, Detector)):
        raise InputError(f"{name} is not a detector's class. Subclass ood_lib.Detector.")
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"{name} lacks {' and '.join(missing)}. Write what it lacks.")
    return found


def settings_of(name: str) -> list[str]:
    return detector_class(name)._get_param_names()


def make_detector(name: str, *, trained: nn.Module | None = None, **settings: Any) -> Detector:
    """A detector by its name.

    Parameters
    ----------
    name : str
        One that ``ood-lib list`` shows, or "module:Class".
    trained : nn.Module, optional
        A classifier of your own, which is used as it is, in place of ``model``.
    **settings
        The detector's arguments, which ``help(type(make_detector(name)))`` lists.

    Returns
    -------
    Detector
        Not yet fitted.

    Examples
    --------
    >>> make_detector("react", model="cnn", quantile=0.95)
    ReAct(model='cnn', quantile=0.95)
    """
    kind, known = detector_class(name), settings_of(name)
    for setting in settings:
        check_choice(f"{name} setting", setting, known)
    if trained is not None:
        if not isinstance(trained, nn.Module):
            raise InputError("trained takes an nn.Module. For a file of weights, use checkpoint.")
        if not issubclass(kind, ClassifierDetector) or issubclass(kind, Ensemble):
            raise InputError(f"{name} does not work from one classifier. Use msp, energy or reto.")
        as_it_is = {"model": trained, **kind.without_training}
        if both := sorted(as_it_is.keys() & settings.keys()):
            raise InputError(f"trained uses the network as it is. Leave out {both[0]}.")
        settings |= as_it_is
    return kind(**settings)


load = Detector.load
