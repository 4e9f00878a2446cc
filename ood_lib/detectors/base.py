"""The interface of every detector."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import nn

from ood_lib.data.photos import photo_crops
from ood_lib.detectors.inputs import InputFormat
from ood_lib.device import choose_device
from ood_lib.errors import InputError, check_choice, check_seed
from ood_lib.features.backbones import BACKBONES, find_backbone, is_backbone
from ood_lib.images.arrays import as_array, as_labels, encode_labels, unpack_dataset
from ood_lib.models.networks import NETWORKS
from ood_lib.storage import Arrays, PathLike, read_bundle, write_bundle

FORMAT_VERSION = 1
DEFAULT_OUTLIERS = 2000


def check_model(model: Any) -> None:
    if is_backbone(model):
        find_backbone(model)
    elif not isinstance(model, nn.Module):
        check_choice("model", model, [*NETWORKS, *BACKBONES])


class DetectorNotFittedError(InputError, NotFittedError):
    pass


class Detector(BaseEstimator, ABC):
    """Images go in, and each gets a score: higher means more likely out of distribution.

    A subclass works on checked float32 tensors and on labels numbered from 0.
    """

    name: ClassVar[str]
    needs_labels: ClassVar[bool] = True
    needs_batch: ClassVar[bool] = False
    needs_model: ClassVar[bool] = True
    needs_outliers: ClassVar[bool] = False  # then ``_fit`` gets them in the batch's place
    is_oracle: ClassVar[bool] = False  # its outliers are of the very kind that it is tested on

    format_: InputFormat
    model: Any = None
    outliers: Any = None
    seed: int = 0
    device: str | None = None

    def fit(self, images: Any, labels: Any = None, unlabeled: Any = None) -> Self:
        """Learn from labelled images and, where the method uses one, an unlabelled batch."""
        if hasattr(self, "format_"):  # a failed fit must not leave half of an old one
            del self.format_
        self._check_settings()
        images, labels = unpack_dataset(images, labels)
        array = as_array(images)
        input_format = InputFormat.of(array, self.model)
        self.classes_, targets = np.array([]), np.zeros(len(array), np.int64)
        if self.needs_labels:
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
        device = self._device()
        inputs = input_format.convert(array, "images", device)
        batch = inputs[:0]
        if self.needs_batch:
            batch = input_format.convert(unlabeled, "unlabeled", device)
        elif self.needs_outliers:
            batch = input_format.convert(outliers, "outliers", device)
        self.input_shape_ = tuple(inputs.shape[1:])
        self._fit(inputs, targets, batch)
        self.format_ = input_format
        return self

    def ood_score(self, images: Any) -> np.ndarray:
        """One score for each image, whether or not it was in the batch."""
        return self._score(self._inputs(images))

    def save(self, path: PathLike) -> None:
        """Write one file, which holds arrays and JSON and no code."""
        write_bundle(path, "detector", FORMAT_VERSION, *self._to_bundle())

    @classmethod
    def load(
        cls, path: PathLike, model: nn.Module | None = None, device: str | None = None
    ) -> Self:
        """Read a saved detector. If it was made with your own module, pass one like it."""
        detector = cls._from_bundle(*read_bundle(path, "detector", FORMAT_VERSION), model, device)
        if not isinstance(detector, cls):
            raise InputError(f"{path} holds a {detector.name} detector. Use ood_lib.load.")
        return detector

    @classmethod
    def nearest_model(cls, model: str) -> str:
        """What this detector uses in a comparison where the others use ``model``."""
        return model

    @abstractmethod
    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None: ...

    @abstractmethod
    def _score(self, inputs: torch.Tensor) -> np.ndarray: ...

    @abstractmethod
    def _state(self) -> Arrays: ...

    @abstractmethod
    def _restore(self, state: Arrays) -> None: ...

    def _check_settings(self) -> None:
        check_seed(self.seed)
        self._device()
        if self.needs_model or self.model is not None:
            check_model(self.model)

    def _checked_outliers(self, input_format: InputFormat) -> np.ndarray:
        if self.outliers is not None:
            return input_format.check(self.outliers, "outliers")
        shape = input_format.shape
        takes_photos = len(shape) == 3 and shape[2] in (1, 3) and input_format.scale.is_pixels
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
        input_format = self._fitted_format()
        settings = self.get_params(deep=False)
        for name in ("device", "outliers"):  # scoring needs neither
            settings.pop(name, None)
        own_module = isinstance(self.model, nn.Module)
        header = {
            "detector": self.name,
            "settings": settings | ({"model": None} if own_module else {}),
            "own_module": own_module,
            "input_format": input_format.to_header(),
            "input_shape": self.input_shape_,
            "classes": self.classes_.tolist(),
        }
        return header, self._state()

    @staticmethod
    def _from_bundle(
        header: dict[str, Any], state: Arrays, model: nn.Module | None, device: str | None
    ) -> Detector:
        from ood_lib.detectors.registry import make_detector  # which imports this module

        detector = make_detector(header["detector"], **header["settings"], device=device)
        if header["own_module"]:
            if model is None:
                raise InputError(
                    "This detector was made with your own nn.Module, and the file holds no code. "
                    "Pass a module of the same architecture: load(path, model=module)."
                )
            detector.model = model
        detector.classes_ = np.array(header["classes"])
        detector.input_shape_ = tuple(header["input_shape"])
        detector._restore(state)
        detector.format_ = InputFormat.from_header(header["input_format"])
        return detector
