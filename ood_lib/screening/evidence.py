"""All that a decision rests on, and the verdict in words."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from ood_lib.calibration import Calibration
from ood_lib.images.files import is_path
from ood_lib.screening.batch import Batch
from ood_lib.screening.decision import Decision, Promise
from ood_lib.screening.sample import Sample
from ood_lib.storage import user_path

# Smaller batches come in streams, and most of them hold no flag. An average of the false share
# over batches counts those as 0, and so says little about the flags that one does get.
FEWEST_IN_A_BATCH = 20
MOST_SKIPPED_SHARE = 0.2
NAMED_SUSPECTS = 3


def describe(source: Any) -> str:
    return os.path.abspath(user_path(source)) if is_path(source) else "given in Python"


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


@dataclass(frozen=True)
class Evidence:
    batch: Batch
    sample: Sample  # the tested images
    promise: Promise
    calibration: Calibration
    decision: Decision
    facts: dict[str, str]
    skipped_training: dict[str, str] = field(default_factory=dict)
    is_alone: bool = False
    heatmap: Callable[[Sample], np.ndarray] | None = None
    features: str = ""  # names the backbone
    time: datetime = field(default_factory=lambda: datetime.now().astimezone())

    @property
    def skipped(self) -> int:
        return len(self.batch.features.problems) + len(self.batch.images.skipped)

    @property
    def scored(self) -> int:
        return len(self.batch.features.readable)

    @cached_property
    def outcome(self) -> str:
        if self.decision.flagged.any():
            return "flagged"
        return "undecided" if self._doubt or self.decision.set_apart.any() else "clear"

    @property
    def _doubt(self) -> str:
        is_much = self.skipped > max(1, MOST_SKIPPED_SHARE * (self.skipped + self.scored))
        return self.decision.doubt or "much of the batch could not be read" * is_much

    @property
    def stated(self) -> Promise | None:
        """The promise that holds for this run."""
        if self.is_alone:
            return None
        is_stream = self.sample.group_count < FEWEST_IN_A_BATCH
        return Promise("fpr", self.promise.rate) if is_stream else self.promise

    def verdict(self, scores: np.ndarray) -> list[str]:
        """The finding first, and then whatever qualifies it."""
        decision, batch = self.decision, self.batch
        sentences = [self._finding(int(batch.by_row(decision.flagged, False).sum()))]
        if self.outcome == "flagged" and self.stated not in (None, self.promise):
            sentences.append(
                "With so few images at a time, the share of the flags that are false is not "
                "bounded: where unknown images are rare, it is most of them."
            )
        if self.outcome == "undecided" and len(batch.tested) > 1:
            rows = batch.features.readable[batch.tested]
            top = rows[np.argsort(-scores[rows], kind="stable")[:NAMED_SUSPECTS]]
            sentences.append(f"Most suspicious: {', '.join(batch.images.names[r] for r in top)}.")
        if apart := int(batch.by_row(decision.set_apart, False).sum()):
            sentences.append(
                f"{counted(apart, 'image is', 'images are')} set apart without a flag: a known "
                "class that looks alike has too few images, or only confirmed ones, to keep the "
                "rate for them. Look at them, and add more images of that class."
            )
        if self.skipped:
            files = counted(self.skipped, "file was", "files were")
            sentences.append(f"{files} skipped; the status column says why.")
        if untested := len(batch.untested):
            copies = counted(
                untested, "copy of a training image was", "copies of training images were"
            )
            sentences.append(f"{copies} not tested.")
        return sentences

    def _finding(self, flagged: int) -> str:
        if self.outcome == "undecided":
            return f"Undecided: {self._doubt or 'some images stand out, but cannot be flagged'}."
        images = f"the {self.scored:,} {'' if self.is_alone else 'new '}images"
        what = "far from the rest" if self.is_alone else "of an unknown kind"
        if not flagged:
            if self.scored == 1:
                return f"The new image is not flagged as being {what}: it looks clear."
            return f"None of {images} is flagged as being {what}: they look clear."
        subject = "The new image" if self.scored == 1 else f"{flagged:,} of {images}"
        promise = self.stated or "no error rate is stated, because no image is known to be clean"
        return f"{subject} {'is' if flagged == 1 else 'are'} flagged as being {what}; {promise}."
