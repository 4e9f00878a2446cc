"""The step "score" for any other detector: one training, and one split of the known images."""

from __future__ import annotations

import copy
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from ood_lib.calibration import Scored
from ood_lib.data.photos import photo_crops
from ood_lib.detectors.shared.base import Detector
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.detectors.shared.geometry import nearest
from ood_lib.detectors.shared.inputs import InputFormat
from ood_lib.detectors.shared.saving import from_bundle, to_bundle
from ood_lib.features.backbones import Backbone
from ood_lib.features.finding import frozen
from ood_lib.images.decode import pixels
from ood_lib.images.reading import read_table
from ood_lib.images.table import ImageTable
from ood_lib.screening.embedding import KnownImages, Sample, features_of
from ood_lib.screening.folds import Folds
from ood_lib.screening.scorer import LeftOut, Scorer, Scores
from ood_lib.support.errors import InputError
from ood_lib.support.progress import say
from ood_lib.support.storage import Arrays

PIXELS = "pixels@32"  # to find copies and neighbours where a network does the rest
USUAL_SHARE = 0.9  # of the known images, which must have one size for it to be the model's
CALIBRATION_SHARE, LATER_SHARE = 0.4, 0.1  # for the first batch, and for later images


@dataclass
class DetectorScorer(Scorer):
    """A detector that is fed feature vectors, or with a ``shape`` pictures of that shape."""

    detector: Detector
    shape: tuple[int, ...] | None = None
    # Then its labels are the user's own, and not positions, and arrays reach it as they are.
    is_fitted_by_user: bool = False
    takes_names: bool = True  # before format version 4, every detector got the classes' positions
    seed: int = 0
    rate: float = 0.1  # the lower it is, the more known images calibrate

    @classmethod
    def on_features(
        cls, detector: Detector, backbone: Backbone | None, device: torch.device
    ) -> DetectorScorer:
        """The same detector, less its backbone: the features are extracted once, outside it."""
        twin = copy.copy(detector)
        twin.model = "mlp" if detector.needs_model else None
        if backbone and twin.needs_outliers and not (twin.is_oracle and twin.outliers is None):
            side, outliers = min(backbone.size, 64), twin.outliers
            if outliers is None:
                outliers = photo_crops(300, (side, side, 3), twin.seed)
            table = read_table(outliers, "outliers")
            twin.outliers = features_of(table, "outlier", backbone, device).vectors
        return cls(twin)

    @classmethod
    def on_pictures(cls, detector: Detector, known: ImageTable) -> DetectorScorer:
        """Our networks get 32 pixels. Others get their own size, or that of most known images."""
        model = detector._model
        if not (model.is_own or model.size):
            return cls(detector, (32, 32, 3))
        channels = model.preparation.channels or (1 if known.scale.is_grey else 3)
        if model.size:
            return cls(detector, (*model.size, channels))
        sizes = Counter(known.take(np.arange(0, len(known), len(known) // 200 + 1)).sizes())
        (width, height), count = max(sizes.items(), key=lambda item: item[1], default=((1, 1), 0))
        is_trained = isinstance(detector, ClassifierDetector) and detector._is_trained()
        if is_trained and count < USUAL_SHARE * sizes.total():
            raise InputError(
                f"The known images have {len(sizes)} sizes, so they do not tell which one {model} "
                "was trained at. State it, as in classifier(module, size=224)."
            )
        return cls(detector, (height, width, channels))

    @classmethod
    def fitted(cls, detector: Detector) -> tuple[DetectorScorer, Backbone | None]:
        """For a detector that the user fitted, with the backbone whose vectors it takes."""
        input_format, twin = detector.format_, copy.copy(detector)
        if input_format.backbone is not None:
            twin._use_model(str(input_format.backbone), detector._model)
            twin.format_ = InputFormat.of(np.zeros((1, *detector.input_shape_), np.float32), None)
            return cls(twin, None, True), input_format.backbone
        if len(input_format.shape) == 1:
            return cls(twin, None, True), None
        backbone = frozen(PIXELS) if input_format.is_pixels else None
        return cls(twin, input_format.shape, True), backbone

    def prepare(self, known: KnownImages) -> None:
        """For a detector that is fitted, and has seen none of these images."""
        self.calibration = self._left_out(known, np.arange(len(known)), known).calibration(known)

    def score_batch(self, known: KnownImages, new: Sample, folds: Folds) -> Scores:
        """The first batch fits the detector.

        If that trains on the batch, the calibration images are hidden in it, and others that it
        never sees serve for later images.
        """
        if self.calibration is not None:
            return super().score_batch(known, new, folds)
        count, sees_batch = int(np.sum(~known.is_confirmed)), self.detector.needs_batch
        for_later = min(math.ceil(LATER_SHARE * count), 2000) if sees_batch else 0
        # With batch / rate calibration images even a lone image can be flagged. More add little.
        for_now = min(int(CALIBRATION_SHARE * count), max(500, math.ceil(len(new) / self.rate)))
        hidden, later, rest = split_groups(known, [for_now, for_later], self.seed)
        training, pool = known.take(rest), None
        if sees_batch:
            # Shuffled, so that nothing that shapes the score can tell hidden images from new ones.
            pool = np.r_[self.inputs(known.take(hidden)), self.inputs(new)]
            pool = np.random.default_rng(self.seed).permutation(pool)
        # A user's classifier may name its classes, so it gets their names.
        labels = np.array(known.classes)[training.targets] if self.is_by_name else training.targets
        self.detector.fit(self.inputs(training), labels, pool)
        if self.detector._model.is_own:
            say(f"model: {self.detector._settings_used()['model']}.")
        now = self._left_out(known, hidden, training)
        self.calibration = (
            self._left_out(known, later, training) if sees_batch else now
        ).calibration(known)
        return Scores(self.score(training, new), now.calibration(known), now)

    def _left_out(self, known: KnownImages, rows: np.ndarray, training: KnownImages) -> LeftOut:
        return LeftOut(rows, self.score(training, known.take(rows)))

    def score(self, known: KnownImages, new: Sample) -> Scored:
        """A detector that names no classes takes them from the nearest known image."""
        if not len(new):
            return Scored(np.empty(0), np.empty(0, np.int64))
        detector: Any = self.detector
        inputs = self.inputs(new)
        scores = np.asarray(detector.ood_score(inputs), float)
        if not np.isfinite(scores).all():
            raise InputError(f"{detector.name} gave a score that is no number. Mend or change it.")
        if not self.names_classes:
            return Scored(scores, known.targets[nearest(new.tokens, known.tokens, 1)[1][:, 0]])
        predicted = detector.predict(inputs)
        if self.is_by_name:
            predicted = np.searchsorted(known.classes, predicted)
        elif self.is_fitted_by_user:
            predicted = np.searchsorted(detector.classes_, predicted)
        return Scored(scores, predicted)

    @property
    def is_by_name(self) -> bool:
        return self.takes_names and self.detector._model.is_own and not self.is_fitted_by_user

    @property
    def names_classes(self) -> bool:
        detector = self.detector
        has_network = getattr(detector, "networks_", True)
        return bool(hasattr(detector, "predict") and len(detector.classes_) and has_network)

    def inputs(self, sample: Sample) -> np.ndarray:
        if self.shape is None or sample.arrays is not None:
            return sample.vectors if sample.arrays is None else sample.arrays
        height, width, channels = self.shape
        mode = {1: "L", 2: "LA", 3: "RGB"}.get(channels, "RGBA")
        decoded = (pixels(picture, height, width) for picture in sample.images.pictures or ())
        images = [np.asarray(Image.fromarray(image).convert(mode)) for image in decoded]
        return np.array(images, np.uint8).reshape(-1, *self.shape)

    def describe(self, backbone: Backbone | None, folds: Folds | None) -> str:
        name = backbone or "your feature vectors"
        if self.shape:
            name = self.detector._model.name if self.detector._model.build else "the pixels"
        return f"{self.detector.name} on {name}, seed {self.detector.seed}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        header, state = to_bundle(self.detector)
        facts = {"by_user": self.is_fitted_by_user, "takes_names": self.takes_names}
        return {"detector": header} | facts, state

    @classmethod
    def from_bundle(
        cls, header: dict[str, Any], state: Arrays, model: Any, device: str | None, statistic: Any
    ) -> DetectorScorer:
        detector = from_bundle(header["detector"], state, model, device, statistic)
        shape = detector.format_.shape
        facts = (header.get(name, False) for name in ("by_user", "takes_names"))
        return cls(detector, shape if len(shape) > 1 else None, *facts)


def split_groups(known: KnownImages, sizes: list[int], seed: int) -> list[np.ndarray]:
    """Random parts of about these sizes, and then the rest, which holds all confirmed images.

    Groups stay whole. The classes play no part, so each part is as random a sample as the batch.
    """
    groups = np.random.default_rng(seed).permutation(np.unique(known.groups[~known.is_confirmed]))
    mean_size = np.sum(~known.is_confirmed) / len(groups)
    ends = np.cumsum(np.ceil(np.array(sizes) / mean_size)).astype(int)
    parts = [np.isin(known.groups, part) & ~known.is_confirmed for part in np.split(groups, ends)]
    parts[-1] |= known.is_confirmed
    return [np.flatnonzero(part) for part in parts]
