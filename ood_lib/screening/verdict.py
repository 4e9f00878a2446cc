"""The outcome of a run in words."""

from __future__ import annotations

import numpy as np

from ood_lib.images.rows import counted, some
from ood_lib.screening.decision import REHEARSED_SHARE
from ood_lib.screening.facts import Facts

FEWEST_LOST = 8
BIASES = {
    "seen": "your model may have been trained on the known images, which set the threshold",
    "augmented": "your Dataset changes the known images at random, and they set the threshold",
}
FIXES = {
    "seen": "Give known images that it has never seen, and say so with held_out (--held-out).",
    "augmented": "Give it the transform that the new images get.",
}
NO_RATE = BIASES | {
    "alone": "no image is known to be clean",
    "shifted": "the camera or the processing may have changed",
    "series": "the images come in series, and a known class's next series can pass for a new kind",
}
DOUBTS = {name: f"nothing is flagged, but {bias}" for name, bias in BIASES.items()} | {
    "series": "nothing is flagged, but some images are unlike all series of the known ones",
    "untested": "no image was tested, because all are copies of training images",
    "alone": "no image lies far from the rest, but odd images can hide each other",
    "suspects": "some images stand out, but not clearly enough for a flag",
    "unreadable": "nothing is flagged, but not all of the batch could be read",
    "few": "the known images are too few for any image to be flagged at this rate",
    "repeats": "nothing is flagged, but many of the images are copies of one picture",
    "unrehearsed": "nothing stands out, but it cannot be told whether a new kind would have",
    "blind": "nothing stands out, but a new kind could easily have been missed",
}


def verdict(facts: Facts) -> list[str]:
    """The answer in one sentence, and then whatever qualifies it."""
    if facts.outcome == "flagged":
        sentences = [_answer(facts), *_rate(facts), *_changes(facts)]
    elif facts.outcome == "clear":
        sentences = [f"Clear: nothing of a new kind was found in {_images(facts)}."]
    elif facts.outcome == "passed":
        sentences = [f"Passed: {_images(facts)} scored no higher than known images do."]
    else:
        sentences = [f"Undecided: {DOUBTS[str(facts.doubt)]}.", *_suspects(facts)]
    sentences += [FIXES[facts.known.bias]] if facts.known.bias else []
    return [*sentences, *_sensitivity(facts), *_strays(facts), *_left_out(facts)]


def _images(facts: Facts) -> str:
    noun = "image" if facts.calibration is None else "new image"
    return f"the {noun}" if facts.readable == 1 else f"the {counted(facts.readable, noun)}"


def _answer(facts: Facts) -> str:
    """Such as "24 of the 200 new images are flagged: 20 as a new kind, and 4 as unclear ..."."""
    kinds = sum(finding.cause == "kind" for finding in facts.findings)
    reasons = {
        "kind": "a new kind" if kinds == 1 else f"{kinds} new kinds",
        "look": "known classes in a new look",
        "unclear": "unlike the known images, for an unclear cause",
    }
    if facts.calibration is None:
        reasons = dict.fromkeys(reasons, "far from the rest")
    counts: dict[str, int] = {}
    for cause, reason in reasons.items():
        if count := int(np.sum(facts.causes == cause)):
            counts[reason] = counts.get(reason, 0) + count
    total = sum(counts.values())
    subject = _images(facts).capitalize()
    if facts.readable > 1:
        subject = f"{total:,} of {_images(facts)}"
    start = f"{subject} {'is' if total == 1 else 'are'} flagged"
    if len(counts) == 1:
        return f"{start} as {next(iter(counts))}."
    *others, last = (f"{count:,} as {reason}" for reason, count in counts.items())
    return f"{start}: {', '.join(others)} and {last}."


def _rate(facts: Facts) -> list[str]:
    if facts.no_rate:
        return [f"No error rate is stated, because {NO_RATE[facts.no_rate]}."]
    sentences = [f"{str(facts.stated).capitalize()}."]
    if facts.stated != facts.target:
        sentences.append("With so few images at a time, most of the flags can still be false.")
    return sentences


def _changes(facts: Facts) -> list[str]:
    subjects = {"look": "The images in the new look", "unclear": "The unclear ones"}
    return [
        f"{subjects[finding.cause]} are {' and '.join(finding.changes[:3])} than the known images."
        for finding in facts.findings
        if finding.changes
    ][:2]


def _suspects(facts: Facts) -> list[str]:
    tested = facts.batch.tested
    top = np.argsort(-facts.scored.scores, kind="stable")[:3]
    names = some(tested.images.names[row] for row in top)
    return [f"The most suspicious are {names}."] if len(tested) > 1 else []


def _sensitivity(facts: Facts) -> list[str]:
    """What a batch without flags is worth."""
    if facts.outcome == "flagged" or not len(facts.batch.tested) or facts.sensitivity is None:
        return []
    if facts.is_single:
        found = f"{facts.sensitivity:.0%}"
        return [f"By a trial on the known classes, {found} of a new kind would be flagged."]
    size = max(1, round(REHEARSED_SHARE * len(facts.batch.tested)))
    sentences = [
        f"By a trial on the known classes, an image of a new kind had a {facts.sensitivity:.0%} "
        f"chance to be found, if the batch held {size:,} of them."
    ]
    if facts.doubt in ("suspects", "blind") and not _strays(facts):
        sentences.append("More known images, or a higher rate, would help.")
    return sentences


def _strays(facts: Facts) -> list[str]:
    """Any large collection has a few, so they are news only where they cost most of the flags."""
    rows, flags_lost = facts.strays
    if flags_lost < max(FEWEST_LOST, np.sum(facts.causes != "")):
        return []
    names = some((facts.known.images.names[row] for row in rows), 3)
    return [
        f"Check the {counted(len(rows), 'known image')} that may be odd or mislabelled: {names}. "
        f"They raise the threshold: without them, {flags_lost:,} more new images would be flagged."
    ]


def _left_out(facts: Facts) -> list[str]:
    batch, sentences = facts.batch, []
    if possible := int(batch.by_row(facts.decision.possible_series, False).sum()):
        sentences.append(
            f"Without a flag: {counted(possible, 'image')} that may be a new series of a known "
            "class, or a new kind."
        )
    if len(repeats := facts.largest_repeat):
        name = batch.images.names[repeats[0]]
        sentences.append(f"{len(repeats):,} images are copies of {name} or nearly, and count once.")
    if apart := int(batch.by_row(facts.decision.set_apart, False).sum()):
        sentences.append(
            f"Set apart without a flag: {counted(apart, 'image')} that would get one if copies or "
            "views of one thing counted singly."
        )
    if facts.skipped:
        sentences.append(f"Skipped: {counted(facts.skipped, 'file')}; scores.csv says why.")
    if partly_read := batch.images.partly_read:
        sentences.append(f"Not all frames were read of {some(partly_read, 3)}.")
    if untested := int(np.sum(batch.known_twin >= 0)):
        sentences.append(
            f"Not tested: {counted(untested, 'file')} with a training image's picture."
        )
    return sentences
