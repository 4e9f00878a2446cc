"""Kernel RETO: RETO's idea in closed form, for pretrained features. The default of ``detect``."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np
import torch

from ood_lib.data.splits import hold_out
from ood_lib.detectors.base import Detector
from ood_lib.detectors.kernel_novelty import BatchModel, Constants, KnownModel
from ood_lib.errors import InputError
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, is_backbone
from ood_lib.storage import Arrays, digest, prefixed, under

# The cost is cubic in these. A larger batch is scored in random parts, which keeps it linear.
MOST_LABELLED, MOST_IN_A_PART = 5000, 5000


class KernelRETO(Detector):
    """Only the batch's suspicious images get the made-up label, and a ridge replaces stopping.

    Kernel regressions that differ only in a made-up label disagree by one regression of that
    label's weight, so one linear system stands for the whole ensemble. The score adds:

    1. novelty: the regression's variance given the labelled images, less its best class score;
    2. how far the rest of the batch lowers that variance, times the estimated unknown share;
    3. the disagreement, where each other image holds the label as far as it looks unknown.

    A batch image never sees its own label. With few unknown images, 2 and 3 fade and 1 remains.
    ``model`` is a frozen backbone, or None for feature vectors. Labels are optional.
    """

    name = "kernel-reto"
    needs_labels = False
    needs_batch = True
    needs_model = False
    constants: ClassVar[Constants] = Constants()

    def __init__(
        self, model: str | None = DEFAULT_BACKBONE, *, seed: int = 0, device: str | None = None
    ) -> None:
        self.model = model
        self.seed = seed
        self.device = device

    def predict(self, images: Any) -> np.ndarray:
        """The most likely known class of each image."""
        vectors = self._inputs(images).flatten(1)
        if not len(self.classes_):
            raise InputError("There are no classes to predict. Give labels to fit.")
        return self.classes_[self.known_.class_scores(vectors).argmax(1).numpy()]

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.model is not None and not is_backbone(self.model):
            raise InputError(f"kernel-reto needs a frozen backbone. Use {', '.join(BACKBONES)}.")

    def _fit(self, inputs: torch.Tensor, targets: np.ndarray, batch: torch.Tensor) -> None:
        if len(inputs) < 2:
            raise InputError("kernel-reto needs at least two training images. Add more.")
        if len(inputs) > MOST_LABELLED:
            kept, _ = hold_out(targets, 1 - MOST_LABELLED / len(inputs), self.seed)
            inputs, targets = inputs[kept], targets[kept]
        self.known_ = KnownModel(self.constants, inputs.flatten(1), torch.from_numpy(targets)).fit()

        # Ordered by a seeded hash of their content: the order they came in changes nothing.
        rows = {key: row for row, key in enumerate(_keys(batch))}
        keys = sorted(rows, key=lambda key: digest(self.seed, key))
        vectors = batch.flatten(1)[[rows[key] for key in keys]]
        scores = []
        for part in vectors.tensor_split(math.ceil(len(vectors) / MOST_IN_A_PART)):
            # Images that were not in the batch are scored against its last part.
            self.batch_ = BatchModel(self.known_, part)
            scores += self.batch_.fit_and_score().tolist()
        self.batch_scores_ = dict(zip(keys, scores, strict=True))

    def _score(self, inputs: torch.Tensor) -> np.ndarray:
        scores = np.array([self.batch_scores_.get(key, np.nan) for key in _keys(inputs)])
        if (later := np.isnan(scores)).any():
            scores[later] = self.batch_.score(inputs.flatten(1)[later]).numpy()
        return scores

    def _state(self) -> Arrays:
        # The constants are stored, so that new defaults leave saved detectors as they were.
        constants = {name: np.array(v) for name, v in asdict(self.known_.constants).items()}
        return {
            "keys": np.frombuffer(" ".join(self.batch_scores_).encode(), np.uint8),
            "scores": np.array(list(self.batch_scores_.values())),
            **prefixed("constants", constants),
            **prefixed("known", _arrays_of(self.known_)),
            **prefixed("batch", _arrays_of(self.batch_)),
        }

    def _restore(self, state: Arrays) -> None:
        def tensors(prefix: str) -> dict[str, torch.Tensor]:
            return {name: torch.tensor(array) for name, array in under(prefix, state).items()}

        constants = Constants(**{name: v.tolist() for name, v in under("constants", state).items()})
        self.known_ = KnownModel(constants, **tensors("known"))
        self.batch_ = BatchModel(self.known_, **tensors("batch"))
        keys = state["keys"].tobytes().decode().split()
        self.batch_scores_ = dict(zip(keys, state["scores"].tolist(), strict=True))


def _arrays_of(model: KnownModel | BatchModel) -> Arrays:
    return {name: v.numpy() for name, v in vars(model).items() if isinstance(v, torch.Tensor)}


def _keys(inputs: torch.Tensor) -> list[str]:
    return [digest(row) for row in inputs.numpy()]
