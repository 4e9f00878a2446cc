"""Which backbone and detector the user's choices stand for, and how that detector is fed."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.base import clone
from torch import nn

from ood_lib.calibration import Scored
from ood_lib.data.photos import photo_crops
from ood_lib.detectors.base import Detector, check_model
from ood_lib.detectors.inputs import InputFormat
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.detectors.registry import detector_class
from ood_lib.errors import InputError
from ood_lib.features.backbones import DEFAULT_BACKBONE, Backbone, find_backbone, is_backbone
from ood_lib.geometry import nearest
from ood_lib.images.decode import pixels, stored_size
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.models.networks import NETWORKS, is_network
from ood_lib.screening.collection import features_of
from ood_lib.screening.sample import Sample
from ood_lib.storage import Arrays

NETWORK_SIDE = 32
PIXELS = f"pixels@{NETWORK_SIDE}"  # to find copies and neighbours where a network does the rest
OUTLIER_CROPS = 300


def chosen_detector(detector: Any, model: Any, seed: int, device: str | None) -> Detector:
    """An unfitted detector with its ``model`` set."""
    if model is not None:
        check_model(model)
    if isinstance(model, nn.Module):  # in a detector it would be taken for a classifier
        model = find_backbone(model)
    if detector is None and not is_network(model):
        return KernelRETO(model, seed=seed, device=device)
    settings: dict[str, Any]
    if isinstance(detector, Detector):
        chosen, settings = clone(detector), {"device": device or detector.device}
    else:
        kind = detector if isinstance(detector, type) else detector_class(detector or "reto")
        chosen, settings = kind(), {"seed": seed, "device": device, "model": None}
    vars(chosen).update(settings)
    if model is not None and not (is_network(model) and isinstance(chosen.model, nn.Module)):
        chosen.model = model
    return chosen


@dataclass(frozen=True)
class Scorer:
    """A detector that is fed feature vectors, or with a ``shape`` pictures of that shape."""

    detector: Detector
    shape: tuple[int, ...] | None = None
    # Then its labels are the user's own, and not positions, and arrays reach it as they are.
    is_fitted_by_user: bool = False

    @classmethod
    def unfitted(
        cls, detector: Detector, known: ImageTable, device: torch.device
    ) -> tuple[Scorer, Backbone | None]:
        model = detector.model
        has_network = model is not None and not is_backbone(model)
        if known.pictures is None:
            if is_backbone(model):
                raise InputError("Feature vectors need no backbone. Leave it out, or give images.")
            return cls(detector if has_network else _on_vectors(detector)), None
        if has_network:
            return cls(detector, _shape_for(model, known)), find_backbone(PIXELS)
        backbone = find_backbone(DEFAULT_BACKBONE if model is None else model).pinned(device)
        twin = _on_vectors(detector)
        if twin.needs_outliers and not (twin.is_oracle and twin.outliers is None):
            side = min(backbone.size, 64)
            crops = photo_crops(OUTLIER_CROPS, (side, side, 3), twin.seed)
            outliers = read_table(crops if twin.outliers is None else twin.outliers, "outliers")
            twin.outliers = features_of(outliers, backbone, device).vectors
        return cls(twin), backbone

    @classmethod
    def fitted(cls, detector: Detector) -> tuple[Scorer, Backbone | None]:
        input_format = detector._fitted_format()
        if input_format.backbone is not None:
            twin = copy.copy(detector)
            twin.model = str(input_format.backbone)
            twin.format_ = InputFormat.of(np.zeros((1, *detector.input_shape_), np.float32), None)
            return cls(twin, None, True), input_format.backbone
        if len(input_format.shape) == 1:
            return cls(copy.copy(detector), None, True), None
        backbone = find_backbone(PIXELS) if input_format.is_pixels else None
        return cls(copy.copy(detector), input_format.shape, True), backbone

    def fit(self, known: Sample, targets: np.ndarray, batch: Sample) -> None:
        unlabeled = self._inputs(batch) if self.detector.needs_batch else None
        self.detector.fit(self._inputs(known), targets, unlabeled)

    def score(self, sample: Sample, vectors: np.ndarray, targets: np.ndarray) -> Scored:
        """A detector that names no classes takes them from the nearest of ``vectors``."""
        if not len(sample):
            return Scored(np.empty(0), np.empty(0, np.int64))
        detector: Any = self.detector
        inputs = self._inputs(sample)
        scores = np.asarray(detector.ood_score(inputs), float)
        if not np.isfinite(scores).all():
            raise InputError(f"{detector.name} gave a score that is no number. Mend or change it.")
        if self.names_classes:
            predicted = detector.predict(inputs)
            if not self.is_fitted_by_user:
                return Scored(scores, predicted)
            return Scored(scores, np.searchsorted(detector.classes_, predicted))
        return Scored(scores, targets[nearest(sample.vectors, vectors, 1)[1][:, 0]])

    @property
    def names_classes(self) -> bool:
        detector = self.detector
        has_network = getattr(detector, "networks_", True)
        return bool(hasattr(detector, "predict") and len(detector.classes_) and has_network)

    @property
    def device(self) -> str | None:
        return self.detector.device

    def describe(self, backbone: Backbone | None) -> str:
        model = self.detector.model if self.shape else backbone or "your feature vectors"
        name = type(model).__name__ if isinstance(model, nn.Module) else model or "the pixels"
        return f"{self.detector.name} on {name}, seed {self.detector.seed}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        header, state = self.detector._to_bundle()
        return {"detector": header, "by_user": self.is_fitted_by_user}, state

    @classmethod
    def from_bundle(
        cls, header: dict[str, Any], state: Arrays, model: Any, device: str | None
    ) -> Scorer:
        detector = Detector._from_bundle(header["detector"], state, model, device)
        takes_pictures = len(detector.format_.shape) > 1
        return cls(
            detector,
            detector.format_.shape if takes_pictures else None,
            header.get("by_user", False),
        )

    def _inputs(self, sample: Sample) -> np.ndarray:
        if sample.as_given is not None:
            return sample.as_given
        if self.shape is None:
            return sample.vectors
        height, width, channels = self.shape
        mode = {1: "L", 2: "LA", 3: "RGB"}.get(channels, "RGBA")
        decoded = (pixels(picture, height, width) for picture in sample.images.pictures or ())
        images = [np.asarray(Image.fromarray(image).convert(mode)) for image in decoded]
        return np.stack(images).reshape(-1, *self.shape)


def _on_vectors(detector: Detector) -> Detector:
    """The same detector, less its backbone: the features are extracted once, outside it."""
    twin = copy.copy(detector)
    twin.model = "mlp" if detector.needs_model else None
    return twin


def _shape_for(model: Any, known: ImageTable) -> tuple[int, int, int]:
    """A user's network gets the images as they are, at the size of the first."""
    if isinstance(model, str) and model in NETWORKS:
        return NETWORK_SIDE, NETWORK_SIDE, 3
    assert known.pictures is not None
    first = next((at for at in range(len(known.names)) if known.open(at, 1)), None)
    width, height = (1, 1) if first is None else stored_size(known.pictures[first])
    return height, width, 1 if known.scale.is_grey else 3
