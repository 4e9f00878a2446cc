"""The new images: which of them are tested, and the table row of each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ood_lib.calibration import Scored
from ood_lib.errors import InputError
from ood_lib.features.extraction import Features
from ood_lib.screening.collection import Collection
from ood_lib.screening.decision import Decision
from ood_lib.screening.duplicates import first_copies
from ood_lib.screening.known import KnownImages

COLUMNS = ["path", "score", "p_value", "flagged", "predicted_class", "status"]


def require_readable(collection: Collection, features: Features, what: str) -> None:
    if not len(features.readable):
        position, reason = next(iter(features.problems.items()))
        raise InputError(
            f"None of the {len(collection.names):,} {what} files is a readable image "
            f"({collection.names[position]}: {reason}). Check the path."
        )


@dataclass(frozen=True)
class Batch:
    """Indices count the readable images."""

    images: Collection
    features: Features
    known: KnownImages
    originals: np.ndarray  # of each image's first copy; the known images come first, below 0

    @classmethod
    def of(cls, images: Collection, features: Features, known: KnownImages) -> Batch:
        require_readable(images, features, "new")
        if features.vectors.shape[1] != known.vectors.shape[1]:
            raise InputError(
                f"The new vectors have {features.vectors.shape[1]} features and the known ones "
                f"{known.vectors.shape[1]}. Extract both in the same way."
            )
        offset = len(known.fingerprints)
        first = first_copies(np.append(known.fingerprints, features.fingerprints))
        return cls(images, features, known, first[offset:] - offset)

    @property
    def tested(self) -> np.ndarray:
        """Each distinct picture counts once, and a copy of a training image not at all."""
        return np.flatnonzero(self.originals == np.arange(len(self.originals)))

    def table(self, scored: Scored, decision: Decision) -> pd.DataFrame:
        """``scored`` covers the readable images, and ``decision`` the tested ones."""
        names, readable, known = self.images.names, self.features.readable, self.known
        verdicts = dict(
            zip(self.tested, zip(decision.p_values, decision.flagged, strict=True), strict=True)
        )
        rows = {
            position: (names[position], np.nan, np.nan, False, "", f"skipped: {reason}")
            for position, reason in self.features.problems.items()
        }
        for index, (position, original) in enumerate(zip(readable, self.originals, strict=True)):
            if original < 0:
                score, p_value, flagged = scored.scores[index], 1.0, False
                target = known.targets[original]
                status = f"duplicate of training image {known.images.names[original]}"
            else:
                score, (p_value, flagged) = scored.scores[original], verdicts[original]
                target = scored.classes[original]
                status = "ok" if original == index else f"duplicate of {names[readable[original]]}"
            rows[position] = (
                names[position],
                score,
                p_value,
                flagged,
                known.classes[target],
                status,
            )
        unlisted = [
            (name, np.nan, np.nan, False, "", f"skipped: {reason}")
            for name, reason in self.images.unlisted.items()
        ]
        table = pd.DataFrame(
            [*(rows[p] for p in sorted(rows)), *unlisted], columns=COLUMNS, dtype=object
        )
        return table.astype({"score": float, "p_value": float, "flagged": bool})
