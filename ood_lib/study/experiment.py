"""From a notebook's parameters to data, detectors and rows of a result table."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ood_lib.data.outliers import load_outliers
from ood_lib.data.settings import Setting, load_setting
from ood_lib.detectors.base import Detector, check_model
from ood_lib.detectors.registry import DETECTORS, detector_class, make_detector, settings_of
from ood_lib.errors import InputError, as_number, check_choice, check_seed
from ood_lib.metrics import all_metrics
from ood_lib.study.outcomes import fit_on, outcome_of

__all__ = ["Experiment", "as_list", "fit_on"]

VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "reto-pretrained": ("reto", {"init": "pretrained"}),
    "ensemble-max-probability": ("ensemble", {"statistic": "max-probability"}),
    "outlier-exposure-oracle": ("outlier-exposure", {}),  # may see the test's kind of outlier
}
DATA_FIELDS = ("train_size", "test_size", "ood_ratio", "resize", "image_size")
ORACLE_OUTLIERS = 1000


def as_list(value: Any) -> list[Any]:
    """``-p seeds 3``, ``-p seeds 0,1`` and ``-p seeds [0,1]`` all mean a list."""
    if isinstance(value, str):
        items = (item.strip(" '\"") for item in value.strip("[]").split(","))
        return [int(item) if item.isdecimal() else item for item in items if item]
    return list(value) if isinstance(value, Sequence) else [value]


def check_method(method: str) -> None:
    if ":" not in str(method):  # else it is module:Class, which is checked when it is imported
        check_choice("detector", method, [*DETECTORS, *VARIANTS])


def as_mapping(name: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{name} must hold 'name: value' entries, not {value!r}.")
    return dict(value or {})


@dataclass
class Experiment:
    """``epochs``, ``learning_rate`` and ``recipe`` apply to every training from scratch.

    ``per_detector`` maps a detector's name to fields, or to settings of its own, for it alone.
    ``data_seed`` draws the images of every run, which then differ by their training alone.
    """

    id_data: str
    ood_data: str
    model: str | None = None
    seeds: Sequence[int] = (0,)
    members: int | None = None
    train_size: int | None = None
    test_size: int | None = None
    ood_ratio: float | None = None
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    fine_tune_epochs: int | None = None
    fine_tune_rate: float | None = None
    stop_on: str | None = None
    device: str | None = None
    fine_tune_size: int | None = None
    validation_share: float | None = None
    recipe: Mapping[str, Any] | None = None
    checkpoint: Any = None
    patience: int | None = None
    max_steps: int | None = None
    outliers: str | None = None
    resize: str | None = None
    image_size: int | None = None
    per_detector: Mapping[str, Mapping[str, Any]] | None = None
    data_seed: int | None = None

    def __post_init__(self) -> None:
        self.seeds = as_list(self.seeds)
        if not self.seeds:
            raise InputError("seeds is empty. Give at least one, as in [0].")
        for seed in self.seeds:
            check_seed(seed)
        if self.data_seed is not None:
            check_seed(self.data_seed)
        for name in ("learning_rate", "fine_tune_rate", "ood_ratio"):
            setattr(self, name, as_number(getattr(self, name)))
        for method in as_mapping("per_detector", self.per_detector):
            check_method(method)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Experiment:
        """A notebook that runs several settings names its data in each of them."""
        given = {f.name: parameters[f.name] for f in fields(cls) if f.name in parameters}
        return cls(given.pop("id_data", ""), given.pop("ood_data", ""), **given)

    def changed(self, changes: Mapping[str, Any]) -> Experiment:
        """Entries of ``recipe`` are added to those that are there; all else is replaced."""
        for name in changes:
            check_choice("parameter", name, [field.name for field in fields(self)])
        if changes.get("recipe"):
            recipe = as_mapping("recipe", self.recipe) | as_mapping("recipe", changes["recipe"])
            changes = {**changes, "recipe": recipe}
        return replace(self, **changes)

    def setting(self, seed: int | None = None) -> Setting:
        options = {name: getattr(self, name) for name in DATA_FIELDS}
        return load_setting(self.id_data, self.ood_data, seed=self.drawing_seed(seed), **options)

    def drawing_seed(self, seed: int | None = None) -> int:
        return next(each for each in (self.data_seed, seed, *self.seeds) if each is not None)

    def detector(self, method: str, seed: int, **extra: Any) -> Detector:
        """Unfitted, with its settings checked."""
        check_method(method)
        experiment, own = self._for(method)
        name, variant = VARIANTS.get(method, (method, {}))
        own = variant | own | extra
        settings = experiment._shared_settings(name, own.get("init")) | {"seed": seed}
        known = settings_of(name)
        chosen: dict[str, Any] = {k: v for k, v in settings.items() if k in known and v is not None}
        detector = make_detector(name, **chosen | own)
        detector.seed = own.get("seed", seed)  # also where the constructor takes none
        detector._check_settings()
        return detector

    def _for(self, method: str) -> tuple[Experiment, dict[str, Any]]:
        own = as_mapping(f"per_detector: {method}", (self.per_detector or {}).get(method))
        if unfair := set(own) & {"id_data", "ood_data", "seeds", "data_seed", *DATA_FIELDS}:
            raise InputError(f"All detectors get the same data. Take {min(unfair)} from {method}.")
        shared = {field.name: own.pop(field.name) for field in fields(self) if field.name in own}
        return self.changed(shared), {name: as_number(value) for name, value in own.items()}

    def _shared_settings(self, name: str, init: str | None) -> dict[str, Any]:
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        settings["outliers"] = None  # a name here, and images there
        if self.model is not None:
            check_model(self.model)  # also for a detector that ignores it
            settings["model"] = detector_class(name).nearest_model(self.model)
        if (init or getattr(detector_class(name), "init", None)) == "pretrained":
            settings["pretrain_epochs"], settings["epochs"] = self.epochs, self.fine_tune_epochs
            settings["pretrain_rate"] = self.learning_rate
            settings["learning_rate"] = self.fine_tune_rate
        return settings

    def outlier_name(self, method: str, detector: Detector) -> str | None:
        if not detector.needs_outliers:
            return None
        return self.ood_data if detector.is_oracle else self._for(method)[0].outliers

    def give_outliers(self, method: str, detector: Detector, setting: Setting) -> None:
        if (name := self.outlier_name(method, detector)) is None or detector.outliers is not None:
            return
        count = self.fine_tune_size or len(setting.train_images)
        detector.outliers = load_outliers(
            name,
            setting,
            count=min(count, ORACLE_OUTLIERS) if detector.is_oracle else count,
            seed=detector.seed,
            resize=self.resize,
            oracle=method.endswith("-oracle"),
        )

    def describe(self, method: str, detector: Detector, setting: Setting) -> dict[str, Any]:
        """The columns that say where a figure came from."""
        return {
            "id_data": self.id_data,
            "ood_data": self.ood_data,
            "train_size": len(setting.train_images),
            "test_size": len(setting.test_images),
            "ood_ratio": round(float(setting.is_ood.mean()), 4),
            "detector": method,
            "model": str(detector.model or "none"),
            "seed": detector.seed,
        }

    def evaluate(
        self, method: str, detector: Detector, setting: Setting
    ) -> tuple[dict[str, Any], np.ndarray]:
        """A result row and the scores. ``seconds`` is short when the cache had them."""
        started = time.perf_counter()
        self.give_outliers(method, detector, setting)
        outcome = outcome_of(detector, setting)
        seconds = round(time.perf_counter() - started, 2)
        accuracy = None
        if outcome.predicted is not None:
            known = ~setting.is_ood
            accuracy = float(np.mean(outcome.predicted[known] == setting.test_labels[known]))
        measured = all_metrics(setting.is_ood, outcome.scores)
        measured_too = {"id_accuracy": accuracy, "seconds": seconds}
        return self.describe(method, detector, setting) | measured | measured_too, outcome.scores
