"""What ``detect`` and a saved detector return."""

from __future__ import annotations

import html
from typing import Any, Generic, TypeVar
from warnings import warn

import numpy as np
import pandas as pd
from PIL import Image

from ood_lib.images.rows import counted
from ood_lib.screening.causes import nearest_known
from ood_lib.screening.facts import Facts
from ood_lib.screening.files import scores_csv, summary, write_files
from ood_lib.screening.report import render
from ood_lib.screening.verdict import verdict
from ood_lib.support.storage import PathLike

Later = TypeVar("Later")


class Detection(Generic[Later]):
    """The answer for one batch. Each array has an entry for each new file, in their order.

    Attributes
    ----------
    table : DataFrame
        The rows of scores.csv.
    scores, p_values : array of float
        A higher score is more suspicious. Both are NaN for a skipped file.
    flagged : array of bool
    causes : array of str
        "kind", "look" or "unclear"; "" where not flagged.
    kinds : array of int
        The group of each flag, from 0 for the largest; -1 where not flagged.
    set_apart : array of bool
        Copies or views of one thing that stand out, but are too little evidence for a flag.
    possible_series : array of bool
        Images without a flag that stand out no more than a new series of a known class can.
    strays : array of int
        The rows of ``known_images`` that look odd or mislabelled, the oddest first.
    outcome : str
        "flagged", "clear" or "undecided". Images that were judged alone are "passed", not "clear".
    verdict : str
        The outcome in words.
    warnings : list of str
        Doubts about how the images were read.
    images, known_images : ImageTable
        The new files, and the distinct known images.
    detector : CalibratedDetector
        For later images.
    """

    def __init__(self, facts: Facts, detector: Later) -> None:
        self._facts, self.detector = facts, detector
        self.images, self.known_images = facts.batch.images, facts.known.images
        self.table: pd.DataFrame = facts.table
        self.scores: np.ndarray = self.table["score"].to_numpy()
        self.p_values: np.ndarray = self.table["p_value"].to_numpy()
        self.flagged: np.ndarray = self.table["flagged"].to_numpy()
        self.causes, self.kinds = facts.causes, facts.kinds
        self.set_apart = facts.batch.by_row(facts.decision.set_apart, False)
        self.possible_series = facts.batch.by_row(facts.decision.possible_series, False)
        self.strays, self.outcome = facts.strays.rows, facts.outcome
        self.verdict = " ".join(verdict(facts))
        self.warnings = list(dict.fromkeys(self.known_images.warnings + self.images.warnings))
        if skipped := self.known_images.skipped:
            name, reason = next(iter(skipped.items()))
            files = counted(len(skipped), "training file")
            self.warnings.append(f"Skipped {files}, such as {name}: {reason}.")

    @property
    def sensitivity(self) -> float | None:
        """The share of a new kind, a twentieth of the batch, that a rehearsal finds."""
        return self._facts.sensitivity

    def heatmap(self, row: int) -> np.ndarray | None:
        """Its patch's score for each pixel of that row's image; None unless patches were used."""
        batch = self._facts.batch
        index = batch.by_row(np.arange(len(batch.tested)), -1)[[row]]
        if (
            index[0] < 0
            or (heat := self._facts.heatmap(tested := batch.tested.take(index))) is None
        ):
            return None
        patches = Image.fromarray(heat[0].astype(np.float32))
        image = tested.images.open(0, None) or patches
        return np.array(patches.resize(image.size, Image.Resampling.BILINEAR))

    def nearest_known(self, row: int, count: int = 1) -> np.ndarray:
        """The rows of ``known_images`` that are most like that row's image."""
        batch = self._facts.batch
        if batch.index[row] < 0:
            return batch.known_twin[[row]]
        return nearest_known(batch.tested.take(batch.index[[row]]), self._facts.known, count)[0]

    def summary(self, folder: PathLike | None = None) -> dict[str, Any]:
        """The content of summary.json."""
        return summary(self._facts, self.warnings, folder)

    def to_csv(self) -> str:
        """The content of scores.csv."""
        return scores_csv(self._facts)

    def write(self, folder: PathLike) -> None:
        """Write scores.csv, report.html, kinds.csv and summary.json: all of them or none."""
        write_files(self._facts, self.warnings, folder)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        page = html.escape(render(self._facts, self.warnings))
        style = "width:100%;height:900px;border:1px solid #ccc"
        allowed = 'sandbox="allow-scripts allow-downloads"'
        return f'<iframe {allowed} title="Report" style="{style}" srcdoc="{page}"></iframe>'


def delivered(result: Detection[Later], out: PathLike | None) -> Detection[Later]:
    """The result, after its warnings are given and its files written."""
    for message in result.warnings:
        warn(message, stacklevel=3)
    if out is not None:
        result.write(out)
    return result
