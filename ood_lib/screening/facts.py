"""The facts of one run. The verdict, the files and the report are written from them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ood_lib.calibration import Calibration, Scored
from ood_lib.images.folders import NOTE
from ood_lib.screening.causes import Finding
from ood_lib.screening.changes import show_processing
from ood_lib.screening.decision import Decision, TargetRate
from ood_lib.screening.embedding import Batch, KnownImages, Sample

COLUMNS = ["path", "score", "p_value", "flagged", "predicted_class", "status"]
SET_APART = "set apart"
# Smaller batches come in streams, and most of them hold no flag. An average of the false share
# over batches counts those as 0, and so says little about the flags that one does get.
FEWEST_IN_A_BATCH = 20
CLEAR_SENSITIVITY = 0.5


class Strays(NamedTuple):
    """Known images that look odd or mislabelled."""

    rows: np.ndarray  # the oddest first
    flags_lost: int  # how many more files would be flagged without the odd ones


@dataclass(frozen=True, eq=False)
class Facts:
    known: KnownImages
    batch: Batch
    scored: Scored  # of the tested images
    calibration: Calibration | None  # None for one collection alone
    target: TargetRate
    decision: Decision
    findings: list[Finding]
    strays: Strays
    in_series: bool  # the known images come in series, and the batch may be another
    is_shifted: bool  # some of the batch has another look, even if a review has confirmed it
    is_single: bool  # each image was judged alone
    method: str  # how the scores came about, in words
    rehearse: Callable[[], float | None]
    heatmap: Callable[[Sample], np.ndarray | None]
    time: datetime = field(default_factory=lambda: datetime.now().astimezone())

    @cached_property
    def sensitivity(self) -> float | None:
        """Rehearsed when it is first asked for, since a verdict with flags does not need it."""
        return self.rehearse()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A copy of a known image gets that image's class, and the lowest of the scores."""
        batch, known, decision = self.batch, self.known, self.decision
        names, status = batch.images.names, self._status()
        scores = batch.by_row(self.scored.scores, np.nan)
        p_values = batch.by_row(decision.p_values, np.nan)
        targets = batch.by_row(self.scored.classes, -1)
        if self.calibration is not None:
            copies = np.flatnonzero(batch.known_twin >= 0)
            scores[copies] = np.append(self.calibration.scores, self.scored.scores).min()
            p_values[copies], targets[copies] = 1.0, known.targets[batch.known_twin[copies]]
        classes = np.array([*known.classes, ""], object)[targets]
        paths = pd.Series([*names, *batch.images.skipped], dtype=object)
        columns = paths, scores, p_values, batch.by_row(decision.flagged, False), classes, status
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))

    def _status(self) -> pd.Series:
        batch, status = self.batch, []
        first_rows: dict[int, int] = {}
        for row, (index, twin) in enumerate(zip(batch.index, batch.known_twin, strict=True)):
            if row in batch.skipped:
                status.append(f"skipped: {batch.skipped[row]}")
            elif twin >= 0:
                status.append(f"duplicate of training image {self.known.images.names[twin]}")
            elif first_rows.setdefault(index, row) != row:
                status.append(f"duplicate of {batch.images.names[first_rows[index]]}")
            else:
                status.append(SET_APART if self.decision.set_apart[index] else "ok")
        unlisted = [f"skipped: {reason}" for reason in batch.images.skipped.values()]
        return pd.Series(status + unlisted, dtype=object)

    @cached_property
    def kinds(self) -> np.ndarray:
        """For each file, the number of its finding, or -1."""
        numbers = np.full(len(self.batch.tested), -1)
        for number, finding in enumerate(self.findings):
            numbers[finding.rows] = number
        return self.batch.by_row(numbers, -1)

    @property
    def causes(self) -> np.ndarray:
        return np.array([*(finding.cause for finding in self.findings), ""])[self.kinds]

    @property
    def skipped(self) -> int:
        return len(self.batch.skipped) + len(self.batch.images.skipped)

    @property
    def unread(self) -> list[str]:
        """The files that hold, or may hold, an image that got no score."""
        images = self.batch.images
        others = [name for name in images.skipped if not re.search(NOTE, name)]
        return [images.names[row] for row in self.batch.skipped] + others + images.partly_read

    @property
    def readable(self) -> int:
        return len(self.batch.images) - len(self.batch.skipped)

    @property
    def largest_repeat(self) -> np.ndarray:
        """The files of the largest group of copies, if that is large enough to be news."""
        tested = self.batch.tested
        groups = self.batch.by_row(np.where(tested.images.groups == "", tested.groups, -1), -1)
        rows = np.flatnonzero(groups == np.bincount(groups[groups >= 0], minlength=1).argmax())
        return rows if len(rows) >= FEWEST_IN_A_BATCH else rows[:0]

    @property
    def no_rate(self) -> str | None:
        """Why no error rate holds for this run's flags."""
        causes = {finding.cause for finding in self.findings}
        unclear = [each for f in self.findings if f.cause == "unclear" for each in f.changes]
        if self.calibration is None:
            return "alone"
        # Then no image of the batch is left that the calibration set could speak for.
        is_all_odd = "unclear" in causes and self.decision.flagged.mean() > 0.75
        if self.is_shifted or is_all_odd or show_processing(unclear):
            return self.known.bias or "shifted"
        return self.known.bias or ("series" if self.in_series else None)

    @property
    def stated(self) -> TargetRate | None:
        """The rate that holds for this run's flags."""
        if self.no_rate:
            return None
        is_stream = len(np.unique(self.batch.tested.groups)) < FEWEST_IN_A_BATCH
        return replace(self.target, kind="fpr") if is_stream else self.target

    @cached_property
    def doubt(self) -> str | None:
        """Why a batch without flags is not clear, or its images have not passed."""
        if self.is_single and self.calibration is not None:
            lowest = 1 / (1 + self.calibration.weights.sum(keepdims=True))
            is_coarse = not self.target.flags(lowest, np.ones(1)).item()
            doubts: dict[str, object] = {"unreadable": self.unread, "few": is_coarse}
        else:
            doubts = {
                "untested": not len(self.batch.tested),
                "alone": self.calibration is None,
                "suspects": (self.decision.stands_out | self.decision.set_apart).any(),
                "series": self.decision.possible_series.any(),
                "unreadable": self.unread,
                "repeats": len(self.largest_repeat),
            }
        doubt = self.known.bias or next((name for name in doubts if doubts[name]), None)
        if doubt or self.is_single:
            return doubt
        if self.sensitivity is None:
            return "unrehearsed"
        return "blind" if self.sensitivity < CLEAR_SENSITIVITY else None

    @property
    def outcome(self) -> str:
        if self.decision.flagged.any():
            return "flagged"
        if self.doubt:
            return "undecided"
        return "passed" if self.is_single else "clear"
