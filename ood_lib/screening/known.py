"""The known images, as a result and a saved detector refer to them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ood_lib.detectors.kernel_novelty import Constants, KnownModel
from ood_lib.detectors.kernel_ridge import KernelRidge
from ood_lib.features.extraction import Features
from ood_lib.geometry import nearest
from ood_lib.images.review import label_of
from ood_lib.images.table import ImageTable
from ood_lib.screening.groups import first_copies
from ood_lib.screening.resolution import MEASURES, measure_sample
from ood_lib.screening.sample import Sample, concatenated
from ood_lib.storage import Arrays

LIKE_CONFIRMED, NEIGHBOURHOOD = 0.09, 6  # chosen on the development data
MOST_OF_A_SIDE = 1500


@dataclass(frozen=True)
class KnownImages:
    """One entry for each readable training image."""

    images: ImageTable
    vectors: np.ndarray
    fingerprints: np.ndarray
    targets: np.ndarray
    classes: list[Any]
    resolution: np.ndarray  # of a sample only; empty in a detector that was saved without it
    confirmed: int = 0  # how many of the last ones came from a review

    @classmethod
    def of(cls, collection: ImageTable, features: Features) -> KnownImages:
        rows, pictures = features.readable, collection.pictures
        readable = collection.take(rows)
        classes, targets = np.unique(readable.labels, return_inverse=True)
        resolution = measure_sample(pictures, features)
        return cls(
            readable, features.vectors, features.fingerprints, targets, classes.tolist(), resolution
        )

    @property
    def labelled(self) -> tuple[np.ndarray, np.ndarray]:
        return self.vectors, self.targets

    def joined(self, other: KnownImages) -> KnownImages:
        """A label of ``other`` means one of ours if it is spelt the same."""
        ours = [label_of(name) for name in self.classes]
        added = [name for name in other.classes if str(name) not in ours]
        spellings = ours + [str(name) for name in added]
        positions = np.array([spellings.index(str(name)) for name in other.classes])
        return KnownImages(
            concatenated(self.images, other.images),
            np.concatenate([self.vectors, other.vectors]),
            np.r_[self.fingerprints, other.fingerprints],
            np.r_[self.targets, positions[other.targets]],
            self.classes + added,
            self.resolution,
            len(other.targets),
        )

    @property
    def is_confirmed(self) -> np.ndarray:
        return np.arange(len(self.targets)) >= len(self.targets) - self.confirmed

    def like_confirmed(self, vectors: np.ndarray) -> np.ndarray:
        """Which images resemble a class that is known from a review alone?

        Its images were picked for their scores, and so do not show how far the class reaches.
        """
        is_new = ~np.isin(self.targets, self.targets[~self.is_confirmed])
        if not is_new.any() or not len(vectors):
            return np.zeros(len(vectors), bool)
        sides = np.flatnonzero(~is_new), np.flatnonzero(is_new)
        fair, new = (self.vectors[side[:: math.ceil(len(side) / MOST_OF_A_SIDE)]] for side in sides)
        return _variance_removed(fair, new, vectors) > LIKE_CONFIRMED

    def distinct(self) -> np.ndarray:
        return np.unique(first_copies(self.fingerprints))

    def sample(self, rows: np.ndarray, as_given: np.ndarray | None = None) -> Sample:
        given = None if as_given is None else as_given[rows]
        return Sample.of(self.images.take(rows), self.vectors[rows], given)

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        header = self.images.to_header() | {
            "fingerprints": self.fingerprints.tolist(),
            "classes": self.classes,
            "confirmed": self.confirmed,
        }
        return header, {"vectors": self.vectors, "targets": self.targets, MEASURES: self.resolution}

    @classmethod
    def from_bundle(cls, header: dict[str, Any], arrays: Arrays) -> KnownImages:
        images = ImageTable.from_header(header)
        fingerprints = np.array(header["fingerprints"])
        resolution = arrays.get(MEASURES, np.empty(0))
        return cls(
            images,
            arrays["vectors"],
            fingerprints,
            arrays["targets"],
            header["classes"],
            resolution,
            header.get("confirmed", 0),
        )


def _variance_removed(before: np.ndarray, added: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The share of the kernel's variance that the added images remove, around each vector."""
    both = torch.from_numpy(np.r_[before, added])
    model = KnownModel(Constants(), both, torch.zeros(len(both)), torch.arange(len(both)))
    points, with_them = model.points(torch.from_numpy(vectors)), model.regression
    without = KernelRidge(with_them.points[: len(before)], with_them.ridges[: len(before)])
    removed = 1 - with_them.variance(points) / without.variance(points).clamp(min=1e-6)
    return removed.numpy()[nearest(vectors, vectors, NEIGHBOURHOOD)[1]].mean(axis=1)
