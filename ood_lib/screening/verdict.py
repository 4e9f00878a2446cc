"""The outcome of a run in words."""

from __future__ import annotations

import numpy as np

from ood_lib.images.rows import counted, some
from ood_lib.screening.decision import REHEARSED_SHARE
from ood_lib.screening.evidence import Evidence

SEEN = "your model may have been trained on the known images, which set the threshold"
GIVE_HELD_OUT = "Give known images that it has never seen, and say so with held_out (--held-out)."
DOUBTS = {
    "seen": f"nothing is flagged, but {SEEN}",
    "untested": "no image was tested, because all are copies of training images",
    "alone": "no image lies far from the rest, but odd images can hide each other",
    "suspects": "some images stand out, but not clearly enough for a flag",
    "unreadable": "nothing is flagged, but not all of the batch could be read",
    "few": "the known images are too few for any image to be flagged at this rate",
    "repeats": "nothing is flagged, but many of the images are copies of one picture",
    "unrehearsed": "nothing stands out, but it cannot be told whether a new kind would have",
    "blind": "nothing stands out, but a new kind could easily have been missed",
}


def verdict(evidence: Evidence) -> list[str]:
    """The answer in one sentence, and then whatever qualifies it."""
    if evidence.outcome == "flagged":
        sentences = [_answer(evidence), *_rate(evidence), *_changes(evidence)]
    elif evidence.outcome == "clear":
        sentences = [f"Clear: nothing of a new kind was found in {_images(evidence)}."]
    elif evidence.outcome == "passed":
        sentences = [f"Passed: {_images(evidence)} scored no higher than known images do."]
    else:
        sentences = [f"Undecided: {DOUBTS[str(evidence.doubt)]}.", *_suspects(evidence)]
        sentences += [GIVE_HELD_OUT] if evidence.doubt == "seen" else []
    return [*sentences, *_sensitivity(evidence), *_left_out(evidence)]


def _images(evidence: Evidence) -> str:
    noun = "image" if evidence.calibration is None else "new image"
    return f"the {noun}" if evidence.readable == 1 else f"the {counted(evidence.readable, noun)}"


def _answer(evidence: Evidence) -> str:
    """Such as "24 of the 200 new images are flagged: 20 as a new kind, and 4 as unclear ..."."""
    kinds = sum(finding.cause == "kind" for finding in evidence.findings)
    reasons = {
        "kind": "a new kind" if kinds == 1 else f"{kinds} new kinds",
        "look": "known classes in a new look",
        "unclear": "unlike the known images, for an unclear cause",
    }
    if evidence.calibration is None:
        reasons = dict.fromkeys(reasons, "far from the rest")
    counts: dict[str, int] = {}
    for cause, reason in reasons.items():
        if count := int(np.sum(evidence.causes == cause)):
            counts[reason] = counts.get(reason, 0) + count
    total = sum(counts.values())
    subject = _images(evidence).capitalize()
    if evidence.readable > 1:
        subject = f"{total:,} of {_images(evidence)}"
    start = f"{subject} {'is' if total == 1 else 'are'} flagged"
    if len(counts) == 1:
        return f"{start} as {next(iter(counts))}."
    *others, last = (f"{count:,} as {reason}" for reason, count in counts.items())
    return f"{start}: {', '.join(others)} and {last}."


def _rate(evidence: Evidence) -> list[str]:
    causes, stated = {finding.cause for finding in evidence.findings}, evidence.stated
    if evidence.calibration is None:
        return ["No error rate is stated, because no image is known to be clean."]
    if not evidence.known.is_held_out:
        return [f"No error rate is stated, because {SEEN}.", GIVE_HELD_OUT]
    if stated is None:
        return ["No error rate is stated, because the camera or the processing may be the cause."]
    if causes == {"look"}:
        return ["No error rate is stated for a new look."]
    if len(causes) == 1:
        sentences = [f"{str(stated).capitalize()}."]
    elif "kind" in causes:
        sentences = [f"For the flags of a new kind: {stated}."]
    else:
        sentences = [f"Apart from the new look: {stated}."]
    if stated != evidence.promise:
        sentences.append("With so few images at a time, most of the flags can still be false.")
    return sentences


def _changes(evidence: Evidence) -> list[str]:
    subjects = {"look": "The images in the new look", "unclear": "The unclear ones"}
    return [
        f"{subjects[finding.cause]} are {' and '.join(finding.changes[:3])} than the known images."
        for finding in evidence.findings
        if finding.changes
    ][:2]


def _suspects(evidence: Evidence) -> list[str]:
    tested = evidence.batch.tested
    top = np.argsort(-evidence.scored.scores, kind="stable")[:3]
    names = some(tested.images.names[row] for row in top)
    return [f"The most suspicious are {names}."] if len(tested) > 1 else []


def _sensitivity(evidence: Evidence) -> list[str]:
    """What a batch without flags is worth."""
    if (
        evidence.sensitivity is None
        or evidence.outcome == "flagged"
        or not len(evidence.batch.tested)
    ):
        return []
    if evidence.is_single:
        found = f"{evidence.sensitivity:.0%}"
        return [f"By a trial on the known classes, {found} of a new kind would be flagged."]
    size = max(1, round(REHEARSED_SHARE * len(evidence.batch.tested)))
    sentences = [
        f"By a trial on the known classes, an image of a new kind had a {evidence.sensitivity:.0%} "
        f"chance to be found, if the batch held {size:,} of them."
    ]
    if evidence.outcome == "undecided" and evidence.doubt in ("suspects", "blind"):
        sentences.append("More known images, or a higher rate, would help.")
    return sentences


def _left_out(evidence: Evidence) -> list[str]:
    batch, sentences = evidence.batch, []
    if len(repeats := evidence.largest_repeat):
        name = batch.images.names[repeats[0]]
        sentences.append(f"{len(repeats):,} images are copies of {name} or nearly, and count once.")
    if apart := int(batch.by_row(evidence.decision.set_apart, False).sum()):
        sentences.append(
            f"Set apart without a flag: {counted(apart, 'image')} that would get one if copies or "
            "views of one thing counted singly."
        )
    if evidence.skipped:
        sentences.append(f"Skipped: {counted(evidence.skipped, 'file')}; scores.csv says why.")
    if partly_read := batch.images.partly_read:
        sentences.append(f"Not all frames were read of {some(partly_read, 3)}.")
    if untested := int(np.sum(batch.known_twin >= 0)):
        sentences.append(
            f"Not tested: {counted(untested, 'file')} with a training image's picture."
        )
    return sentences
