"""Browse the tables of earlier runs. Nothing trains, and no data set is read."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from ood_lib.errors import InputError
from ood_lib.storage import PathLike
from ood_lib.study.kept import KeptRun, across_runs, kept_runs
from ood_lib.viz import score_plots
from ood_lib.widgets.base import Explorer, Widget, menu, paragraph
from ood_lib.widgets.batch_mix import Composition
from ood_lib.widgets.members import EnsembleSize
from ood_lib.widgets.ranking import Ranking
from ood_lib.widgets.resizing import ResizeMethods
from ood_lib.widgets.tables import measured_on, metrics_in
from ood_lib.widgets.variations import TrainingVariations

MOST_SUMMARY_ROWS = 60
ACROSS = "all runs: which figure is which"
WHY_THEY_DIFFER = (
    "One split has several figures, because each run has its own model, images and training "
    "budget. Those with a backbone start from pretrained features. Choose a run to see its "
    "parameters."
)


class Plot(Explorer):
    """A notebook's own figure, with nothing to move."""

    def __init__(self, figure: Figure, caption: str) -> None:
        self.figure, self.text = figure, caption
        super().__init__()

    def backdrop(self) -> Figure:
        return self.figure

    def paint(self, all_axes: list[Any]) -> str:
        return self.text


def _ablations(results: pd.DataFrame) -> Explorer:
    """One figure for each ablation, with a bar for each of its variants."""
    variants = (" (" + results["variant"].astype(str) + ")").where(results["variant"].notna(), "")
    table = results.assign(detector=results["detector"] + variants)
    return Ranking(table.drop(columns=["variant", "learning_rate", "batch_size"], errors="ignore"))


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
    "11_ablations": _ablations,
    "13_resize_effects": ResizeMethods,
    "14_training_variations": TrainingVariations,
}


def view_of(run: KeptRun) -> Explorer | None:
    """None for a table that does not measure detectors."""
    # The seconds leave out whatever came from the cache, so they rank nothing.
    results = run.table("results").drop(columns="seconds", errors="ignore")
    if run.folder.name in VIEWS:
        return VIEWS[run.folder.name](results)
    measures_detectors = {"detector", "seed"} <= set(results) and metrics_in(results)
    return Ranking(results) if measures_detectors else None


def _label(run: KeptRun) -> str:
    with suppress(InputError):  # said when the run is opened
        if sources := dict.fromkeys(name.partition(":")[0] for name in run.data()):
            return f"{run.name}: {', '.join(sources)}"
    return run.name


class KeptResults(Widget):
    """``folder`` holds PROFILE/NOTEBOOK folders. By default, the results that come with ood_lib."""

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__()
        self.runs = {run.name: run for run in kept_runs(folder)}
        options = [(_label(run), name) for name, run in self.runs.items()]
        with suppress(ValueError, KeyError, TypeError):  # an odd table must not hide the others
            self.across = across_runs(list(self.runs.values()))
            options += [(ACROSS, ACROSS)] * bool(len(self.across))
        self.choice = menu("results of", options, 560)
        self.title, self.notes = ipywidgets.HTML(), ipywidgets.HTML()
        self.holder = ipywidgets.VBox()
        self.box.children = [self.choice, self.problem, self.title, self.holder, self.notes]
        self.view: Explorer | None = None
        self.choice.observe(self.guarded(self._open), "value")
        self.guarded(self._open)(None)  # one damaged run must not hide the others

    def _open(self) -> None:
        self.view, self.holder.children, self.title.value, self.notes.value = None, [], "", ""
        if self.choice.value == ACROSS:
            self.view, self.title.value = Ranking(self.across), paragraph(WHY_THEY_DIFFER)
        else:
            self._describe(run := self.runs[self.choice.value])
            self.view = view_of(run)
        self.holder.children = [self.view.box] if self.view else []

    def _describe(self, run: KeptRun) -> None:
        origin, summary = run.origin(), run.table("summary")
        data = f"Known data: {' | '.join(run.data()) or 'not recorded'}"
        facts = "; ".join(filter(None, [data, measured_on(run.table("results"))]))
        self.title.value = f"<b>{paragraph(f'{run.name}. {facts}.')}</b>"
        table = summary.to_html(index=False, na_rep="", border=0, max_rows=MOST_SUMMARY_ROWS)
        self.notes.value = (
            f"<small>{paragraph(origin)}</small><details><summary>Summary table</summary>"
            f'<div class="jp-RenderedHTMLCommon" style="overflow-x: auto">{table}</div></details>'
        )

    def png(self) -> bytes | None:
        return self.view.png() if self.view else None

    def words(self) -> str:
        caption = self.view.words() if self.view else ""
        return self.problem.value + self.title.value + caption + self.notes.value
