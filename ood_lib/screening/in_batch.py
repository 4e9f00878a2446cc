"""Kernel RETO on a whole batch: the second half of ``detect``, which a saved detector shares."""

from __future__ import annotations

import numpy as np

from ood_lib.features.backbones import Backbone
from ood_lib.screening.conclusion import conclude
from ood_lib.screening.decision import Promise, sensitivity
from ood_lib.screening.embedding import Batch, KnownImages
from ood_lib.screening.evidence import Evidence
from ood_lib.screening.folds import choose_folds
from ood_lib.screening.looks import Looks
from ood_lib.screening.scoring import Scores, balanced, rehearse, score

HIDDEN = {
    "runs": "in runs of neighbouring files",
    "clusters": "in clusters of similar images",
    "random": "at random",
}


def screen_batch(
    given: KnownImages, batch: Batch, backbone: Backbone | None, promise: Promise, seed: int
) -> Evidence:
    """Both sides come with their groups."""
    known, new = balanced(given, batch.tested, backbone)
    folds = choose_folds(known, new, seed)

    def score_again(looks: Looks) -> Scores:
        nonlocal folds
        folds = choose_folds(known, new, seed, looks.numbers)
        return score(known, looks.taken_off(new), folds, seed, looks.numbers)

    scores = score(known, new, folds, seed)
    scores, decision, findings = conclude(known, new, batch.copies, scores, promise, score_again)
    rehearsals = rehearse(given, backbone, len(np.unique(new.groups)), folds, seed)
    return Evidence(
        known=given,
        batch=batch,
        scored=scores.new,
        calibration=scores.calibration,
        promise=promise,
        decision=decision,
        findings=findings,
        sensitivity=sensitivity(rehearsals, *scores, new.groups, promise),
        method=f"kernel-reto on {backbone or 'your feature vectors'}, seed {seed}, with "
        f"known images hidden {HIDDEN[folds.kind]}",
    )
