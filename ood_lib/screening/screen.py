"""The second half of ``detect``, which is all that a saved detector does: screen a batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ood_lib.calibration import Scored, benjamini_hochberg
from ood_lib.features.backbones import Backbone
from ood_lib.screening.causes import Finding, explain
from ood_lib.screening.classifier import SURE, Classifier
from ood_lib.screening.decision import (
    DEFAULT_FDR,
    Decision,
    TargetRate,
    decide,
    decide_singly,
    p_values_on_a_curve,
    sensitivity,
)
from ood_lib.screening.embedding import Batch, KnownImages
from ood_lib.screening.facts import Facts, Strays
from ood_lib.screening.folds import Folds, choose_folds
from ood_lib.screening.groups import grouped
from ood_lib.screening.scorer import Scorer, Scores
from ood_lib.screening.shifts import Shifts, find_shifts


@dataclass(frozen=True, eq=False)
class KnownSide:
    """The known images after the step "group", with what scores against them."""

    images: KnownImages
    copy_radius: float
    scorer: Scorer
    backbone: Backbone | None
    device: str | None
    seed: int

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier.fit(self.images)

    @cached_property
    def folds(self) -> Folds:
        """For any later images."""
        return choose_folds(self.images, None, self.seed)


def screen(
    side: KnownSide,
    batch: Batch,
    target: TargetRate,
    singly: bool = False,
    own_scores: np.ndarray | None = None,
) -> Facts:
    """``singly`` judges each image alone. With ``own_scores``, the batch is the known images."""
    known, scorer, is_batch = side.images, side.scorer, not singly and own_scores is None
    if own_scores is None:
        batch = replace(batch, tested=grouped(batch.tested, side.copy_radius))
    else:
        no_twins = np.full_like(batch.known_twin, -1)
        batch = replace(batch, tested=known, index=batch.known_twin, known_twin=no_twins)
    new = batch.tested
    folds = choose_folds(known, new, side.seed) if is_batch else side.folds

    def decided(scores: Scores) -> Decision:
        if singly:
            return decide_singly(scores, target)
        # One of a patient's slices, or one of many like parts, can be unknown by itself.
        stands_alone = (new.images.groups != "") | scorer.sees_more_than_groups
        return decide(scores, new.groups, batch.copies, target, stands_alone)

    if own_scores is None:
        scores = (
            scorer.score_singly(known, new) if singly else scorer.score_batch(known, new, folds)
        )
    else:
        scores = Scores(Scored(own_scores, known.targets), None)
    decision = decided(scores)

    findings: list[Finding] = []
    is_shifted = False
    if decision.stands_out.any():
        # In one collection alone, nothing says which look is the usual one.
        is_odd = decision.stands_out & (own_scores is None)
        shifts = find_shifts(known, new, side.classifier, is_odd)
        sureness = side.classifier.sureness(shifts.centred(side.classifier.outputs(new)))
        for_its_shift = decision.flagged & (sureness >= SURE)
        is_shifted = len(shifts.vectors) > 0
        if is_batch and is_shifted:
            folds = choose_folds(known, new.take(np.flatnonzero(shifts.numbers < 0)), side.seed)
            rescored = scorer.score_without(shifts, known, new, folds)
            second = decided(rescored or _levelled(scores, shifts))
            if rescored:
                scores, decision = rescored, decision._replace(p_values=second.p_values)
            decision, for_its_shift = _joined(decision, second, shifts, sureness >= SURE)
        numbers = np.where(for_its_shift, shifts.numbers, -1)
        findings = explain(known, new, sureness, decision.flagged, numbers)

    def rehearse() -> float | None:
        if is_batch:
            rehearsals = scorer.rehearse(known, len(np.unique(new.groups)), folds)
            return sensitivity(rehearsals, scores, new.groups, target)
        played = [scores._replace(new=Scored(each, each)) for each in scorer.rehearsals if singly]
        return float(np.mean([decided(each).flagged.mean() for each in played])) if played else None

    return Facts(
        known=known,
        batch=batch,
        scored=scores.new,
        calibration=scores.calibration,
        target=target,
        decision=decision,
        findings=findings,
        strays=_strays(known, batch, scores, decided),
        in_series=folds.are_series,
        is_shifted=is_shifted,
        is_single=singly,
        method=scorer.describe(side.backbone, folds if is_batch else None),
        rehearse=rehearse,
        heatmap=scorer.heatmap,
    )


def _levelled(scores: Scores, shifts: Shifts) -> Scores:
    assert scores.calibration is not None
    excess = shifts.excess(scores.new.scores, float(np.median(scores.calibration.scores)))
    return scores._replace(new=Scored(scores.new.scores - excess, scores.new.classes))


def _joined(
    first: Decision, second: Decision, shifts: Shifts, is_sure: np.ndarray
) -> tuple[Decision, np.ndarray]:
    """From the decisions with the shifts and without. Also the flags that are for a shift alone."""
    # A shift moves each class a little differently. What the classifier still knows is no new kind.
    is_unknown = second.flagged & ~((shifts.numbers >= 0) & is_sure)
    is_news = np.append(~shifts.is_familiar, False)[shifts.numbers]
    for_its_shift = first.flagged & is_news & ~is_unknown
    flagged = is_unknown | for_its_shift
    stands_out = second.stands_out | (first.stands_out & is_news)
    unflagged = second.set_apart & ~flagged, second.possible_series & ~flagged
    return Decision(first.p_values, flagged, stands_out, *unflagged), for_its_shift


def _strays(
    known: KnownImages, batch: Batch, scores: Scores, decided: Callable[[Scores], Decision]
) -> Strays:
    """Known images that stand out from the others, or are typical of a class that is not theirs."""
    if scores.left_out is None or scores.calibration is None:
        return Strays(np.zeros(0, np.int64), 0)
    rows, (own, classes), alone = scores.left_out
    alone = own if alone is None else alone
    # Strays of the batch's new kind stand out in the batch, and any others on their own.
    is_odd = np.logical_or(*(_lie_above_the_rest(each) for each in (own, alone)))
    is_misfiled = (classes != known.targets[rows]) & (alone < np.quantile(alone, 0.75))
    cleaned = scores._replace(calibration=scores.calibration.take(~is_odd))
    is_lost = decided(cleaned).flagged & ~decided(scores).flagged
    order = np.argsort(-alone, kind="stable")
    return Strays(rows[order][(is_odd | is_misfiled)[order]], int(batch.copies[is_lost].sum()))


def _lie_above_the_rest(scores: np.ndarray) -> np.ndarray:
    return benjamini_hochberg(p_values_on_a_curve(scores), DEFAULT_FDR / 10)
