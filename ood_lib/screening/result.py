"""What ``detect`` returns."""

from __future__ import annotations

import html
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ood_lib.geometry import nearest, unit_length
from ood_lib.screening.batch import COLUMNS
from ood_lib.screening.evidence import Evidence
from ood_lib.screening.kinds import Kinds, find_kinds
from ood_lib.screening.report import render
from ood_lib.storage import PathLike, replace_files, to_json, user_path
from ood_lib.tables import looks_like_formula, to_csv

if TYPE_CHECKING:
    from ood_lib.screening.calibrated import CalibratedDetector

SUMMARY_VERSION = 1
FILES = {
    "scores": "scores.csv",
    "report": "report.html",
    "kinds": "kinds.csv",
    "kind_features": "kind_features.json",
    "summary": "summary.json",
}


@dataclass(frozen=True, repr=False, eq=False)
class Detection:
    """``table`` has one row for each new file, in the order of the paths or of the array.

    ``warnings`` say what could undermine the flags, and ``detector`` decides for later images.
    ``unknown_share`` is noisy for a small batch, and low when unknown images resemble known ones.
    """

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
    def set_apart(self) -> np.ndarray:
        """They stand out, but resemble a known class with too few images to keep the rate."""
        return self._evidence.batch.by_row(self._evidence.decision.set_apart, False)

    @property
    def kinds(self) -> np.ndarray:
        """The new kind of each flagged row, from 0 for the commonest; -1 where not flagged."""
        kinds = np.full(len(self._evidence.sample), -1)
        kinds[self._evidence.decision.flagged] = self._kinds.labels
        return self._evidence.batch.by_row(kinds, -1)

    @property
    def outcome(self) -> str:
        """One of "flagged", "clear" and "undecided"."""
        return self._evidence.outcome

    @property
    def verdict(self) -> str:
        return " ".join(self._evidence.verdict(self.scores))

    def heatmap(self, row: int) -> np.ndarray | None:
        """A score for each patch of that row's image. None unless the look was at patches."""
        evidence = self._evidence
        index = evidence.batch.by_row(np.arange(len(evidence.sample)), -1)[row]
        if evidence.heatmap is None or index < 0:
            return None
        return evidence.heatmap(evidence.sample[np.array([index])])[0]

    def write(self, folder: PathLike) -> None:
        """Write scores.csv, report.html, kinds.csv and summary.json: all of them or none."""
        contents = {
            "scores": self._csv(),
            "report": render(self),
            "kinds": self._kinds_csv(),
            "kind_features": to_json(self._kinds.record(self._evidence.features)),
            "summary": to_json(self._summary(folder), indent=2) + "\n",
        }
        replace_files(folder, {FILES[name]: content for name, content in contents.items()})

    @cached_property
    def _kinds(self) -> Kinds:
        evidence = self._evidence
        known, flagged = evidence.batch.known, evidence.decision.flagged
        sample = evidence.sample
        return find_kinds(sample.vectors[flagged], sample.groups[flagged], *known.labelled)

    def _nearest_known(self, rows: np.ndarray, count: int) -> np.ndarray:
        """(rows, count) positions among the known images. An image is not its own neighbour."""
        batch = self._evidence.batch
        indices = np.searchsorted(batch.features.readable, rows)
        distinct, skip = batch.known.distinct(), int(self._evidence.is_alone)
        new, known = map(
            unit_length, (batch.features.vectors[indices], batch.known.vectors[distinct])
        )
        return distinct[nearest(new, known, count + skip)[1][:, skip:]]

    def _summary(self, folder: PathLike | None) -> dict[str, Any]:
        evidence, stated = self._evidence, self._evidence.stated
        paths = {} if folder is None else FILES
        return {
            "format_version": SUMMARY_VERSION,
            "time": evidence.time.isoformat(timespec="seconds"),
            "outcome": self.outcome,
            "verdict": self.verdict,
            "flagged": int(self.flagged.sum()),
            "scored": evidence.scored,
            "skipped": evidence.skipped,
            "untested": len(evidence.batch.untested),
            "set_apart": int(self.set_apart.sum()),
            "kinds": int(self.kinds.max()) + 1,
            "rate": stated and stated.rate,
            "rate_kind": stated and stated.kind,
            "warnings": self.warnings,
            "paths": {
                name: user_path(folder or "").absolute() / file for name, file in paths.items()
            },
        }

    def _csv(self) -> str:
        rows = self.table.astype(object).itertuples(index=False)
        return to_csv(COLUMNS, ([_safe(path), *rest] for path, *rest in rows))

    def _kinds_csv(self) -> str:
        rows, kinds = np.flatnonzero(self.flagged), self.kinds
        names, known = self._evidence.batch.images.names, self._evidence.batch.known.images.names
        twins = self._nearest_known(rows, 1)[:, 0]
        lines = [
            (_safe(names[row]), int(kinds[row]), _safe(known[twin]))
            for row, twin in zip(rows, twins, strict=True)
        ]
        return to_csv(["path", "kind", "nearest_known"], lines)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        page = html.escape(render(self))
        style = "width:100%;height:900px;border:1px solid #ccc"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'


def _safe(path: str) -> str:
    return f"./{path}" if looks_like_formula(path) else path
