"""From a notebook's parameters to data, detectors and rows of a result table."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ood_lib.data.settings import Setting, load_setting
from ood_lib.detectors.base import Detector, check_model
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.registry import DETECTORS, make_detector, settings_of
from ood_lib.errors import InputError, check_choice, check_seed
from ood_lib.metrics import all_metrics

VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "reto-pretrained": ("reto", {"init": "pretrained"}),
    "ensemble-max-probability": ("ensemble", {"statistic": "max-probability"}),
}


def as_list(value: Any) -> list[Any]:
    """``-p seeds 3``, ``-p seeds 0,1`` and ``-p seeds [0,1]`` all mean a list."""
    if isinstance(value, str):
        items = (item.strip(" '\"") for item in value.strip("[]").split(","))
        return [int(item) if item.isdecimal() else item for item in items if item]
    return list(value) if isinstance(value, Sequence) else [value]


@dataclass
class Experiment:
    """``epochs`` and ``learning_rate`` apply to every training from scratch."""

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

    def __post_init__(self) -> None:
        self.seeds = as_list(self.seeds)
        if not self.seeds:
            raise InputError("seeds is empty. Give at least one, as in [0].")
        for seed in self.seeds:
            check_seed(seed)
        for name in ("learning_rate", "fine_tune_rate", "ood_ratio"):
            if isinstance(getattr(self, name), str):  # YAML reads 1e-3 as text
                with suppress(ValueError):
                    setattr(self, name, float(getattr(self, name)))

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Experiment:
        return cls(**{f.name: parameters[f.name] for f in fields(cls) if f.name in parameters})

    def setting(self, seed: int | None = None) -> Setting:
        return load_setting(
            self.id_data,
            self.ood_data,
            train_size=self.train_size,
            test_size=self.test_size,
            ood_ratio=self.ood_ratio,
            seed=self.seeds[0] if seed is None else seed,
        )

    def detector(self, method: str, seed: int, **extra: Any) -> Detector:
        """Unfitted, with its settings checked."""
        check_choice("detector", method, [*DETECTORS, *VARIANTS])
        if self.model is not None:  # also for a detector that ignores it
            check_model(self.model)
        name, variant = VARIANTS.get(method, (method, {}))
        settings = {
            "model": self.model,
            "members": self.members,
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "batch_size": self.batch_size,
            "stop_on": self.stop_on,
            "device": self.device,
            "seed": seed,
        }
        if variant.get("init") == "pretrained":
            settings["pretrain_epochs"], settings["pretrain_rate"] = self.epochs, self.learning_rate
            settings["epochs"], settings["learning_rate"] = (
                self.fine_tune_epochs,
                self.fine_tune_rate,
            )
        known = settings_of(name)
        chosen = {
            key: value for key, value in settings.items() if key in known and value is not None
        }
        detector = make_detector(name, **chosen, **variant, **extra)
        detector._check_settings()
        return detector

    def describe(self, method: str, detector: Detector, setting: Setting) -> dict[str, Any]:
        """The columns that say where a figure came from."""
        return {
            "id_data": self.id_data,
            "ood_data": self.ood_data,
            "train_size": len(setting.train_images),
            "test_size": len(setting.test_images),
            "ood_ratio": round(float(setting.is_ood.mean()), 4),
            "detector": method,
            "model": detector.model or "none",
            "seed": detector.seed,
        }

    def evaluate(
        self, method: str, detector: Detector, setting: Setting
    ) -> tuple[dict[str, Any], np.ndarray]:
        """A result row and the scores. ``seconds`` is short when the cache had the models."""
        started = time.perf_counter()
        scores = fit_on(detector, setting).ood_score(setting.test_images)
        seconds = round(time.perf_counter() - started, 2)
        accuracy = None
        if isinstance(detector, ClassifierDetector) and detector.networks_:
            known = ~setting.is_ood
            predicted = detector.predict(setting.test_images[known])
            accuracy = float(np.mean(predicted == setting.test_labels[known]))
        measured = all_metrics(setting.is_ood, scores) | {
            "id_accuracy": accuracy,
            "seconds": seconds,
        }
        return self.describe(method, detector, setting) | measured, scores


def fit_on(detector: Any, setting: Setting) -> Any:
    return detector.fit(setting.train_images, setting.train_labels, unlabeled=setting.test_images)
