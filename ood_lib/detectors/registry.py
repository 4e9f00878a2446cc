"""Detectors by name."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from ood_lib.detectors.shared.base import Detector
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.detectors.shared.saving import DEFINED
from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.plugins import imported, is_ours
from ood_lib.training.model import Model

Subclass = TypeVar("Subclass", bound=type[Detector])

# A new file in this folder is found without being listed. A base class has no name of its own.
for module in pkgutil.iter_modules([str(Path(__file__).parent)], "ood_lib.detectors."):
    importlib.import_module(module.name)
DETECTORS = {
    kind.name: kind
    for kind in DEFINED.values()
    if issubclass(kind, Detector) and is_ours(kind) and kind.name != kind.__name__
}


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
    >>> from ood_lib import MSP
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


def settings_for_trained(kind: type[Detector], trained: Any) -> dict[str, Any]:
    """Those that use ``trained`` as it is. Empty without one, or where one is of no use."""
    if trained is None or not issubclass(kind, ClassifierDetector):
        return {}
    if not isinstance(trained, nn.Module | Model):
        raise InputError("trained takes an nn.Module. For a file of weights, use checkpoint.")
    return kind._settings_for_trained(trained)


def make_detector(name: str, *, trained: Any = None, **settings: Any) -> Detector:
    """A detector by its name.

    Parameters
    ----------
    name : str
        One that ``ood-lib list`` shows, or "module:Class".
    trained : nn.Module or what ``classifier`` returns, optional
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
        if not (as_it_is := settings_for_trained(kind, trained)):
            raise InputError(f"{name} does not work from one classifier. Use msp, energy or reto.")
        if both := sorted(as_it_is.keys() & settings.keys()):
            raise InputError(f"trained uses the network as it is. Leave out {both[0]}.")
        settings |= as_it_is
    return kind(**settings)


load = Detector.load
