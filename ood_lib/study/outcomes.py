"""A detector's scores on a setting, cached, so that a notebook's second run computes nothing."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from ood_lib.cache import cached
from ood_lib.data.caching import stamp
from ood_lib.data.settings import Setting
from ood_lib.detectors.base import Detector
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.device import arithmetic_of
from ood_lib.features.backbones import find_backbone, is_backbone
from ood_lib.models.networks import NETWORKS
from ood_lib.plugins import PACKAGE, is_ours, our_source
from ood_lib.storage import Arrays, cache_dir, digest
from ood_lib.training.augment import AUGMENTATIONS
from ood_lib.training.outside import checkpoint_path

VERSION = 1
# An edit to any file can change a score, but for those that only run notebooks or show results.
SHOWING = ("runner", "viz", "widgets", "notebooks", "params", "results")
MOST_FITTED = 6

_fitted: dict[str, Detector] = {}
_last_content: list[tuple[weakref.ref[Setting], tuple[str, str]]] = []


@dataclass(frozen=True)
class Outcome:
    scores: np.ndarray
    predicted: np.ndarray | None  # classes, from a detector that has a classifier


def fit_on(detector: Any, setting: Setting) -> Any:
    return detector.fit(setting.train_images, setting.train_labels, unlabeled=setting.test_images)


def outcome_of(detector: Detector, setting: Setting, use_cache: bool = True) -> Outcome:
    """The batch's scores and classes. Without the cache, ``detector`` itself ends up fitted."""
    fit = _fit_key(detector, setting) if use_cache else None

    def compute() -> Arrays:
        is_shared = fit is not None and not detector.needs_batch
        fitted = _fit_once(detector, setting, fit) if is_shared else fit_on(detector, setting)
        arrays = {"scores": fitted.ood_score(setting.test_images)}
        if isinstance(fitted, ClassifierDetector) and fitted.networks_:
            arrays["predicted"] = fitted.predict_proba(setting.test_images).argmax(axis=1)
        return arrays

    arrays = cached("scores", [VERSION, fit, _content(setting)[1]], compute) if fit else compute()
    classes = np.unique(setting.train_labels)
    return Outcome(arrays["scores"], classes[arrays["predicted"]] if len(arrays) > 1 else None)


def _fit_once(detector: Detector, setting: Setting, fit: str | None) -> Any:
    """A detector that never sees the batch serves every batch."""
    key = digest(fit, cache_dir())
    if key not in _fitted:
        # A copy, because the caller may change or refit its own.
        _fitted[key] = fit_on(type(detector)(**detector.get_params(deep=False)), setting)
        for oldest in list(_fitted)[:-MOST_FITTED]:
            del _fitted[oldest]
    return _fitted[key]


def _fit_key(detector: Detector, setting: Setting) -> str | None:
    """None where the code is not ours, and so can change unseen."""
    settings, model, device = detector.get_params(deep=False), detector.model, detector._device()
    parts: list[Any] = [type(detector), *AUGMENTATIONS.values()]
    if is_backbone(model):
        settings["model"] = find_backbone(model).cache_name(device)
    elif model is not None:
        parts.append(NETWORKS.get(model))
    if not all(map(is_ours, parts)):
        return None
    outliers = settings.pop("outliers", None)
    weights = [] if (given := settings.get("checkpoint")) is None else [checkpoint_path(given)]
    code = [detector.name, _code_digest(), stamp(weights)]
    return digest(settings, arithmetic_of(device), code, outliers, _content(setting)[0])


def _content(setting: Setting) -> tuple[str, str]:
    """Digests of the training set and the batch. Many detectors in a row ask for one setting."""
    if not _last_content or _last_content[0][0]() is not setting:
        digests = digest(setting.train_images, setting.train_labels), digest(setting.test_images)
        _last_content[:] = [(weakref.ref(setting), digests)]
    return _last_content[0][1]


@functools.cache
def _code_digest() -> str:
    folders = (path.name for path in PACKAGE.iterdir() if path.is_dir())
    return digest(
        our_source("*.py", *(f"{name}/**/*.py" for name in folders if name not in SHOWING))
    )
