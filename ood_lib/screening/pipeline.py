"""The steps of ``detect`` from vectors to a result, for each of its four ways to score."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ood_lib.calibration import Calibration, Scored
from ood_lib.detectors.kernel_model import KernelModel
from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone
from ood_lib.features.texture import Balance
from ood_lib.screening.any_detector import DetectorScorer, score_by_split
from ood_lib.screening.calibrated import CalibratedDetector
from ood_lib.screening.causes import explain
from ood_lib.screening.conclusion import conclude
from ood_lib.screening.decision import Promise, decide_alone
from ood_lib.screening.embedding import Batch, KnownImages
from ood_lib.screening.evidence import Evidence
from ood_lib.screening.folds import choose_folds
from ood_lib.screening.groups import copy_radius, grouped
from ood_lib.screening.in_batch import screen_batch
from ood_lib.screening.looks import classify
from ood_lib.screening.patches import PatchScorer
from ood_lib.screening.result import Detection
from ood_lib.screening.scoring import KernelScorer, Scores, balanced, rehearse, score, score_alone

Result = Detection[CalibratedDetector]


@dataclass(frozen=True)
class Method:
    """The user's choices. Without a ``scorer`` or ``by_patches``, it is kernel RETO."""

    backbone: Backbone | None
    promise: Promise
    seed: int = 0
    device: str | None = None
    scorer: DetectorScorer | None = None
    by_patches: bool = False
    is_held_out: bool = True  # the model was trained on none of the known images


def screen(known: KnownImages, batch: Batch, method: Method) -> Result:
    """Group the images, and go on in the way that the method names."""
    radius = copy_radius(known)
    known, batch = grouped(known, radius), replace(batch, tested=grouped(batch.tested, radius))
    if len(np.unique(known.groups[~known.is_confirmed])) < 4:
        raise InputError(
            "There are under 4 distinct training images, with copies and groups counted once. "
            "Give at least 4; hundreds are needed for useful flags."
        )
    if method.scorer is not None:
        scores, later = score_by_split(
            method.scorer, known, batch.tested, method.promise.rate, method.seed
        )
        return _concluded(known, batch, method, method.scorer, scores, later)
    if not len(batch.tested) and set(batch.known_twin.tolist()) >= set(range(len(known))):
        return _alone(known, batch, method)
    if method.by_patches:
        scorer, calibration = _fit_patches(known, method)
        scores = Scores(scorer.score(batch.tested, known), calibration)
        return _concluded(known, batch, method, scorer, scores, calibration)
    evidence = screen_batch(known, batch, method.backbone, method.promise, method.seed)
    return Detection(evidence, partial(kernel_detector, known, method))


def kernel_detector(given: KnownImages, method: Method) -> CalibratedDetector:
    """For later images. It depends on the known images alone."""
    balance, seed = Balance.fit(given.vectors, method.backbone), method.seed
    known = replace(given, vectors=balance(given.vectors))
    scorer = KernelScorer(
        balance, KernelModel.fit(known.vectors, known.targets, known.groups, seed)
    )
    folds = choose_folds(known, None, seed)
    calibration = score(known, None, folds, seed).calibration
    rehearsals = rehearse(given, method.backbone, None, folds, seed)
    return CalibratedDetector(
        scorer, method.backbone, method.device, given, calibration, rehearsals, seed
    )


def _fit_patches(known: KnownImages, method: Method) -> tuple[PatchScorer, Calibration]:
    assert method.backbone is not None
    folds = choose_folds(known, None, method.seed)
    return PatchScorer.fit(known, folds, method.backbone, method.device)


def _concluded(
    known: KnownImages,
    batch: Batch,
    method: Method,
    scorer: DetectorScorer | PatchScorer,
    scores: Scores,
    later: Calibration,
) -> Result:
    """For a scorer that is fitted once, and so serves later images too."""
    _, decision, findings = conclude(known, batch.tested, batch.copies, scores, method.promise)
    evidence = Evidence(
        known=known,
        batch=batch,
        scored=scores.new,
        calibration=scores.calibration,
        promise=method.promise,
        decision=decision,
        findings=findings,
        sensitivity=None,
        method=scorer.describe(method.backbone),
        heatmap=scorer.heatmap if isinstance(scorer, PatchScorer) else None,
    )
    detector = CalibratedDetector(scorer, method.backbone, method.device, known, later, [])
    return Detection(evidence, lambda: detector)


def _alone(known: KnownImages, batch: Batch, method: Method) -> Result:
    """One collection was given twice, so each of its images is tested against the others."""
    if known.confirmed:
        raise InputError("One collection alone has no known images to add to. Leave out confirmed.")
    no_twins = np.full_like(batch.known_twin, -1)
    batch = replace(batch, tested=known, index=batch.known_twin, known_twin=no_twins)
    heatmap, make_detector = None, partial(kernel_detector, known, method)
    if method.by_patches:
        scorer, calibration = _fit_patches(known, method)
        scores, heatmap = scorer.score(known, known).scores, scorer.heatmap
        arguments = scorer, method.backbone, method.device, known, calibration
        make_detector = partial(CalibratedDetector, *arguments, [])
    else:
        points = balanced(known, known.take(np.arange(0)), method.backbone)[0]
        scores = score_alone(points, method.seed)
    decision = decide_alone(scores, known.groups, method.promise)
    outputs = classify(known, known)
    evidence = Evidence(
        known=known,
        batch=batch,
        scored=Scored(scores, known.targets),
        calibration=None,
        promise=method.promise,
        decision=decision,
        findings=explain(known, known, outputs, decision.flagged, np.full(len(known), -1)),
        sensitivity=None,
        method=f"each image against the others, on {method.backbone or 'your feature vectors'}",
        heatmap=heatmap,
    )
    return Detection(evidence, make_detector)
