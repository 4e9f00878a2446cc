"""Browse the tables of earlier runs. Nothing trains, and no data set is read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from ood_lib.storage import PathLike
from ood_lib.study.kept import KeptRun, kept_runs
from ood_lib.viz import score_plots
from ood_lib.widgets.base import Explorer, Widget, menu, paragraph
from ood_lib.widgets.batch_mix import Composition
from ood_lib.widgets.members import EnsembleSize
from ood_lib.widgets.ranking import Ranking
from ood_lib.widgets.resizing import ResizeMethods
from ood_lib.widgets.tables import metrics_in
from ood_lib.widgets.variations import TrainingVariations

MOST_SUMMARY_ROWS = 60


class Plot(Explorer):
    """A notebook's own figure, with nothing to move."""

    def __init__(self, figure: Figure, caption: str) -> None:
        self.figure, self.text = figure, caption
        super().__init__()

    def backdrop(self) -> Figure:
        return self.figure

    def paint(self, all_axes: list[Any]) -> str:
        return self.text


VIEWS: dict[str, Callable[[pd.DataFrame], Explorer]] = {
    "02_learning_curves": lambda curves: Plot(
        score_plots.learning_curves(curves),
        "Bands are one standard deviation over members and seeds.",
    ),
    "03_ensemble_size": EnsembleSize,
    "05_calibration": lambda rates: Plot(
        score_plots.promised_and_observed(rates), "Bars are one standard error over the draws."
    ),
    "08_test_set_composition": Composition,
    "13_resize_effects": ResizeMethods,
    "14_training_variations": TrainingVariations,
}


def view_of(run: KeptRun) -> Explorer | None:
    """None for a table that does not measure detectors."""
    results = run.table("results")
    if run.folder.name in VIEWS:
        return VIEWS[run.folder.name](results)
    measures_detectors = {"detector", "seed"} <= set(results) and metrics_in(results)
    return Ranking(results) if measures_detectors else None


class KeptResults(Widget):
    """``folder`` holds PROFILE/NOTEBOOK folders. By default, the results that come with ood_lib."""

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__()
        self.runs = {run.name: run for run in kept_runs(folder)}
        self.choice = menu("results of", self.runs, 420)
        self.holder, self.notes = ipywidgets.VBox(), ipywidgets.HTML()
        self.box.children = [self.choice, self.problem, self.holder, self.notes]
        self.view: Explorer | None = None
        self.choice.observe(self.guarded(self._open), "value")
        self.guarded(self._open)(None)  # one damaged run must not hide the others

    def _open(self) -> None:
        run = self.runs[self.choice.value]
        self.view, self.holder.children, self.notes.value = None, [], ""
        origin, summary = run.origin(), run.table("summary")
        table = summary.to_html(index=False, na_rep="", border=0, max_rows=MOST_SUMMARY_ROWS)
        self.notes.value = (
            f"<small>{paragraph(origin)}</small><details><summary>Summary table</summary>"
            f'<div class="jp-RenderedHTMLCommon" style="overflow-x: auto">{table}</div></details>'
        )
        self.view = view_of(run)
        self.holder.children = [self.view.box] if self.view else []

    def png(self) -> bytes | None:
        return self.view.png() if self.view else None

    def words(self) -> str:
        return self.problem.value + (self.view.words() if self.view else "") + self.notes.value
