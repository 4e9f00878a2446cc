"""The interface of every detector."""

from __future__ import annotations

import copy
import inspect
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import nn

from ood_lib.data.photos import photo_crops
from ood_lib.detectors.docstrings import completed
from ood_lib.detectors.inputs import InputFormat, read_training
from ood_lib.detectors.learned import packed, unpacked
from ood_lib.device import choose_device
from ood_lib.errors import InputError, check_seed, unknown_name
from ood_lib.features.backbones import (
    BACKBONES,
    Backbone,
    backbone_from_record,
    find_backbone,
    is_backbone,
)
from ood_lib.geometry import swamping_features
from ood_lib.images.arrays import as_labels, encode_labels
from ood_lib.models.networks import NETWORKS, is_network, network_builder
from ood_lib.plugins import is_ours, is_reference, was_asked_for
from ood_lib.storage import Arrays, PathLike, prefixed, read_bundle, under, write_bundle

FORMAT_VERSION = 3
DEFAULT_OUTLIERS = 2000

# Every subclass that this process has defined, by "module:Class". A file can open as these alone.
_defined: dict[str, type[Detector]] = {}


def check_model(model: Any) -> None:
    if is_network(model):
        network_builder(model)
    elif is_backbone(model):
        find_backbone(model)
    elif not isinstance(model, nn.Module):
        raise InputError(
            f"{unknown_name('model', model, [*NETWORKS, *BACKBONES])} Or give a timm or Hugging "
            "Face id, a folder, module:function or an nn.Module."
        )


def setting(default: Any, check: Callable[..., None], **options: Any) -> Any:
    """A detector's keyword argument, which ``fit`` checks. A default of None may stay None."""
    return field(default=default, kw_only=True, metadata={"check": partial(check, **options)})


class DetectorNotFittedError(InputError, NotFittedError):
    pass


class Detector(BaseEstimator, ABC):
    """Images go in, and each gets a score: higher means more likely out of distribution.

    A subclass writes ``_fit`` and ``_score``. They get checked float32 tensors on the CPU, as
    (N, channels, height, width), or as (N, features) where ``model`` is a frozen backbone. The
    constructor's arguments and the attributes whose names do not start with ``_`` are saved.

    These may be arrays, tensors, numbers, text and containers of them; for other things, write
    ``_state`` and ``_restore``. The class sets ``needs_labels``, ``needs_batch`` and
    ``needs_outliers`` where it differs from the defaults.

    Parameters
    ----------
    model : str, optional
        A frozen backbone, whose features take the images' place.
    seed : int, default 0
        For whatever the detector draws.
    device : str, optional
        "cpu", "cuda" or "mps". By default, the best one present.

    Examples
    --------
    >>> class FarFromMean(Detector):
    ...     needs_labels = False
    ...     def _fit(self, inputs, targets, batch):
    ...         self.mean_ = inputs.mean(0)
    ...     def _score(self, inputs):
    ...         return (inputs - self.mean_).flatten(1).norm(dim=1)
    >>> FarFromMean().fit(np.array([[0.0, 0], [2, 2]])).ood_score(np.array([[4.0, 5]])).tolist()
    [5.0]
    """

    name: ClassVar[str]  # the class's own name, unless it gives one
    needs_labels: ClassVar[bool] = True
    needs_batch: ClassVar[bool] = False
    needs_model: ClassVar[bool] = False
    needs_outliers: ClassVar[bool] = False  # then ``_fit`` gets them in the batch's place
    is_oracle: ClassVar[bool] = False  # its outliers are of the very kind that it is tested on

    format_: InputFormat
    model: Any = None
    outliers: Any = None
    seed: int = 0
    device: str | None = None

    def __init__(self, model: Any = None, *, seed: int = 0, device: str | None = None) -> None:
        self.model = model
        self.seed = seed
        self.device = device

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls) and cls.__doc__ and (parent := cls.__bases__[0]) is not Detector:
            cls.__doc__ = completed(cls.__doc__, parent.__doc__ or "", vars(cls).get("name"))
        cls.name = vars(cls).get("name", cls.__name__)
        _defined[cls._reference()] = cls

    def fit(self, images: Any, labels: Any = None, unlabeled: Any = None) -> Self:
        """Learn from labelled images and, where the method uses one, an unlabelled batch.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Known images, or feature vectors. See docs/images.md for the forms.
        labels : array, optional
            Each image's class, as numbers or text. Some detectors need none.
        unlabeled : as ``images``, optional
            The new images, for a detector that trains on them. The others ignore it.

        Returns
        -------
        self
        """
        if hasattr(self, "format_"):  # a failed fit must not leave half of an old one
            del self.format_
        self._check_settings()
        device = self._device()
        backbone = self._backbone()
        array, labels, input_format = read_training(images, labels, backbone)
        self.classes_, targets = np.array([]), np.zeros(len(array), np.int64)
        if self._needs_labels():
            self.classes_, targets = encode_labels(as_labels(labels, len(array)))
        elif labels is not None:
            self.classes_, targets = np.unique(as_labels(labels, len(array)), return_inverse=True)
        if unlabeled is not None:
            unlabeled = input_format.check(unlabeled, "unlabeled")
        elif self.needs_batch:
            raise InputError(
                f"{self.name} trains on the new images too. Call "
                "fit(images, labels, unlabeled=batch)."
            )
        outliers = self._checked_outliers(input_format) if self.needs_outliers else None
        inputs = input_format.convert(array, "images", device)
        batch = inputs[:0]
        if self.needs_batch:
            batch = input_format.convert(unlabeled, "unlabeled", device)
        elif self.needs_outliers:
            batch = input_format.convert(outliers, "outliers", device)
        self.input_shape_ = tuple(inputs.shape[1:])
        if inputs.ndim == 2 and self._minds_units():
            self._warn_of_units(inputs)
        self._fit(inputs, targets, batch)
        self.format_ = input_format
        return self

    def ood_score(self, images: Any) -> np.ndarray:
        """Score images, whether or not they were in the batch.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
            Higher means more likely OOD.
        """
        inputs = self._inputs(images)
        found = self._score(inputs)
        scores = found.numpy(force=True) if isinstance(found, torch.Tensor) else np.asarray(found)
        if scores.shape != (len(inputs),):
            raise InputError(
                f"{self.name} gave scores of shape {scores.shape} for {len(inputs)} images. Its "
                "_score must return one number for each."
            )
        if len(rows := np.flatnonzero(np.isnan(scores))):
            raise InputError(
                f"{self.name} gave NaN for {len(rows)} image(s), first at index {rows[0]}, whose "
                f"largest value is {float(inputs[rows[0]].abs().max()):.3g}. If that overflows the "
                "model, scale it down; otherwise check the model's weights."
            )
        return scores

    def score_samples(self, images: Any) -> np.ndarray:
        """Minus ``ood_score``: in scikit-learn, lower means more abnormal.

        Parameters
        ----------
        images : array, tensor, list or Dataset
            Prepared like the known images.

        Returns
        -------
        array of shape (N,)
        """
        return -self.ood_score(images).astype(np.float64)

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code.

        Parameters
        ----------
        path : path
            The file, which is replaced if it exists.
        """
        write_bundle(path, "detector", FORMAT_VERSION, *self._to_bundle())

    @classmethod
    def load(cls, path: PathLike, model: Any = None, device: str | None = None) -> Self:
        """Read a saved detector. Nothing that the file names is imported or run.

        Parameters
        ----------
        path : path
            What ``save`` wrote. If its class is your own, import that first.
        model : nn.Module or str, optional
            If the detector was made with your own module, one of the same architecture.
        device : str, optional
            Where to score. By default, the best device present.

        Returns
        -------
        Detector
            Fitted, and of the class that was saved.

        Examples
        --------
        >>> import tempfile
        >>> from ood_lib import KNN, load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     KNN(k=1).fit(np.eye(3)).save(f"{folder}/knn.safetensors")
        ...     load(f"{folder}/knn.safetensors")
        KNN(k=1)
        """
        header, state = read_bundle(path, "detector", FORMAT_VERSION)
        if not issubclass(cls._saved_class(header), cls):
            raise InputError(f"{path} holds a {header['detector']} detector. Use ood_lib.load.")
        return cls._from_bundle(header, state, model, device)

    @classmethod
    def nearest_model(cls, model: str) -> str | None:
        """What this detector uses in a comparison with others.

        Parameters
        ----------
        model : str
            What the others use.

        Returns
        -------
        str or None
        """
        trains_none = cls.__init__ is Detector.__init__ and not cls.needs_model
        return None if trains_none and is_network(model) else model

    @abstractmethod
    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        """``targets`` count the classes from 0. ``batch`` is empty unless ``needs_batch``."""

    @abstractmethod
    def _score(self, inputs: torch.Tensor) -> np.ndarray | torch.Tensor:
        """One number for each input."""

    def _state(self) -> Arrays:
        """Write this and ``_restore`` to choose for yourself what is saved."""
        return {}

    def _restore(self, state: Arrays) -> None:
        return

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "format_")

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """As scikit-learn's, but a constructor's ``**settings`` stand for those of its parent."""
        names: dict[str, None] = {}
        for parent in cls.__mro__:
            if "__init__" in vars(parent) and issubclass(parent, Detector):
                _, *given = inspect.signature(parent.__init__).parameters.values()
                named = (p for p in given if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
                names |= dict.fromkeys(p.name for p in named)
                if not any(p.kind is p.VAR_KEYWORD for p in given):
                    break
        return sorted(names)

    def _backbone(self) -> Backbone | None:
        return find_backbone(self.model).pinned(self._device()) if is_backbone(self.model) else None

    def _needs_labels(self) -> bool:
        return self.needs_labels

    def _minds_units(self) -> bool:
        """A backbone's features are not the user's to change, and their module may scale them."""
        return not (is_backbone(self.model) or isinstance(self.model, nn.Module))

    def _warn_of_units(self, vectors: torch.Tensor) -> None:
        if len(large := swamping_features(vectors[:: len(vectors) // 2048 + 1].numpy())):
            warnings.warn(
                f"{len(large)} of the {vectors.shape[1]} features, such as column {large[0]}, vary "
                f"far more than all the others together, so {self.name} will see little else. If "
                "their units differ, scale them alike, as scikit-learn's StandardScaler does.",
                stacklevel=3,
            )

    def _check_settings(self) -> None:
        check_seed(self.seed)
        self._device()
        if self.needs_model or self.model is not None:
            check_model(self.model)
        for name, declared in getattr(self, "__dataclass_fields__", {}).items():
            if "check" in declared.metadata:
                value = getattr(self, name)
                if value is not None or declared.default is not None:
                    declared.metadata["check"](name, value)

    def _checked_outliers(self, input_format: InputFormat) -> np.ndarray:
        if self.outliers is not None:
            return input_format.check(self.outliers, "outliers")
        shape = input_format.shape
        takes_photos = len(shape) == 3 and shape[2] in (1, 3) and input_format.is_pixels
        if self.is_oracle or not takes_photos:
            kind = "of the kind to be found" if self.is_oracle else "prepared like the images"
            raise InputError(f"{self.name} needs known outliers, {kind}. Pass outliers=.")
        return photo_crops(DEFAULT_OUTLIERS, (shape[0], shape[1], shape[2]), self.seed)

    def _device(self) -> torch.device:
        return choose_device(self.device)

    def _fitted_format(self) -> InputFormat:
        if not hasattr(self, "format_"):
            raise DetectorNotFittedError(
                f"This {self.name} detector is not fitted. Call fit first."
            )
        return self.format_

    def _inputs(self, images: Any) -> torch.Tensor:
        return self._fitted_format().convert(images, "images", self._device())

    def _to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        input_format, state = self._fitted_format(), self._state()
        backbone = input_format.backbone
        settings = self.get_params(deep=False)
        for name in ("device", "outliers"):  # scoring needs neither
            settings.pop(name, None)
        own_module = isinstance(self.model, nn.Module)
        if "model" in settings and not isinstance(self.model, str):
            settings["model"] = None
        header = {
            "detector": self.name,
            "settings": settings,
            "own_module": own_module,
            "input_format": replace(input_format, backbone=None).to_header(),
            "backbone": backbone and backbone.record(self._device()),
            "input_shape": self.input_shape_,
            "classes": self.classes_.tolist(),
        }
        if is_ours(type(self)):
            return header, state
        arrays: Arrays = {}
        # JSON alone would turn a setting's array or tuple into a list.
        exact = {k: v for k, v in settings.items() if k != "checkpoint" and not _is_plain(v)}
        attributes = exact | self._unsaved(state)
        header |= {
            "class": self._reference(),
            "settings": settings | dict.fromkeys(exact),
            "attributes": {name: packed(name, value, arrays) for name, value in attributes.items()},
        }
        return header, state | prefixed("attributes", arrays)

    def _unsaved(self, state: Arrays) -> dict[str, Any]:
        """The learned attributes that ``_restore`` would not bring back."""
        if not is_ours(type(self)._state):
            return {}
        given = {"model", "seed", "device", "outliers", *self._get_param_names()}
        given |= {"format_", "classes_", "input_shape_"}  # which stand in the header
        names = [name for name in vars(self) if name[0] != "_" and name not in given]
        blank = copy.copy(self)
        for name in names:
            delattr(blank, name)
        blank._restore(state)
        return {name: getattr(self, name) for name in names if name not in vars(blank)}

    @classmethod
    def _from_bundle(
        cls, header: dict[str, Any], state: Arrays, model: Any, device: str | None
    ) -> Self:
        arrays = under("attributes", state)
        stored = {k: unpacked(v, arrays) for k, v in header.get("attributes", {}).items()}
        settings = {name: stored.pop(name, value) for name, value in header["settings"].items()}
        detector: Any = cls._saved_class(header)(**settings)
        vars(detector).update(stored, device=device)
        backbone = None
        if record := header.get("backbone") or header["input_format"].get("backbone"):
            backbone = backbone_from_record(record, model)
            is_placed = model is not None or os.path.isabs(backbone.name)
            if is_placed or not is_backbone(detector.model):
                detector.model = backbone
        elif header["own_module"] or is_reference(detector.model):
            detector.model = _own_network(detector.model, model)
        detector.classes_ = np.array(header["classes"])
        detector.input_shape_ = tuple(header["input_shape"])
        detector._restore({k: v for k, v in state.items() if not k.startswith("attributes/")})
        input_format = InputFormat.from_header(header["input_format"] | {"backbone": None})
        detector.format_ = replace(input_format, backbone=backbone)
        return detector

    @classmethod
    def _reference(cls) -> str:
        return f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def _saved_class(cls, header: dict[str, Any]) -> type[Detector]:
        name, reference = header["detector"], header.get("class")
        if reference is None:  # one of ours, or a file of version 1, which holds only the name
            named = [kind for kind in _defined.values() if kind.name == name]
            if not named:
                raise InputError(f"The file holds a {name} detector. Import its class first.")
            return cls if cls in named else next(filter(is_ours, named), named[-1])
        # A class keeps its name when it moves, as from a script into a module.
        if not is_ours(cls) and cls.__qualname__ == reference.partition(":")[2]:
            return cls
        if reference not in _defined:
            raise InputError(
                f"The file holds a detector of the class {reference}, and loading never imports "
                "what a file names. If you trust that code, import it and call its load(path), or "
                f"on the command line add --code {reference}."
            )
        return _defined[reference]


def to_bundle(detector: Detector) -> tuple[dict[str, Any], Arrays]:
    """What ``save`` writes, for a file that holds a detector among other things."""
    return detector._to_bundle()


def from_bundle(header: dict[str, Any], state: Arrays, model: Any, device: str | None) -> Detector:
    return Detector._from_bundle(header, state, model, device)


def _is_plain(setting: Any) -> bool:
    return setting is None or isinstance(setting, str | int | float | os.PathLike)


def _own_network(saved: str | None, given: Any) -> Any:
    if given is not None:
        return given
    if saved is None:
        raise InputError(
            "This detector was made with your own nn.Module, and the file holds no code. "
            "Pass a module of the same architecture: load(path, model=module)."
        )
    if not was_asked_for(saved):
        raise InputError(
            f"This detector's network is built by {saved}, and loading never runs what a file "
            f"names. If you trust that code, call load(path, model={saved!r}), or on the command "
            f"line add --code {saved}."
        )
    return saved
