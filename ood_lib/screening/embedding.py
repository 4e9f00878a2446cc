"""The step "embed": from tables of images to the vectors of their distinct, readable ones."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from ood_lib.features.backbones import Backbone
from ood_lib.features.extraction import Features, extract_features
from ood_lib.features.texture import class_token
from ood_lib.images.table import ImageTable, take
from ood_lib.support.errors import InputError
from ood_lib.support.storage import digest


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct, readable images. Each field has one entry for each of them."""

    images: ImageTable
    vectors: np.ndarray  # what a detector scores
    tokens: np.ndarray  # the part of the features by which images are grouped and shown as alike
    fingerprints: np.ndarray
    groups: np.ndarray  # images with one number are duplicates, which count once
    # As the user gave them, for a network that the user fitted: standardised, or beyond 8 bits.
    arrays: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def has_texture(self) -> bool:
        return self.vectors.shape[1] > self.tokens.shape[1]

    def take(self, rows: np.ndarray) -> Self:
        arrays = {k: take(v, rows) for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, images=self.images.take(rows), **arrays)

    def one_of_each_group(self, most: int) -> Self:
        """A sample that does not depend on the order of the files."""
        order = np.argsort(self.fingerprints)
        firsts = np.sort(np.unique(self.groups[order], return_index=True)[1])
        return self.take(order[firsts[:most]])


@dataclass(frozen=True, eq=False)
class KnownImages(Sample):
    targets: np.ndarray  # positions among the classes
    is_confirmed: np.ndarray  # by a review
    classes: list[Any]
    # Why new images of their kinds need not score as they do: "seen" if the model may have been
    # trained on them, and "augmented" if a Dataset transforms them at random.
    bias: str | None = None

    @property
    def confirmed(self) -> int:
        return int(self.is_confirmed.sum())


@dataclass(frozen=True, eq=False)
class Batch:
    """All the new files, and the distinct pictures among them."""

    images: ImageTable
    tested: Sample
    index: np.ndarray  # of each file's picture among the tested ones; -1 where it has none
    known_twin: np.ndarray  # the known image of which a file is a copy, or -1
    skipped: dict[int, str]  # why a row could not be read

    @property
    def copies(self) -> np.ndarray:
        """How many files show each tested picture."""
        return np.bincount(self.index[self.index >= 0], minlength=len(self.tested))

    def by_row(self, values: np.ndarray, otherwise: object) -> np.ndarray:
        """From a value for each tested picture to one for each file, listed or not."""
        index = np.r_[self.index, np.full(len(self.images.skipped), -1)]
        return np.append(values, np.array([otherwise]))[index]


def features_of(
    table: ImageTable,
    name: str,
    backbone: Backbone | None,
    device: torch.device,
    is_batch: bool = False,
) -> Features:
    if table.vectors is not None and backbone is None:
        prints = np.array([digest(vector) for vector in table.vectors])
        return Features(table.vectors, prints, np.arange(len(prints)), {})
    if table.pictures is None or backbone is None:
        raise InputError(
            "The known and the new images must both be pictures, or both be feature vectors. "
            "Pass a single image as [image]."
        )
    features = extract_features(table.pictures, backbone, device, is_batch)
    if not len(features.readable):
        row, reason = next(iter(features.problems.items()))
        raise InputError(
            f"None of the {len(table):,} {name} files is a readable image "
            f"({table.names[row]}: {reason}). Check the path."
        )
    return features


def embed_known(
    table: ImageTable, confirmed: int, backbone: Backbone | None, device: torch.device
) -> KnownImages:
    """The last ``confirmed`` rows come from a review. Unreadable files join ``images.skipped``."""
    features = features_of(table, "training", backbone, device)
    distinct = np.sort(np.unique(features.fingerprints, return_index=True)[1])
    rows = features.readable[distinct]
    unreadable = {table.names[row]: reason for row, reason in features.problems.items()}
    sample = _sample(
        replace(table, skipped=table.skipped | unreadable), features, distinct, backbone
    )
    classes, targets = np.unique(table.labels[rows], return_inverse=True)
    is_confirmed = rows >= len(table) - confirmed
    return KnownImages(
        **vars(sample), targets=targets, is_confirmed=is_confirmed, classes=classes.tolist()
    )


def embed_batch(
    table: ImageTable, known: KnownImages, backbone: Backbone | None, device: torch.device
) -> Batch:
    """A copy of a known image is not tested."""
    features = features_of(table, "new", backbone, device, is_batch=True)
    width, known_width = class_token(features.vectors, backbone).shape[1], known.tokens.shape[1]
    if width != known_width:
        raise InputError(
            f"The new vectors have {width} features and the known ones {known_width}. Extract both "
            "in the same way."
        )
    twins = dict(zip(known.fingerprints.tolist(), range(len(known)), strict=True))
    twin = np.array([twins.get(each, -1) for each in features.fingerprints.tolist()])
    is_new = twin < 0
    # In the order of their fingerprints, so that the order of the files changes nothing.
    _, first, index = np.unique(features.fingerprints[is_new], True, True)
    tested = _sample(table, features, np.flatnonzero(is_new)[first], backbone)
    none = np.full(len(table), -1)
    batch = Batch(table, tested, index=none, known_twin=none.copy(), skipped=features.problems)
    batch.index[features.readable[is_new]] = index
    batch.known_twin[features.readable] = twin
    return batch


def _sample(
    table: ImageTable, features: Features, chosen: np.ndarray, backbone: Backbone | None
) -> Sample:
    vectors = features.vectors[chosen]
    images = table.take(features.readable[chosen])
    tokens = class_token(vectors, backbone)
    return Sample(images, vectors, tokens, features.fingerprints[chosen], np.arange(len(chosen)))
