"""A look at patches, for small defects: the idea of PatchCore and of AnomalyDINO."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from ood_lib.calibration import Scored
from ood_lib.device import choose_device
from ood_lib.errors import InputError, check_choice
from ood_lib.features.backbones import BACKBONES, DEFAULT_BACKBONE, Backbone
from ood_lib.features.patches import extract_patches
from ood_lib.geometry import unit_length
from ood_lib.progress import progress_bar
from ood_lib.screening.known import KnownImages
from ood_lib.screening.resolution import HEIGHT, WIDTH
from ood_lib.screening.roles import Known, Trial, as_calibration
from ood_lib.screening.sample import Sample
from ood_lib.storage import Arrays

LOOKS = ("whole", "patches")
# Chosen on the tiles.
PATCH_SIZE, NEIGHBOURS, WORST_SHARE = 252, 16, 0.02
MOST_KEPT, IMAGES_AT_ONCE = 2000, 1024
# Like parts have a mean cosine above this, and one kind of photo a lower one.
LIKE_PARTS, SMALLEST_SIDE = 0.6, 96


def check_look(look: str | None, has_default_detector: bool, backbone: Backbone | None) -> None:
    if look is not None:
        check_choice("look", look, LOOKS)
    if look == "patches" and (backbone is None or not has_default_detector):
        raise InputError(
            "look=patches compares the patches of pictures, as a frozen backbone sees them. Give "
            "pictures, and no detector or network."
        )


def suits_patches(known: KnownImages, backbone: Backbone | None) -> bool:
    """One class of images that are much alike, and large enough to have small defects."""
    if backbone is None or backbone.name != DEFAULT_BACKBONE or len(known.classes) > 1:
        return False
    likeness = np.square(unit_length(known.vectors).mean(axis=0)).sum()
    side = np.median(np.sqrt(known.resolution[:, WIDTH] * known.resolution[:, HEIGHT]))
    return bool(likeness > LIKE_PARTS and side >= SMALLEST_SIDE)


@dataclass(frozen=True)
class PatchScorer:
    """A patch scores its distance to the nearest patch of the most similar known images, and an
    image the mean of its worst patches."""

    backbone: Backbone
    device: str | None
    patches: np.ndarray  # of the kept known images
    summaries: np.ndarray
    targets: np.ndarray
    typical: np.ndarray  # the median and the deviation of known images' scores

    def score(self, sample: Sample, *_: np.ndarray) -> Scored:
        heat, classes = self._compare(sample)
        return Scored(_worst(heat), classes)

    def heatmap(self, sample: Sample) -> np.ndarray:
        return self._compare(sample)[0]

    def _compare(
        self, sample: Sample, own_groups: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """With ``own_groups``, those of the kept images, no image meets its own group."""
        heat = np.empty((len(sample), *self.patches.shape[1:3]))
        classes, kept = (
            np.empty(len(sample), np.int64),
            torch.from_numpy(self.patches).flatten(1, 2),
        )
        with progress_bar("comparing patches", len(sample), "image") as bar:
            for row, patches in enumerate(_each(sample, self.backbone, self.device)):
                likeness = self.summaries @ _summary(patches)
                nearest = np.argsort(-likeness, kind="stable")
                if own_groups is not None:
                    nearest = nearest[own_groups[nearest] != sample.groups[row]]
                references = kept[nearest[:NEIGHBOURS]].flatten(0, 1).float()
                queries = torch.from_numpy(patches).flatten(0, 1).float()
                products = torch.addmm(references.square().sum(1), queries, references.T, alpha=-2)
                distances = products.amin(1) + queries.square().sum(1)
                heat[row], classes[row] = distances.view(heat.shape[1:]), self.targets[nearest[0]]
                bar.update()
        return (heat - self.typical[0]) / self.typical[1], classes

    def describe(self, _: Backbone | None) -> str:
        return f"the nearest known patches, on {self.backbone}"

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        names = ("patches", "summaries", "targets", "typical")
        return {"patches": self.backbone.size}, {name: getattr(self, name) for name in names}

    @classmethod
    def from_bundle(
        cls, header: dict[str, Any], state: Arrays, backbone: Backbone, device: str | None
    ) -> PatchScorer:
        return cls(replace(backbone, size=header["patches"]), device, **state)


def by_patches(
    known: Known, batch: Sample | None, backbone: Backbone, seed: int, device: str | None
) -> tuple[PatchScorer, Trial]:
    """Each known image is left out in turn. Without a batch, they are the batch too."""
    if backbone.full_name == BACKBONES[DEFAULT_BACKBONE].full_name:
        backbone = replace(backbone, size=PATCH_SIZE)
    kept, rows = known.dealt([MOST_KEPT], seed)[0], np.arange(len(known.targets))
    each = _each(known.sample[kept], backbone, device)
    first = next(each)
    patches = np.fromiter(chain([first], each), (np.float16, first.shape), len(kept))
    summaries = np.stack([_summary(image) for image in patches])
    scorer = PatchScorer(backbone, device, patches, summaries, known.targets[kept], np.r_[0.0, 1])

    heat, classes = scorer._compare(known.sample, known.sample.groups[kept])
    scores = _worst(heat)
    scorer = replace(scorer, typical=np.r_[np.median(scores), scores.std() or 1])
    scored = Scored((scores - scorer.typical[0]) / scorer.typical[1], classes)
    calibration = as_calibration(scored, known, rows)
    roles = f"{len(kept):,} give their patches, and all calibrate, each left out in turn"
    if batch is not None:
        scored = scorer.score(batch)
    return scorer, Trial(scored, calibration, calibration, roles)


def _each(sample: Sample, backbone: Backbone, device: str | None) -> Iterator[np.ndarray]:
    pictures = sample.images.pictures
    assert pictures is not None
    for start in range(0, len(pictures), IMAGES_AT_ONCE):
        chunk = pictures[start : start + IMAGES_AT_ONCE]
        yield from extract_patches(chunk, backbone, choose_device(device))


def _summary(patches: np.ndarray) -> np.ndarray:
    return unit_length(patches.mean(axis=(0, 1), dtype=np.float32)[None])[0]


def _worst(heat: np.ndarray) -> np.ndarray:
    ordered = np.sort(heat.reshape(len(heat), heat.shape[1] * heat.shape[2]))
    return ordered[:, -max(1, round(WORST_SHARE * ordered.shape[1])) :].mean(axis=1)
