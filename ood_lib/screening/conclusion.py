"""From a batch's scores to flags with their causes: the steps that all detectors share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ood_lib.calibration import Scored, conformal_p_values, levelled
from ood_lib.screening.causes import KIND_SURENESS, Finding, explain
from ood_lib.screening.decision import Decision, Promise, decide
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.looks import Looks, classify, find_looks
from ood_lib.screening.scoring import Scores


def conclude(
    known: KnownImages,
    new: Sample,
    copies: np.ndarray,
    scores: Scores,
    promise: Promise,
    score_again: Callable[[Looks], Scores] | None = None,
) -> tuple[Scores, Decision, list[Finding]]:
    """Decide, look for a new look among the odd images, and if there is one decide again.

    ``score_again`` scores the batch with its looks taken off. Without it the scores stay, and only
    the causes see through a look.
    """
    first = decide(*scores, new.groups, copies, promise)
    outputs = classify(known, new)
    looks = find_looks(known, new, outputs, first.stands_out)
    if not len(looks.shifts):
        return scores, first, explain(known, new, outputs, first.flagged, looks.numbers)

    if score_again is not None:
        scores = through = score_again(looks)
    else:
        level = float(np.median(scores.calibration.scores))
        lowered = levelled(scores.new.scores, looks.numbers, level)
        through = Scores(Scored(lowered, scores.new.classes), scores.calibration)
    second = decide(*through, new.groups, copies, promise)
    outputs = outputs.without(looks.numbers)
    # A look moves each class a little differently. What the classifier still knows is no new kind.
    is_recognised = (looks.numbers >= 0) & (outputs.sureness(outputs.new) >= KIND_SURENESS)
    is_unknown = second.flagged & ~is_recognised
    is_news = np.append(~looks.is_familiar, False)[looks.numbers]
    for_the_look = first.flagged & is_news & ~is_unknown
    flagged = is_unknown | for_the_look
    decision = Decision(
        p_values=second.p_values if score_again else first.p_values,
        flagged=flagged,
        set_apart=second.set_apart & ~flagged,
        stands_out=second.stands_out | (first.stands_out & is_news),
    )
    findings = explain(known, new, outputs, flagged, np.where(for_the_look, looks.numbers, -1))
    return scores, decision, findings


def conclude_singly(
    known: KnownImages, new: Sample, scores: Scores, rate: float
) -> tuple[Scores, Decision, list[Finding]]:
    """No flag depends on the other images. Only its cause does, as a look shows in many."""
    hidden, _, weights = scores.calibration
    p_values = conformal_p_values(hidden, scores.new.scores, weights)
    flagged = Promise("fpr", rate).flags(p_values, np.ones(len(new)))
    outputs = classify(known, new)
    looks = find_looks(known, new, outputs, flagged).numbers
    outputs = outputs.without(looks)
    for_the_look = flagged & (outputs.sureness(outputs.new) >= KIND_SURENESS)
    findings = explain(known, new, outputs, flagged, np.where(for_the_look, looks, -1))
    return scores, Decision(p_values, flagged, np.zeros_like(flagged), flagged), findings
