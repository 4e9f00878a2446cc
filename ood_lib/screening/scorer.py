"""What the step "score" is asked, and what it answers, whichever detector does the work."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ood_lib.calibration import Calibration, Scored, group_weights
from ood_lib.features.backbones import Backbone
from ood_lib.screening.embedding import KnownImages, Sample
from ood_lib.screening.folds import Folds
from ood_lib.screening.shifts import Shifts
from ood_lib.support.storage import Arrays


class LeftOut(NamedTuple):
    """Some known images, each scored by a detector that did not learn from it."""

    rows: np.ndarray
    scored: Scored
    alone: np.ndarray | None = None  # their scores outside the batch, if those are others

    def calibration(self, known: KnownImages) -> Calibration:
        weights = group_weights(known.groups[self.rows])
        return Calibration(self.scored.scores, known.targets[self.rows], weights)


class Scores(NamedTuple):
    """The new images' scores, and those of known images that were treated like them."""

    new: Scored
    calibration: Calibration | None  # None for one collection alone
    left_out: LeftOut | None = None  # the calibration images, if they were scored in this run
    far_p_values: np.ndarray | float = 1.0  # for images that lie beyond all known ones
    in_random_folds: Scores | None = None  # where the folds were series


class Scorer(ABC):
    """``prepare`` works on the known side alone. By default, a batch adds nothing to it."""

    calibration: Calibration | None = None  # for images that are judged alone
    rehearsals: Sequence[np.ndarray] = ()  # the scores of known classes, played as new, alone
    left_out: LeftOut | None = None
    sees_more_than_groups = True  # it can tell apart what the step "group" takes for one picture

    @abstractmethod
    def prepare(self, known: KnownImages) -> None:
        """Fit what ``score`` needs, and set the ``calibration``."""

    @abstractmethod
    def score(self, known: KnownImages, new: Sample) -> Scored:
        """Each image alone."""

    @abstractmethod
    def describe(self, backbone: Backbone | None, folds: Folds | None) -> str:
        """How the scores came about. There are no ``folds`` for images that are judged alone."""

    @abstractmethod
    def to_bundle(self) -> tuple[dict[str, Any], Arrays]: ...

    def prepared(self, known: KnownImages) -> Calibration:
        if self.calibration is None:
            self.prepare(known)
        assert self.calibration is not None
        return self.calibration

    def score_singly(self, known: KnownImages, new: Sample) -> Scores:
        calibration = self.prepared(known)
        return Scores(self.score(known, new), calibration, self.left_out)

    def score_batch(self, known: KnownImages, new: Sample, folds: Folds) -> Scores:
        return self.score_singly(known, new)

    def score_without(
        self, shifts: Shifts, known: KnownImages, new: Sample, folds: Folds
    ) -> Scores | None:
        """The batch with its shifts taken off, if the scorer can work on such vectors."""
        return None

    def score_itself(self, known: KnownImages) -> np.ndarray | None:
        """Each image of one collection against the others, if the scorer can do that."""
        return None

    def rehearse(self, known: KnownImages, batch_size: int, folds: Folds) -> Sequence[np.ndarray]:
        return self.rehearsals

    def heatmap(self, sample: Sample) -> np.ndarray | None:
        return None
