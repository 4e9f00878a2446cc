"""From a notebook's parameters to its data and its detectors."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from torch import nn

from ood_lib.data.outliers import load_outliers
from ood_lib.data.selection import select
from ood_lib.data.settings import Setting, load_setting
from ood_lib.detectors.autoencoder import Autoencoder
from ood_lib.detectors.base import Detector, check_model
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.registry import (
    DETECTORS,
    detector_class,
    make_detector,
    settings_for_trained,
    settings_of,
)
from ood_lib.errors import InputError, as_number, check_choice, check_seed
from ood_lib.features.backbones import input_side
from ood_lib.models.networks import is_network
from ood_lib.models.parts import Network

VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "reto-pretrained": ("reto", {"init": "pretrained"}),
    "ensemble-max-probability": ("ensemble", {"statistic": "max-probability"}),
    "outlier-exposure-oracle": ("outlier-exposure", {}),  # may see the test's kind of outlier
}
DATA_FIELDS = ("train_size", "test_size", "ood_ratio", "resize", "image_size")
ORACLE_OUTLIERS = 1000


def as_list(value: Any) -> list[Any]:
    """``-p seeds 3``, ``-p seeds 0,1`` and ``-p seeds [0,1]`` all mean a list.

    >>> as_list(3), as_list("0,1")
    ([3], [0, 1])
    """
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
    """One setting and the detectors to run on it. The arguments are those of a params file.

    An argument left at None takes all images, or the model's own recipe.

    Parameters
    ----------
    id_data, ood_data : str
        The known and the unknown images: a data name such as ``"cifar10:0-4"``, or a path.
    model : str, optional
        The network or frozen backbone that the detectors share.
    seeds : list of int
        Each draws the images and starts the trainings of one repetition.
    data_seed : int, optional
        Draws the images for all seeds, which then differ by their training alone.
    train_size, test_size, ood_ratio, resize, image_size : optional
        As in ``load_setting``.
    detectors : list or dict
        Names, or unfitted detectors, which keep all their own settings but the seed. A dict
        gives each a name of your choice.
    trained : nn.Module, optional
        A classifier that every detector which works from one classifier uses as it is.
    members, stop_on, patience : optional
        As in ``RETO``.
    epochs, learning_rate, recipe, checkpoint : optional
        Of every training from scratch.
    fine_tune_epochs, fine_tune_rate, fine_tune_size : optional
        Of every fine-tuning.
    batch_size, validation_share, max_steps, device : optional
        Of both kinds of training.
    outliers : str, optional
        The data for detectors that train on known outliers. By default, crops of photographs.
    per_detector : dict, optional
        From a detector's name to any of the above, or to settings of its own, for it alone.
    labels : dict
        Further columns for each row of results.

    Examples
    --------
    >>> experiment = Experiment("digits:0-4", "digits:5-9", "mlp", epochs=3)
    >>> experiment.detector("reto", seed=0).epochs
    3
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
    detectors: Any = ()
    trained: nn.Module | None = None
    labels: Mapping[str, Any] = field(default_factory=dict)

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
        self.detectors = _by_name(self.detectors)
        for method in as_mapping("per_detector", self.per_detector):
            check_method(method)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Experiment:
        """Of ``parameters``, those that are an experiment's. Its settings may name the data."""
        given = {name: parameters[name] for name in PARAMETERS if name in parameters}
        return cls(given.pop("id_data", ""), given.pop("ood_data", ""), **given)

    def changed(self, changes: Mapping[str, Any], **labels: Any) -> Experiment:
        """A copy with other parameters and further labels. ``recipe`` is merged, not replaced."""
        for name in changes:
            check_choice("parameter", name, [*PARAMETERS, "trained"])
        if changes.get("recipe"):
            recipe = as_mapping("recipe", self.recipe) | as_mapping("recipe", changes["recipe"])
            changes = {**changes, "recipe": recipe}
        return replace(self, **changes, labels={**self.labels, **labels})

    def setting(self, seed: int | None = None) -> Setting:
        """The images of one seed; by default, of the first."""
        options = {name: getattr(self, name) for name in DATA_FIELDS}
        with warnings.catch_warnings():  # the setting's note says it
            warnings.filterwarnings("ignore", ".* is a partial copy")
            seed = self.drawing_seed(seed)
            return load_setting(
                self.id_data, self.ood_data, seed=seed, model_side=self._model_side(), **options
            )

    def _model_side(self) -> int | None:
        """The size at which to read photos, if ``image_size`` does not say."""
        is_foreign = self.trained is not None and not isinstance(self.trained, Network)
        lacks_size = is_foreign and self.image_size is None
        if lacks_size and select(self.id_data, None, None).source.is_shrunk:
            raise InputError(
                f"The images of {self.id_data} would be shrunk, and a module does not say which "
                "size it was trained at. Give that side, as in image_size=224."
            )
        models = [each.model for each in self.detectors.values() if isinstance(each, Detector)]
        return max(filter(None, map(input_side, [self.model, *models])), default=None)

    def drawing_seed(self, seed: int | None = None) -> int:
        return next(each for each in (self.data_seed, seed, *self.seeds) if each is not None)

    def detector(self, method: str, seed: int, **extra: Any) -> Detector:
        """The detector of this name, unfitted and with its settings checked."""
        given = self.detectors.get(method, method)
        if isinstance(given, Detector):
            detector = type(given)(**given.get_params(deep=False) | extra)
            detector.seed = seed
            if given.model == ClassifierDetector.model:  # it was given none of its own
                for name, value in settings_for_trained(type(given), self.trained).items():
                    setattr(detector, name, value)
        else:
            detector = self._from_name(given, seed, extra)
        detector._check_settings()
        return detector

    def _from_name(self, method: str, seed: int, extra: Mapping[str, Any]) -> Detector:
        check_method(method)
        experiment, own = self._for(method)
        name, variant = VARIANTS.get(method, (method, {}))
        kind, own = detector_class(name), {**variant, **own, **extra}
        fixed = settings_for_trained(kind, self.trained)
        shared = experiment._shared_settings(kind, (own | fixed).get("init")) | {"seed": seed}
        known = settings_of(name)
        chosen: dict[str, Any] = {k: v for k, v in shared.items() if k in known and v is not None}
        detector = make_detector(name, **chosen | own | fixed)
        detector.seed = own.get("seed", seed)  # also where the constructor takes none
        return detector

    def _for(self, method: str) -> tuple[Experiment, dict[str, Any]]:
        """The experiment as ``per_detector`` changes it, and the detector's own settings."""
        own = as_mapping(f"per_detector: {method}", (self.per_detector or {}).get(method))
        if unfair := set(own) & {"id_data", "ood_data", "seeds", "data_seed", *DATA_FIELDS}:
            raise InputError(f"All detectors get the same data. Take {min(unfair)} from {method}.")
        shared = {name: own.pop(name) for name in PARAMETERS if name in own}
        return self.changed(shared), {name: as_number(value) for name, value in own.items()}

    def _shared_settings(self, kind: type[Detector], init: str | None) -> dict[str, Any]:
        settings = {parameter: getattr(self, parameter) for parameter in PARAMETERS}
        settings["outliers"] = None  # a name here, and images there
        if self.model is not None:
            check_model(self.model)  # also for a detector that ignores it
            settings["model"] = _nearest_model(kind, self.model)
        if (init or getattr(kind, "init", None)) == "pretrained":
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
        model = detector.model
        return {
            **self.labels,
            "id_data": self.id_data,
            "ood_data": self.ood_data,
            "train_size": len(setting.train_images),
            "test_size": len(setting.test_images),
            "ood_ratio": round(float(setting.is_ood.mean()), 4),
            "detector": method,
            "model": type(model).__name__ if isinstance(model, nn.Module) else str(model or "none"),
            "seed": detector.seed,
        }


PARAMETERS = [each.name for each in fields(Experiment) if each.name not in ("trained", "labels")]


def _nearest_model(kind: type[Detector], model: str) -> str | None:
    """What a detector uses where the others use ``model``."""
    if not is_network(model):
        return model
    if issubclass(kind, Autoencoder):
        return "mlp" if model == "mlp" else "cnn"
    trains_none = kind.__init__ is Detector.__init__ and not kind.needs_model
    return None if trains_none else model


def _by_name(detectors: Any) -> dict[str, str | Detector]:
    if isinstance(detectors, Mapping):
        return dict(detectors)
    named: dict[str, str | Detector] = {}
    for detector in as_list(detectors):
        if isinstance(detector, type):
            raise InputError(f"detectors takes objects, not classes. Pass {detector.__name__}().")
        name = detector.name if isinstance(detector, Detector) else str(detector)
        if named.setdefault(name, detector) != detector:
            raise InputError(f"Two detectors are named {name}. Give a dict with a name for each.")
    return named
