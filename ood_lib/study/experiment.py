"""From a notebook's parameters to its data and its detectors."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import torch

from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.data.outliers import load_outliers
from ood_lib.data.selection import select
from ood_lib.data.settings import Setting, load_setting
from ood_lib.detectors.autoencoder import Autoencoder
from ood_lib.detectors.registry import DETECTORS, detector_class, settings_for_trained
from ood_lib.detectors.shared.base import Detector
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.detectors.shared.trained import OF_A_TRAINING
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.models.parts import Network
from ood_lib.support.errors import InputError, check_choice, check_seed
from ood_lib.support.plugins import name_of
from ood_lib.support.text import parse_value
from ood_lib.training.model import resolve

VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "reto-pretrained": ("reto", {"init": "pretrained"}),
    "ensemble-max-probability": ("ensemble", {"statistic": "max-probability"}),
    "outlier-exposure-oracle": ("outlier-exposure", {}),  # may see the test's kind of outlier
}
DATA_FIELDS = ("train_size", "test_size", "ood_ratio", "resize", "image_size")
# What a detector that first trains a classifier, and then fine-tunes it, calls these parameters.
IN_TWO_STAGES = {
    "epochs": "pretrain_epochs",
    "learning_rate": "pretrain_rate",
    "fine_tune_epochs": "epochs",
    "fine_tune_rate": "learning_rate",
}
ORACLE_OUTLIERS = 1000
EVERY_CORRUPTION = "+all@"


def as_list(value: Any) -> list[Any]:
    """``-p seeds 3``, ``-p seeds 0,1`` and ``-p seeds [0,1]`` all mean a list.

    >>> as_list(3), as_list("0,1")
    ([3], [0, 1])
    """
    if isinstance(value, str):
        items = (item.strip(" '\"") for item in value.strip("[]").split(","))
        return [parse_value(item) for item in items if item]
    return list(value) if isinstance(value, Sequence) else [value]


def each_name(names: Any) -> Iterator[str]:
    for name in map(str, names if isinstance(names, list) else [names]):
        kinds = CORRUPTIONS if EVERY_CORRUPTION in name else [""]
        yield from (name.replace(EVERY_CORRUPTION, f"+{kind}@") for kind in kinds)


def check_method(method: str) -> None:
    if ":" not in str(method):  # else it is module:Class, which is checked when it is imported
        check_choice("detector", method, [*DETECTORS, *VARIANTS])


def recordable(value: Any) -> Any:
    """What stands in a JSON record for another kind of value: images by number, code by name."""
    if isinstance(value, np.ndarray | torch.Tensor) and value.ndim > 1:
        return f"{len(value)} images"
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return value.tolist()
    return name_of(value) if callable(value) else str(value)


def settings_as_text(detector: Detector) -> str:
    """JSON. Once it is fitted, with the values that took the place of None."""
    given = (
        detector._settings_used() if hasattr(detector, "format_") else detector.get_params(False)
    )
    settings = {name: value for name, value in given.items() if value is not None}
    if validation := settings.get("validation"):
        settings["validation"] = f"{len(validation[1])} images"
    return json.dumps(settings, default=recordable)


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
        Names, or unfitted detectors. Those take the seed, and each argument here that they do not
        set themselves. A dict gives each a name of your choice.
    trained : nn.Module or list, optional
        A classifier that every detector which works from one classifier uses as it is; or one for
        each of ``seeds``.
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
        From a detector's name to any of the above, or to settings of its own, for it alone. A
        detector that you have renamed answers to both names.
    prepared : Setting, optional
        Images of your own making, in place of those that the data names and the seeds would draw.
    labels : dict
        Further columns for each row of results.

    Examples
    --------
    >>> experiment = Experiment("digits:0-4", "digits:5-9", "mlp", epochs=3)
    >>> experiment.detector("reto", seed=0).epochs
    3
    """

    id_data: str | None = None
    ood_data: str | None = None
    model: Any = None
    seeds: Sequence[int] = (0,)
    members: int | None = None
    train_size: int | None = None
    test_size: float | None = None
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
    image_size: Any = None
    per_detector: Mapping[str, Mapping[str, Any]] | None = None
    data_seed: int | None = None
    detectors: Any = ()
    trained: Any = None
    prepared: Setting | None = field(default=None, compare=False)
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
            setattr(self, name, parse_value(getattr(self, name)))
        self.detectors = _by_name(self.detectors)
        for name in as_mapping("per_detector", self.per_detector).keys() - self.detectors.keys():
            if name not in map(self._method, self.detectors):
                check_method(name)
        if isinstance(self.trained, list | tuple) and len(self.trained) != len(self.seeds):
            raise InputError(
                f"trained has {len(self.trained)} networks, for {len(self.seeds)} seeds. Give a "
                "network for each seed."
            )
        if self.prepared is not None:
            self.id_data, self.ood_data = self.prepared.id_data, self.prepared.ood_data
            if given := [name for name in DATA_FIELDS if getattr(self, name) is not None]:
                raise InputError(f"A prepared setting has its images. Leave out {given[0]}.")

    def changed(self, changes: Mapping[str, Any], **labels: Any) -> Experiment:
        """A copy with other parameters and further labels. ``recipe`` is merged, not replaced."""
        for name in changes:
            check_choice("parameter", name, [*PARAMETERS, "trained", "prepared"])
        changes = _overridden({"recipe": self.recipe}, changes)
        return replace(self, **changes, labels={**self.labels, **labels})

    def setting(self, seed: int | None = None) -> Setting:
        """The images of one seed; by default, of the first."""
        if self.prepared is not None:
            return self.prepared
        if not self.id_data or not self.ood_data:
            raise InputError("A setting lacks id_data or ood_data. Give both in each.")
        options = {name: getattr(self, name) for name in DATA_FIELDS}
        with warnings.catch_warnings():  # the setting's note says it
            warnings.filterwarnings("ignore", ".* is a partial copy")
            seed = self.drawing_seed(seed)
            return load_setting(
                self.id_data, self.ood_data, seed=seed, model_side=self._model_side(), **options
            )

    def _model_side(self) -> tuple[int, int] | None:
        """The size at which to read photos, if ``image_size`` does not say."""
        objects = [each for each in self.detectors.values() if isinstance(each, Detector)]
        trained = [self._trained_for(self.seeds[0])]
        trained += [
            d.model for d in objects if isinstance(d, ClassifierDetector) and d._is_trained()
        ]
        foreign = [resolve(each) for each in trained if not isinstance(each, Network | None)]
        lacks_size = self.image_size is None and not all(model.size for model in foreign)
        if lacks_size and select(str(self.id_data), None, None).source.is_shrunk:
            raise InputError(
                f"The images of {self.id_data} would be shrunk, and a module does not say which "
                "size it was trained at. Give that side, as in image_size=224."
            )
        models = [*foreign, *map(resolve, [self.model, *(each.model for each in objects)])]
        return max((model.size for model in models if model.size), default=None)

    def drawing_seed(self, seed: int | None = None) -> int:
        return next(each for each in (self.data_seed, seed, *self.seeds) if each is not None)

    def detector(self, label: str, seed: int, **extra: Any) -> Detector:
        """The detector of this name, unfitted and with its settings checked."""
        kind, own, taken = self._resolved(label, seed, extra)
        experiment = self._for(label)[0]
        shared = {setting: getattr(experiment, name) for name, setting in taken.items()}
        if shared.get("model") is not None:
            shared["model"] = _nearest_model(kind, shared["model"])
        settings = {name: value for name, value in shared.items() if value is not None} | own
        offered = kind._get_param_names()
        detector = kind(**{name: settings.pop(name) for name in offered if name in settings})
        # A subclass's constructor may hide inherited settings. Those that it leaves open count too.
        fixed = detector._own_settings().keys() - own.keys()
        for name in settings.keys() - fixed:
            setattr(detector, name, settings[name])
        detector.seed = own.get("seed", seed)
        detector._check_settings()
        return detector

    def used(self) -> dict[str, Any]:
        """The parameters that reach the data or a detector, with their values."""
        names = {"id_data", "ood_data", "seeds", "data_seed", "device", *DATA_FIELDS}
        for label in self.detectors:
            detector, own = self.detector(label, self.seeds[0]), self._entry_for(label)
            taken = self._resolved(label, self.seeds[0], {})[2]
            if isinstance(detector, ClassifierDetector) and not detector._trains():
                taken = {name: taken[name] for name in taken if taken[name] not in OF_A_TRAINING}
            if not (isinstance(detector, TwoStageDetector) and detector._fine_tunes()):
                taken.pop("fine_tune_size", None)
            names |= taken.keys() - (own.keys() - {"recipe"})
            if detector.needs_outliers and not detector.is_oracle and "outliers" not in own:
                names |= {"outliers", "fine_tune_size"}  # which limits their number
            names |= {"per_detector"} if own else set()
        values = {name: getattr(self, name) for name in PARAMETERS if name in names}
        return values | {"detectors": list(self.detectors)}

    def holds(self, name: str, value: Any) -> bool:
        """Whether that value is in force here, in whichever way it was typed."""
        if name == "ood_data":  # of which a list gives several experiments
            return str(self.ood_data) in each_name(value)
        return self.changed({name: value}) == self

    def _method(self, label: str) -> str:
        given = self.detectors.get(label, label)
        return given.name if isinstance(given, Detector) else given

    def _trained_for(self, seed: int) -> Any:
        if not isinstance(self.trained, list | tuple):
            return self.trained
        check_choice("seed", str(seed), map(str, self.seeds))
        return self.trained[self.seeds.index(seed)]

    def _entry_for(self, label: str) -> dict[str, Any]:
        entries, names = self.per_detector or {}, (self._method(label), label)
        first, second = (as_mapping(f"per_detector: {n}", entries.get(n)) for n in names)
        return _overridden(first, second)

    def _for(self, label: str) -> tuple[Experiment, dict[str, Any]]:
        """The experiment as ``per_detector`` changes it, and the detector's own settings."""
        own = self._entry_for(label)
        if unfair := set(own) & {"id_data", "ood_data", "seeds", "data_seed", *DATA_FIELDS}:
            raise InputError(f"All detectors get the same data. Take {min(unfair)} from {label}.")
        shared = {name: own.pop(name) for name in PARAMETERS if name in own}
        return self.changed(shared), {name: parse_value(value) for name, value in own.items()}

    def _resolved(
        self, label: str, seed: int, extra: Mapping[str, Any]
    ) -> tuple[type[Detector], dict[str, Any], dict[str, str]]:
        """The class, its own settings, and for each parameter that it takes, the setting's name."""
        given, (experiment, own) = self.detectors.get(label, label), self._for(label)
        if isinstance(given, Detector):
            kind = type(given)
            own |= {name: value for name, value in given._own_settings().items() if name != "seed"}
        else:
            check_method(given)
            name, variant = VARIANTS.get(given, (given, {}))
            kind, own = detector_class(name), variant | own
        defaults, own = kind._defaults(), own | dict(extra)
        for name in own.keys() - {"seed"}:
            check_choice(f"{kind.name} setting", name, defaults)
        if "model" not in own:
            own |= settings_for_trained(kind, self._trained_for(seed))
        model = resolve(own.get("model", experiment.model))  # checked even if it is not used
        settings = {name: name for name in PARAMETERS if name != "outliers"}  # a name, not images
        if "init" in defaults and (
            model.is_trained or own.get("init", defaults["init"]) == "pretrained"
        ):
            settings |= IN_TWO_STAGES
        return kind, own, {n: s for n, s in settings.items() if s in defaults and s not in own}

    def outlier_name(self, label: str, detector: Detector) -> str | None:
        if not detector.needs_outliers or detector.outliers is not None:
            return None
        return self.ood_data if detector.is_oracle else self._for(label)[0].outliers

    def is_oracle(self, label: str, detector: Detector) -> bool:
        """Whether it may see the test's kind of unknown image."""
        is_named_so = any(name.endswith("-oracle") for name in (label, self._method(label)))
        return detector.needs_outliers and (detector.is_oracle or is_named_so)

    def give_outliers(self, label: str, detector: Detector, setting: Setting) -> None:
        if (name := self.outlier_name(label, detector)) is None:
            return
        count = self.fine_tune_size or len(setting.train_images)
        detector.outliers = load_outliers(
            name,
            setting,
            count=min(count, ORACLE_OUTLIERS) if detector.is_oracle else count,
            seed=detector.seed,
            resize=self.resize,
            oracle=self.is_oracle(label, detector),
        )

    def describe(self, method: str, detector: Detector, setting: Setting) -> dict[str, Any]:
        """The columns that say where a figure came from."""
        return {
            **self.labels,
            "id_data": setting.id_data,
            "ood_data": setting.ood_data,
            "train_size": len(setting.train_images),
            "test_size": len(setting.test_images),
            "ood_ratio": round(float(setting.is_ood.mean()), 4),
            "detector": method,
            "model": detector._model.name,
            "seed": detector.seed,
        }


OBJECTS = ("trained", "prepared", "labels")
PARAMETERS = [each.name for each in fields(Experiment) if each.name not in OBJECTS]


def _overridden(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A changed recipe keeps the entries that it does not name."""
    merged = {**values, **changes}
    if changes.get("recipe") is not None:
        earlier = as_mapping("recipe", values.get("recipe"))
        merged["recipe"] = earlier | as_mapping("recipe", changes["recipe"])
    return merged


def _nearest_model(kind: type[Detector], model: Any) -> Any:
    """What a detector uses where the others use ``model``."""
    if resolve(model).build is None:
        return model
    if issubclass(kind, Autoencoder):
        return "mlp" if model == "mlp" else "cnn"
    trains_none = kind.__init__ is Detector.__init__ and not kind.needs_model
    return None if trains_none else model


def _by_name(detectors: Any) -> dict[str, str | Detector]:
    for detector in detectors.values() if isinstance(detectors, Mapping) else as_list(detectors):
        if isinstance(detector, type):
            raise InputError(f"detectors takes objects, not classes. Pass {detector.__name__}().")
    if isinstance(detectors, Mapping):
        return dict(detectors)
    named: dict[str, str | Detector] = {}
    for detector in as_list(detectors):
        name = detector.name if isinstance(detector, Detector) else str(detector)
        if named.setdefault(name, detector) != detector:
            raise InputError(f"Two detectors are named {name}. Give a dict with a name for each.")
    return named
