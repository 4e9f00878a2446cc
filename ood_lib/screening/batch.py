"""The new images: which of them are tested, and the table row of each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.calibration import Scored
from ood_lib.errors import InputError
from ood_lib.features.extraction import Features
from ood_lib.images.table import ImageTable
from ood_lib.screening.decision import Decision
from ood_lib.screening.groups import first_copies
from ood_lib.screening.known import KnownImages
from ood_lib.screening.sample import Sample

COLUMNS = ["path", "score", "p_value", "flagged", "predicted_class", "status"]


def require_readable(collection: ImageTable, features: Features, what: str) -> None:
    if not len(features.readable):
        position, reason = next(iter(features.problems.items()))
        raise InputError(
            f"None of the {len(collection.names):,} {what} files is a readable image "
            f"({collection.names[position]}: {reason}). Check the path."
        )


@dataclass(frozen=True)
class Batch:
    """Indices count the readable images."""

    images: ImageTable
    features: Features
    known: KnownImages
    originals: np.ndarray  # of each image's first copy; the known images come first, below 0

    @classmethod
    def of(
        cls, images: ImageTable, features: Features, known: KnownImages, is_alone: bool = False
    ) -> Batch:
        """``is_alone`` tests the copies of known images too."""
        require_readable(images, features, "new")
        if features.vectors.shape[1] != known.vectors.shape[1]:
            raise InputError(
                f"The new vectors have {features.vectors.shape[1]} features and the known ones "
                f"{known.vectors.shape[1]}. Extract both in the same way."
            )
        offset = 0 if is_alone else len(known.fingerprints)
        first = first_copies(np.append(known.fingerprints[:offset], features.fingerprints))
        return cls(images, features, known, first[offset:] - offset)

    @cached_property
    def tested(self) -> np.ndarray:
        """Each distinct picture counts once, and a copy of a training image not at all."""
        return np.flatnonzero(self.originals == np.arange(len(self.originals)))

    @property
    def untested(self) -> np.ndarray:
        return np.flatnonzero(self.originals < 0)

    def sample(self, indices: np.ndarray, as_given: np.ndarray | None = None) -> Sample:
        images = replace(self.images, vectors=None).take(self.features.readable[indices])
        given = None if as_given is None else as_given[indices]
        vectors = self.features.vectors  # gigabytes, perhaps, and so not copied without need
        return Sample.of(
            images, vectors if len(indices) == len(vectors) else vectors[indices], given
        )

    def by_row(self, values: np.ndarray, otherwise: Any) -> np.ndarray:
        """From a value for each tested image to one for each row of the table."""
        rows = np.full(len(self.images.names) + len(self.images.skipped), otherwise, values.dtype)
        is_new = self.originals >= 0
        found = values[np.searchsorted(self.tested, self.originals[is_new])]
        rows[self.features.readable[is_new]] = found
        return rows

    def table(self, scored: Scored, decision: Decision, untested: np.ndarray) -> pd.DataFrame:
        """``scored`` and ``decision`` cover the tested images. The others' scores follow."""
        names, readable, known = self.images.names, self.features.readable, self.known
        scores, p_values = (self.by_row(v, np.nan) for v in (scored.scores, decision.p_values))
        targets = self.by_row(scored.classes, -1)
        repeats = readable[self.untested]
        scores[repeats], p_values[repeats] = untested, 1.0
        targets[repeats] = known.targets[self.originals[self.untested]]

        status = ["ok"] * len(names) + [f"skipped: {why}" for why in self.images.skipped.values()]
        for position, reason in self.features.problems.items():
            status[position] = f"skipped: {reason}"
        for index in np.setdiff1d(np.arange(len(readable)), self.tested):
            original = self.originals[index]
            status[readable[index]] = (
                f"duplicate of training image {known.images.names[original]}"
                if original < 0
                else f"duplicate of {names[readable[original]]}"
            )
        classes = [*known.classes, ""]
        columns = (
            pd.Series([*names, *self.images.skipped], dtype=object),
            scores,
            p_values,
            self.by_row(decision.flagged, False),
            pd.Series([classes[target] for target in targets], dtype=object),
            pd.Series(status, dtype=object),
        )
        return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
