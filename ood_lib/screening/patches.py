"""A look at patches, for small defects: the idea of PatchCore and of AnomalyDINO."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from ood_lib.calibration import Calibration, Scored
from ood_lib.device import choose_device
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, Backbone
from ood_lib.features.patches import extract_patches
from ood_lib.geometry import unit_length
from ood_lib.progress import progress_bar
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.folds import Folds
from ood_lib.screening.scoring import calibration_of
from ood_lib.storage import Arrays

# Chosen on the screws and tiles. An early block sees scratches, and a late one changes of shape.
PATCH_SIZE, BLOCKS, NEIGHBOURS, WORST_SHARE = 448, (3, None), 16, 0.01
MOST_KEPT = 600


def suits_patches(known: KnownImages, backbone: Backbone | None) -> bool:
    """One class of images that are much alike, and large enough to have small defects."""
    if known.images.pictures is None or not backbone or backbone.name != DEFAULT_BACKBONE:
        return False
    mean_cosine = np.square(unit_length(known.tokens).mean(axis=0)).sum()
    return bool(len(known.classes) == 1 and mean_cosine > 0.6 and known.images.usual_side() >= 96)


@dataclass(frozen=True)
class PatchScorer:
    """A patch scores its distance to the nearest patch of the most similar known images, summed
    over the blocks. An image scores the mean of its worst patches."""

    backbone: Backbone
    device: str | None
    blocks: tuple[int | None, ...]
    patches: np.ndarray  # of the kept known images, with the blocks' features side by side
    targets: np.ndarray
    summaries: np.ndarray  # by which similar images are found
    # The defaults are those of format version 2.
    worst_share: np.ndarray = field(default_factory=lambda: np.array(0.02))
    centre: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))
    typical: np.ndarray = field(default_factory=lambda: np.array([0.0, 1.0]))  # median, deviation

    @classmethod
    def fit(
        cls, known: KnownImages, folds: Folds, backbone: Backbone, device: str | None
    ) -> tuple[PatchScorer, Calibration]:
        """Each known image calibrates, without the patches of its own group or run."""
        blocks = BLOCKS if backbone.name == DEFAULT_BACKBONE else (None,)
        if backbone.full_name == BACKBONES[DEFAULT_BACKBONE].full_name:
            backbone = backbone.at(PATCH_SIZE)
        kept = np.lexsort((known.fingerprints, ~known.is_confirmed))[:MOST_KEPT]
        patches = np.stack(list(_patches_of(known.take(kept), backbone, blocks, device)))
        means = np.stack([_mean_patch(image, len(blocks)) for image in patches])
        centre = means.mean(axis=0)
        summaries = unit_length(means - centre)
        learnt = patches, known.targets[kept], summaries, np.array(WORST_SHARE), centre
        scorer = cls(backbone, device, blocks, *learnt)

        together = known.groups.copy()
        for number, fold in enumerate(folds.hidden if folds.kind != "random" else []):
            together[fold] = -1 - number
        rows = np.concatenate(folds.hidden)
        barred = together[rows, None] == together[kept]
        scores = scorer._worst(scorer._compare(known.take(rows), barred)[0])
        median, deviation = np.median(scores), scores.std() or 1
        calibration = calibration_of(known, rows, (scores - median) / deviation)
        return replace(scorer, typical=np.array([median, deviation])), calibration

    def score(self, sample: Sample, known: KnownImages) -> Scored:
        heat, classes = self._compare(sample)
        return Scored(self._worst(heat), classes)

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
        each = _patches_of(sample, self.backbone, self.blocks, self.device)
        with progress_bar("comparing patches", len(sample), "image") as bar:
            for row, patches in enumerate(each):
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

    def describe(self, _: Backbone | None) -> str:
        return f"the nearest known patches, on {self.backbone}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {k: value for k, value in vars(self).items() if isinstance(value, np.ndarray)}
        return {"patches": self.backbone.shape, "blocks": self.blocks}, arrays

    @classmethod
    def from_bundle(
        cls, header: dict[str, Any], state: Arrays, backbone: Backbone, device: str | None
    ) -> PatchScorer:
        blocks = tuple(header.get("blocks", [None]))  # version 2 read one block
        return cls(backbone.at(header["patches"]), device, blocks, **state)


def _patches_of(
    sample: Sample, backbone: Backbone, blocks: tuple[int | None, ...], device: str | None
) -> Iterator[np.ndarray]:
    pictures, chosen = sample.images.pictures or [], choose_device(device)
    is_batch = not isinstance(sample, KnownImages)
    for start in range(0, len(pictures), 256):
        chunk = pictures[start : start + 256]
        by_block = [extract_patches(chunk, backbone, block, chosen, is_batch) for block in blocks]
        yield from np.concatenate(by_block, axis=3)


def _mean_patch(patches: np.ndarray, blocks: int) -> np.ndarray:
    """Of the last block."""
    return np.split(patches, blocks, axis=2)[-1].mean(axis=(0, 1), dtype=np.float32)
