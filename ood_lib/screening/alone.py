"""One collection alone: score each image against all the others."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ood_lib.calibration import Scored
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.geometry import nearest
from ood_lib.screening.roles import Known, Trial, as_calibration

SUSPECT_SHARE, NEIGHBOURS, PASSES = 0.05, 10, 3
MOST_REFERENCES = 5000


def without_suspects(detector: KernelRETO, known: Known) -> Trial:
    """Odd images would vouch for each other, so the most suspicious ones teach nothing.

    Those are the loneliest at first, and then those that scored highest in the pass before.
    """
    # The suspects are picked for their scores, so they must not lift each other's either.
    detector.__dict__.update(constants=replace(detector.constants, rounds=0, batch_weight=0))
    vectors = known.sample.vectors
    references = vectors[:: math.ceil(len(vectors) / MOST_REFERENCES)]
    scores = nearest(vectors, references, NEIGHBOURS + 1)[0][:, 1:].mean(axis=1)
    for _ in range(PASSES):
        scored = _scored_without(detector, known, np.argsort(-scores, kind="stable"))
        scores = scored.scores
    calibration = as_calibration(scored, known, np.arange(len(scores)))
    roles = "each is compared with the others, less the most suspicious twentieth"
    return Trial(scored, calibration, calibration, roles)


def _scored_without(detector: KernelRETO, known: Known, ranked: np.ndarray) -> Scored:
    groups = known.sample.groups
    is_suspect = np.isin(groups, groups[ranked[: math.ceil(SUSPECT_SHARE * len(ranked))]])
    if len(np.unique(groups[~is_suspect])) < 2:
        is_suspect = groups == groups[ranked[0]]
    teachers, others = np.flatnonzero(~is_suspect), np.flatnonzero(is_suspect)
    vectors, order = known.sample.vectors, np.argsort(np.r_[teachers, others])
    found = detector._fit_in_folds(
        vectors[teachers],
        known.targets[teachers],
        groups[teachers],
        vectors[others],
        groups[others],
    )
    return Scored(found.scores[order], found.classes[order])
