"""A detector as a JSON header and arrays. A file holds no code, and loading imports nothing."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.exceptions import NotFittedError

from ood_lib.detectors.shared.arguments import Arguments
from ood_lib.detectors.shared.inputs import InputFormat
from ood_lib.features.finding import backbone_from_record
from ood_lib.models.own import LAST_LINEAR
from ood_lib.support.errors import InputError
from ood_lib.support.plugins import imported, is_ours, is_reference, name_of, trusted
from ood_lib.support.storage import Arrays, prefixed, under
from ood_lib.training.model import resolve

FORMAT_VERSION = 4
SEEN = "checksums of the fitted images"
NOT_NEEDED_TO_SCORE = ("device", "outliers", "validation")
CONTAINERS = {"list": list, "tuple": tuple}
# Every subclass that this process has defined, by "module:Class". A file can open as these alone.
DEFINED: dict[str, type[Learner]] = {}


class DetectorNotFittedError(InputError, NotFittedError):
    pass


class Learner(Arguments):
    """What a detector has learnt, and so what its file holds."""

    # The attributes that ``_fit`` sets to arrays, less their final "_".
    _saved_arrays: ClassVar[tuple[str, ...]] = ()

    format_: InputFormat
    classes_: np.ndarray
    input_shape_: tuple[int, ...]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__)
        DEFINED[name_of(cls)] = cls

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "format_")

    def _fitted_format(self) -> InputFormat:
        if not hasattr(self, "format_"):
            raise DetectorNotFittedError(
                f"This {self.name} detector is not fitted. Call fit first."
            )
        return self.format_

    def _settings_to_save(self) -> dict[str, Any]:
        settings = self.get_params(deep=False)
        return {k: v for k, v in settings.items() if k not in NOT_NEEDED_TO_SCORE}

    def _state(self) -> Arrays:
        """Write this and ``_restore`` to choose for yourself what is saved."""
        learned = {name: getattr(self, f"{name}_", None) for name in self._saved_arrays}
        return {name: np.asarray(value) for name, value in learned.items() if value is not None}

    def _restore(self, state: Arrays) -> None:
        for name in self._saved_arrays:
            setattr(self, f"{name}_", state.get(name))


def to_bundle(detector: Learner) -> tuple[dict[str, Any], Arrays]:
    input_format, state = detector._fitted_format(), detector._state()
    settings, model = detector._settings_to_save(), detector._model
    own_state, state = state, state | {SEEN: getattr(detector, "_seen", np.zeros(0, np.uint32))}
    if "model" in settings and not isinstance(detector.model, str):
        settings["model"] = None
    header = {
        "detector": detector.name,
        "settings": settings,
        "own_module": model.module is not None,
        "statements": model.statements() if model.is_own else None,
        "input_format": input_format.to_header(),
        "backbone": input_format.backbone and input_format.backbone.record(detector._device()),
        "input_shape": detector.input_shape_,
        "classes": detector.classes_.tolist(),
    }
    if is_ours(type(detector)):
        return header, state
    # JSON alone would turn a setting's array or tuple into a list.
    plain = str | int | float | os.PathLike | None
    exact = {k: v for k, v in settings.items() if k != "checkpoint" and not isinstance(v, plain)}
    attributes = exact | _not_restored(detector, own_state)
    arrays: Arrays = {}
    header |= {
        "class": name_of(type(detector)),
        "settings": settings | dict.fromkeys(exact),
        "attributes": {name: packed(name, value, arrays) for name, value in attributes.items()},
    }
    return header, state | prefixed("attributes", arrays)


def _not_restored(detector: Learner, state: Arrays) -> dict[str, Any]:
    """What a user's subclass has learnt beyond what our ``_restore`` brings back."""
    if not is_ours(type(detector)._state):
        return {}
    in_header = {"format_", "classes_", "input_shape_", "model", "seed", "device", "outliers"}
    in_header |= set(detector._get_param_names())
    names = [name for name in vars(detector) if name[0] != "_" and name not in in_header]
    blank = copy.copy(detector)
    for name in names:
        delattr(blank, name)
    blank._restore(state)
    return {name: getattr(detector, name) for name in names if name not in vars(blank)}


def from_bundle(
    header: dict[str, Any],
    state: Arrays,
    model: Any,
    device: str | None,
    statistic: Any,
    asked: Any = None,
) -> Any:
    """``asked`` is the class whose ``load`` was called."""
    arrays = under("attributes", state)
    stored = {k: unpacked(v, arrays) for k, v in header.get("attributes", {}).items()}
    settings = {name: stored.pop(name, value) for name, value in header["settings"].items()}
    detector: Any = saved_class(header, asked)(**settings)
    vars(detector).update(stored, device=device)
    if statistic is not None:
        detector.statistic = imported(statistic) if is_reference(statistic) else statistic
    backbone = None
    if record := header.get("backbone") or header["input_format"].get("backbone"):
        backbone = backbone_from_record(record, model)
        is_placed = model is not None or os.path.isabs(backbone.name)
        is_named = isinstance(detector.model, str) and not is_reference(detector.model)
        given = detector.model if is_named and not is_placed else backbone
        detector._use_model(given, resolve(backbone))  # which asks the hub for nothing
    elif header["own_module"] or is_reference(detector.model):
        given = _trusted_builder(detector.model) if model is None else model
        if stated := header.get("statements"):
            detector._use_model(given, resolve(given).restated(stated))
        else:
            detector._use_model(given, replace(resolve(given), features=LAST_LINEAR))
    detector.classes_ = np.array(header["classes"])
    detector.input_shape_ = tuple(header["input_shape"])
    own_state = {k: v for k, v in state.items() if not k.startswith("attributes/")}
    if "statements" in header:  # since version 4
        detector._seen = own_state.pop(SEEN)
    detector._restore(own_state)
    detector.format_ = InputFormat.from_header(header["input_format"], backbone)
    return detector


def saved_class(header: dict[str, Any], asked: Any) -> type[Learner]:
    name, reference = header["detector"], header.get("class")
    if reference is None:  # one of ours, or a file of version 1, which holds only the name
        named = [kind for kind in DEFINED.values() if kind.name == name]
        if not named:
            raise InputError(f"The file holds a {name} detector. Import its class first.")
        return asked if asked in named else next(filter(is_ours, named), named[-1])
    # A class keeps its name when it moves, as from a script into a module.
    if asked and not is_ours(asked) and asked.__qualname__ == reference.partition(":")[2]:
        return asked
    if reference not in DEFINED:
        raise InputError(
            f"The file holds a detector of the class {reference}, and loading never imports "
            "what a file names. If you trust that code, import it and call its load(path), or "
            f"on the command line add --code {reference}."
        )
    return DEFINED[reference]


def _trusted_builder(saved: str | None) -> str:
    if saved is None:
        raise InputError(
            "This detector was made with your own nn.Module, and the file holds no code. "
            "Pass a module of the same architecture: load(path, model=module)."
        )
    return trusted(saved, "model")


def packed(name: str, value: Any, arrays: Arrays) -> Any:
    """JSON from which ``unpacked`` rebuilds ``value``. Its arrays are added to ``arrays``."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"text": value.tolist()}
    if isinstance(value, torch.Tensor) and value.dtype != torch.bfloat16:
        return {"tensor": packed(name, value.numpy(force=True), arrays)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "buif":
        arrays[key := str(len(arrays))] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "number": key}
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in CONTAINERS.values():
        return {type(value).__name__: [packed(name, item, arrays) for item in value]}
    if type(value) is dict:
        return {"dict": [packed(name, pair, arrays) for pair in value.items()]}
    raise InputError(
        f"Cannot save {name}, which holds a {type(value).__name__}. A saved detector holds only "
        "arrays, tensors, numbers, text, and lists, tuples and dicts of them. Keep those instead, "
        "or, for what fit has learnt, write _state and _restore."
    )


def unpacked(description: Any, arrays: Arrays) -> Any:
    if not isinstance(description, dict):
        return description
    ((kind, content),) = description.items()
    if kind == "text":
        return np.array(content, str)
    if kind == "tensor":
        return torch.tensor(unpacked(content, arrays))
    if kind in ("array", "number"):
        return arrays[content] if kind == "array" else arrays[content][()]
    items = [unpacked(item, arrays) for item in content]
    return dict(items) if kind == "dict" else CONTAINERS[kind](items)
