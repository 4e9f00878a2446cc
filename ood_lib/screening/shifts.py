"""Covariate shifts, which users read as known classes in a new look, as from another camera.

A shift moves images of several known classes the same way, and leaves their classes clear. The
images of a new kind share a way too, but no class is sure of them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ood_lib.features.texture import even_scales
from ood_lib.screening.classifier import SURE, Classifier
from ood_lib.screening.embedding import KnownImages, Sample

FEWEST_IMAGES, FEWEST_CLASSES, FEWEST_OF_A_CLASS = 8, 3, 3
MOST_CLASSES = 10  # more are pooled, as a batch holds too few images of each


class Shifts(NamedTuple):
    numbers: np.ndarray  # of each new image's shift, or -1
    vectors: np.ndarray  # how far each moves an image
    is_familiar: np.ndarray  # a review has confirmed images with that shift

    def taken_off(self, new: Sample) -> Sample:
        vectors = np.r_[self.vectors, np.zeros_like(new.vectors[:1])]
        return replace(new, vectors=new.vectors - vectors[self.numbers])

    def excess(self, scores: np.ndarray, level: float) -> np.ndarray:
        """For each image, how far the median score of its shift lies above ``level``."""
        medians = [np.median(scores[self.numbers == n]) for n in range(len(self.vectors))]
        return (np.append(medians, level) - level).clip(min=0)[self.numbers]

    def centred(self, outputs: np.ndarray) -> np.ndarray:
        """A classifier's outputs, with the mean of each shift's images taken off theirs."""
        means = class_means(outputs, self.numbers + 1)
        means[0] = 0
        return outputs - means[self.numbers + 1]


def class_means(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    sums = torch.zeros(targets.max(initial=0) + 1, vectors.shape[1])
    sums.index_add_(0, torch.from_numpy(targets), torch.from_numpy(vectors).float())
    return sums.numpy() / np.bincount(targets, minlength=1).clip(min=1)[:, None].astype(np.float32)


def find_shifts(
    known: KnownImages, new: Sample, classifier: Classifier, is_odd: np.ndarray
) -> Shifts:
    """Each shift grows from the odd images to all that are moved the same way."""
    numbers, found = np.full(len(new), -1), known.vectors[:0]
    if len(classifier.classes) < FEWEST_CLASSES or is_odd.sum() < FEWEST_IMAGES:
        return Shifts(numbers, found, np.zeros(0, bool))
    outputs = classifier.outputs(new)
    classes, is_sure = outputs.argmax(axis=1), classifier.sureness(outputs) >= SURE
    means = class_means(known.vectors, known.targets)
    width = known.vectors.shape[1]  # a file of an earlier release has only the class tokens
    residuals = new.vectors[:, :width] - means[classifier.classes[classes]]
    known_residuals = known.vectors - means[known.targets]

    # What the classes differ by says nothing of a shift, and every unknown image has some of it.
    scales = even_scales(known.vectors, known.tokens.shape[1])
    centred = (means - means.mean(axis=0))[classifier.classes] * scales
    span = np.linalg.svd(centred, full_matrices=False)[2][: min(len(centred) - 1, width // 4)]
    left, usual = residuals * scales, known_residuals[~known.is_confirmed] * scales
    left -= left @ span.T @ span
    while (is_odd & (numbers < 0)).sum() >= FEWEST_IMAGES:
        members = is_odd & (numbers < 0)
        for _ in range(3):
            members = _moved_alike(left, classes % MOST_CLASSES, members & is_sure, usual)
            members &= numbers < 0
        if len(np.unique(new.groups[members])) < FEWEST_IMAGES or is_odd[members].mean() <= 0.5:
            break
        numbers[members] = len(found)
        found = np.r_[found, residuals[members].mean(axis=0, keepdims=True)]
    has_gone_halfway = known_residuals[known.is_confirmed] @ found.T > np.square(found).sum(1) / 2
    return Shifts(numbers, found, has_gone_halfway.sum(axis=0) > 2)


def _moved_alike(
    residuals: np.ndarray, classes: np.ndarray, is_seed: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """Who has gone half the way that the seeds' classes share, and farther than known images go?

    An image is judged by the direction that the other classes give, so a new kind that passes for
    one class cannot vouch for itself.
    """
    present = np.flatnonzero(np.bincount(classes[is_seed], minlength=1) >= FEWEST_OF_A_CLASS)
    if len(present) < FEWEST_CLASSES:
        return np.zeros(len(residuals), bool)
    of_classes = class_means(residuals[is_seed], classes[is_seed])[present]
    is_other = present != np.arange(MOST_CLASSES)[:, None]
    directions = (is_other / is_other.sum(axis=1, keepdims=True) @ of_classes).astype(np.float32)
    shared = np.mean(np.sum(of_classes * directions[present], axis=1))
    limits = np.maximum(np.quantile(usual @ directions.T, 0.99, axis=0), shared / 2)
    return np.sum(residuals * directions[classes], axis=1) > limits[classes]
