"""What ``detect`` returns."""

from __future__ import annotations

import html
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ood_lib.screening.batch import COLUMNS, Batch
from ood_lib.screening.decision import Promise
from ood_lib.storage import PathLike, write_atomically
from ood_lib.tables import looks_like_formula, to_csv

if TYPE_CHECKING:
    from ood_lib.screening.calibrated import CalibratedDetector


@dataclass(frozen=True)
class Evidence:
    """What the report shows besides the table."""

    batch: Batch
    promise: Promise
    calibration_scores: np.ndarray
    facts: dict[str, str]
    skipped_training: dict[str, str]


@dataclass(frozen=True, repr=False, eq=False)
class Detection:
    """``table`` has one row for each new file, in the order of the paths or of the array."""

    table: pd.DataFrame
    unknown_share: float
    warnings: list[str]
    detector: CalibratedDetector
    _evidence: Evidence

    @property
    def scores(self) -> np.ndarray:
        """Higher is more suspicious; NaN for a skipped file."""
        return self.table["score"].to_numpy()

    @property
    def p_values(self) -> np.ndarray:
        return self.table["p_value"].to_numpy()

    @property
    def flagged(self) -> np.ndarray:
        return self.table["flagged"].to_numpy()

    @property
    def verdict(self) -> str:
        flagged, scored = int(self.flagged.sum()), int(np.isfinite(self.scores).sum())
        images = "the new image" if scored == 1 else f"the {scored:,} new images"
        if not flagged:
            subject = "The new image is not" if scored == 1 else f"None of {images} is"
            return f"{subject} flagged as being of an unknown kind."
        subject = "The new image" if scored == 1 else f"{flagged:,} of {images}"
        verb = "is" if flagged == 1 else "are"
        return f"{subject} {verb} flagged as being of an unknown kind; {self._evidence.promise}."

    def write(self, folder: PathLike) -> None:
        """Write scores.csv and report.html."""
        write_atomically(Path(folder, "scores.csv"), self._csv())
        write_atomically(Path(folder, "report.html"), self._page())

    def _csv(self) -> str:
        rows = self.table.astype(object).itertuples(index=False)
        safe = ([f"./{path}" if looks_like_formula(path) else path, *rest] for path, *rest in rows)
        return to_csv(COLUMNS, safe)

    def _page(self) -> str:
        from ood_lib.screening.report import (
            render,  # plotting loads slowly, and is often not needed
        )

        return render(self)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        page = html.escape(self._page())
        style = "width:100%;height:900px;border:1px solid #ccc"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'
