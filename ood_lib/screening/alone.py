"""One collection alone: score each image against all the others."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ood_lib.calibration import Scored
from ood_lib.detectors.kernel_reto import MOST_LABELLED, KernelRETO
from ood_lib.geometry import nearest
from ood_lib.screening.roles import Known, Trial, as_calibration, by_folds

SUSPECT_SHARE, NEIGHBOURS, PASSES = 0.05, 10, 3


def without_suspects(detector: KernelRETO, known: Known) -> Trial:
    """Odd images would vouch for each other, so the most suspicious ones teach nothing.

    Those are the loneliest at first, and then those that scored highest in the pass before.
    """
    # The suspects are picked for their scores, so they must not lift each other's either.
    detector.__dict__.update(constants=replace(detector.constants, rounds=0, batch_weight=0))
    vectors = known.sample.vectors
    references = vectors[:: math.ceil(len(vectors) / MOST_LABELLED)]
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
    rest = np.flatnonzero(~is_suspect)
    teachers = rest[known.take(rest).dealt([MOST_LABELLED], detector.seed)[0]]
    others = np.setdiff1d(np.arange(len(groups)), teachers)
    trial = by_folds(detector, known.take(teachers), known.sample[others], 0)
    taught, order = trial.calibration, np.argsort(np.r_[teachers, others])
    return Scored(
        np.r_[taught.scores, trial.batch.scores][order],
        np.r_[taught.classes, trial.batch.classes][order],
    )
