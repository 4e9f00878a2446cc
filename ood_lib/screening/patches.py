"""A look at patches, for small defects: the idea of PatchCore and of AnomalyDINO."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from ood_lib.calibration import Scored
from ood_lib.detectors.shared.geometry import unit_length
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, Backbone
from ood_lib.features.patches import extract_patches
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.folds import Folds, choose_folds
from ood_lib.screening.scorer import LeftOut, Scorer
from ood_lib.support.device import choose_device
from ood_lib.support.progress import progress_bar
from ood_lib.support.storage import Arrays

# Chosen on the screws and tiles. An early block sees scratches, and a late one changes of shape.
PATCH_SIZE, BLOCKS, NEIGHBOURS, WORST_SHARE = 448, (3, None), 16, 0.01
MOST_KEPT = 600


def suits_patches(known: KnownImages, backbone: Backbone | None) -> bool:
    """One class of images that are much alike, and large enough to have small defects."""
    if known.images.pictures is None or not backbone or backbone.name != DEFAULT_BACKBONE:
        return False
    mean_cosine = np.square(unit_length(known.tokens).mean(axis=0)).sum()
    return bool(len(known.classes) == 1 and mean_cosine > 0.6 and known.images.usual_side() >= 96)


@dataclass
class PatchScorer(Scorer):
    """A patch scores its distance to the nearest patch of the most similar known images, summed
    over the blocks. An image scores the mean of its worst patches."""

    backbone: Backbone
    device: str | None
    blocks: tuple[int | None, ...]
    seed: int = 0
    # Of the kept known images: their patches, with the blocks' features side by side, their
    # classes, and the summaries by which similar images are found.
    patches: np.ndarray = field(default_factory=lambda: np.zeros(0))
    targets: np.ndarray = field(default_factory=lambda: np.zeros(0))
    summaries: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # The defaults are those of format version 2.
    worst_share: np.ndarray = field(default_factory=lambda: np.array(0.02))
    centre: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    typical: np.ndarray = field(default_factory=lambda: np.array([0.0, 1.0]))  # median, deviation

    @classmethod
    def on(cls, backbone: Backbone, device: str | None, seed: int) -> PatchScorer:
        blocks = BLOCKS if backbone.name == DEFAULT_BACKBONE else (None,)
        if backbone.full_name == BACKBONES[DEFAULT_BACKBONE].full_name:
            backbone = backbone.at(PATCH_SIZE)
        return cls(backbone, device, blocks, seed, worst_share=np.array(WORST_SHARE))

    def prepare(self, known: KnownImages) -> None:
        """Each known image calibrates, without the patches of its own group or run."""
        kept = np.lexsort((known.fingerprints, ~known.is_confirmed))[:MOST_KEPT]
        self.patches = np.stack(list(self._patches_of(known.take(kept))))
        means = np.stack([_mean_patch(image, len(self.blocks)) for image in self.patches])
        self.targets, self.centre = known.targets[kept], means.mean(axis=0)
        self.summaries = unit_length(means - self.centre)

        folds = choose_folds(known, None, self.seed)
        rows, labels = folds.hidden, folds.labels(known)
        heat, classes = self._compare(known.take(rows), barred=labels[rows, None] == labels[kept])
        scores = self._worst(heat)
        self.typical = np.array([np.median(scores), scores.std() or 1])
        self.left_out = LeftOut(rows, Scored((scores - self.typical[0]) / self.typical[1], classes))
        self.calibration = self.left_out.calibration(known)

    def score(self, known: KnownImages, new: Sample) -> Scored:
        heat, classes = self._compare(new)
        return Scored(self._worst(heat), classes)

    def score_itself(self, known: KnownImages) -> np.ndarray:
        return self.score_singly(known, known).new.scores

    def heatmap(self, sample: Sample) -> np.ndarray:
        """Smoothed, which places a defect better than single patches do."""
        return ndimage.gaussian_filter(self._compare(sample)[0], (0, 1, 1))

    def _worst(self, heat: np.ndarray) -> np.ndarray:
        ordered = np.sort(heat.reshape(len(heat), heat.shape[1] * heat.shape[2]))
        return ordered[:, -max(1, round(self.worst_share * ordered.shape[1])) :].mean(axis=1)

    def _compare(
        self, sample: Sample, barred: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each image's heatmap and class. ``barred`` marks the kept images that it may not meet."""
        heat = np.empty((len(sample), *self.patches.shape[1:3]))
        classes = np.empty(len(sample), np.int64)
        with progress_bar("comparing patches", len(sample), "image") as bar:
            for row, patches in enumerate(self._patches_of(sample)):
                likeness = self.summaries @ (_mean_patch(patches, len(self.blocks)) - self.centre)
                nearest = np.argsort(-likeness, kind="stable")
                if barred is not None:
                    nearest = nearest[~barred[row, nearest]]
                else:  # an image of one collection alone does not meet itself
                    nearest = nearest[int(np.array_equal(self.patches[nearest[0]], patches)) :]
                distances = self._distances(patches, self.patches[nearest[:NEIGHBOURS]])
                heat[row], classes[row] = distances.view(heat.shape[1:]), self.targets[nearest[0]]
                bar.update()
        return (heat - self.typical[0]) / self.typical[1], classes

    def _distances(self, patches: np.ndarray, known: np.ndarray) -> torch.Tensor:
        def by_block(array: np.ndarray) -> tuple[torch.Tensor, ...]:
            return torch.from_numpy(array).flatten(0, -2).float().chunk(len(self.blocks), dim=1)

        total = torch.zeros(1)
        for queries, references in zip(by_block(patches), by_block(known), strict=True):
            lengths = references.square().sum(1)
            parts = (torch.addmm(lengths, q, references.T, alpha=-2) for q in queries.split(128))
            total = total + torch.cat([part.amin(1) for part in parts]) + queries.square().sum(1)
        return total

    def describe(self, backbone: Backbone | None, folds: Folds | None) -> str:
        return f"the nearest known patches, on {self.backbone}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {k: value for k, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"patches": self.backbone.shape, "blocks": self.blocks}, arrays

    @classmethod
    def from_bundle(
        cls, header: dict[str, Any], state: Arrays, backbone: Backbone, device: str | None
    ) -> PatchScorer:
        blocks = tuple(header.get("blocks", [None]))  # version 2 read one block
        return cls(backbone.at(header["patches"]), device, blocks, 0, **state)

    def _patches_of(self, sample: Sample) -> Iterator[np.ndarray]:
        pictures, device = sample.images.pictures or [], choose_device(self.device)
        is_batch = not isinstance(sample, KnownImages)
        for start in range(0, len(pictures), 256):
            chunk = pictures[start : start + 256]
            each = [extract_patches(chunk, self.backbone, b, device, is_batch) for b in self.blocks]
            yield from np.concatenate(each, axis=3)


def _mean_patch(patches: np.ndarray, blocks: int) -> np.ndarray:
    """Of the last block."""
    return np.split(patches, blocks, axis=2)[-1].mean(axis=(0, 1), dtype=np.float32)
