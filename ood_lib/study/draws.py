"""Features of a setting, extracted once, from which many training sets and batches are drawn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ood_lib.data.pool import Part
from ood_lib.data.settings import load_sides
from ood_lib.features.extraction import extract_features
from ood_lib.features.finding import frozen
from ood_lib.support.device import choose_device
from ood_lib.support.errors import InputError, check_count


def first_of_each_class(part: Part, total: int) -> Part:
    """The same images for every class split of a data set, so that they share the cache."""
    images, labels = part
    classes = np.unique(labels)
    each = -(-total // len(classes))
    rows = np.sort(np.concatenate([np.flatnonzero(labels == label)[:each] for label in classes]))
    return images[rows], labels[rows]


class Draw(NamedTuple):
    train: np.ndarray
    labels: np.ndarray
    batch: np.ndarray
    is_ood: np.ndarray


@dataclass(frozen=True)
class FeatureBank:
    train: Part
    known: Part
    unknown: Part
    note: str

    @classmethod
    def load(
        cls,
        id_data: str,
        ood_data: str,
        model: str,
        train_size: int,
        side_size: int,
        device: str | None = None,
    ) -> FeatureBank:
        """``side_size`` is the number of test images on each side."""
        check_count("train_size", train_size)
        check_count("test_size", side_size)
        backbone, chosen = frozen(model), choose_device(device)

        def features(part: Part, size: int) -> Part:
            images, labels = first_of_each_class(part, size)
            return extract_features(images, backbone, chosen).vectors, labels

        train, known, unknown, note = load_sides(id_data, ood_data)
        sides = features(known, side_size), features(unknown, side_size)
        return cls(features(train, train_size), *sides, note)

    def draw(
        self, train_size: int, batch_size: int, share: float, seed: int, pooled: bool = False
    ) -> Draw:
        """``pooled`` deals the known training and test images anew, as error rates require."""
        random = np.random.default_rng(seed)
        vectors, labels = (np.concatenate(p) for p in zip(self.train, self.known, strict=True))
        boundary = len(self.train[0])
        if pooled:
            train, rest = np.split(random.permutation(len(labels)), [train_size])
        else:
            train = random.permutation(boundary)[:train_size]
            rest = boundary + random.permutation(len(labels) - boundary)
        count = round(share * batch_size)
        unknown = random.permutation(len(self.unknown[0]))[:count]
        batch = np.concatenate([self.unknown[0][unknown], vectors[rest[: batch_size - count]]])
        if len(train) < train_size or len(batch) < batch_size:
            raise InputError(
                f"There are too few images for {train_size:,} known ones and a batch of "
                f"{batch_size:,} with {count:,} unknown. Lower train_size or test_size."
            )
        order = random.permutation(batch_size)
        return Draw(vectors[train], labels[train], batch[order], order < count)


def flag_rates(flagged: np.ndarray, is_ood: np.ndarray) -> dict[str, float]:
    """The shares of the flags that are false, and of the known and unknown images flagged."""
    return {
        "false_discoveries": float(np.sum(flagged & ~is_ood) / max(flagged.sum(), 1)),
        "false_positives": float(flagged[~is_ood].mean()),
        "found": float(flagged[is_ood].mean()) if is_ood.any() else np.nan,
    }
