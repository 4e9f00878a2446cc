"""Distinct, readable images with all that a detector may need of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from ood_lib.images.table import ImageTable
from ood_lib.screening.groups import joined, named_groups, near_copies

MOST_FOR_COMPARISON = 1000


def concatenated(first: ImageTable, second: ImageTable) -> ImageTable:
    """Without their labels."""
    pictures = None
    if first.pictures is not None and second.pictures is not None:
        pictures = [*first.pictures, *second.pictures]
    groups = np.concatenate([_given_groups(first), _given_groups(second)])
    return ImageTable(first.names + second.names, pictures, groups=groups, scale=first.scale)


def _given_groups(images: ImageTable) -> np.ndarray:
    return np.full(len(images.names), "") if images.groups is None else images.groups


@dataclass(frozen=True)
class Sample:
    """Each field has one entry for each image."""

    images: ImageTable
    vectors: np.ndarray
    groups: np.ndarray
    as_given: np.ndarray | None = None  # for a detector that was fitted on such an array

    @classmethod
    def of(cls, images: ImageTable, vectors: np.ndarray, as_given: Any = None) -> Sample:
        return cls(images, vectors, np.arange(len(vectors)), as_given)

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: np.ndarray) -> Sample:
        as_given = None if self.as_given is None else self.as_given[rows]
        return Sample(self.images.take(rows), self.vectors[rows], self.groups[rows], as_given)

    def __add__(self, other: Sample) -> Sample:
        images = concatenated(self.images, other.images)
        groups = np.r_[self.groups, other.groups + self.groups.max(initial=-1) + 1]
        return Sample(images, np.concatenate([self.vectors, other.vectors]), groups)

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))


def grouped(
    samples: list[Sample], pattern: str | None = None, among: np.ndarray | None = None
) -> list[Sample]:
    """Each sample with its groups: those that the user gave or named, and those that are found.

    The samples are searched together, and ``among`` more vectors, because a few images alone do
    not show how near distinct images come.
    """
    vectors = [sample.vectors for sample in samples]
    if among is not None:
        vectors.append(among[:: 1 + len(among) // MOST_FOR_COMPARISON])
    sides = np.repeat(np.arange(len(vectors)), [len(part) for part in vectors])
    starts = np.searchsorted(sides, np.arange(len(vectors)))

    def opened(row: int, side: int) -> Image.Image | None:
        if sides[row] == len(samples):
            return None
        return samples[sides[row]].images.open(row - starts[sides[row]], side)

    pairs, result = near_copies(np.concatenate(vectors), sides, opened), []
    for side, sample in enumerate(samples):
        images = sample.images
        given = _given_groups(images) if pattern is None else named_groups(images.names, pattern)
        own_pairs = pairs[sides[pairs[:, 0]] == side] - starts[side]
        result.append(replace(sample, groups=joined(own_pairs, given)))
    return result
