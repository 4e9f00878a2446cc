"""Browse the tables of earlier runs. Nothing trains, and no data set is read."""

from __future__ import annotations

import html
from contextlib import suppress
from typing import Any

import ipywidgets
import yaml
from matplotlib.figure import Figure

from ood_lib.runner.plan import bundled_notebooks, question_of
from ood_lib.storage import PathLike
from ood_lib.study.kept import KeptRun, across_runs, kept_runs
from ood_lib.viz import score_plots
from ood_lib.widgets.base import Explorer, Widget, menu, paragraph
from ood_lib.widgets.table import TableExplorer, metrics_in

MOST_SUMMARY_ROWS = 60
ACROSS = "all runs: which figure is which"
WHY_THEY_DIFFER = (
    "One split has several figures, because each run has its own model, images and training "
    "budget. Those with a backbone start from pretrained features. Choose a run to see its "
    "parameters."
)
# The column that a notebook's question turns on, where that is not the detector.
COMPARED = {
    "03_ensemble_size": "members",
    "08_test_set_composition": "ood_ratio",
    "11_ablations": "variant",
    "13_resize_effects": "resize",
    "14_training_variations": "variation",
}
OWN_FIGURES = {
    "02_learning_curves": (score_plots.learning_curves, "Bands are one standard deviation."),
    "05_calibration": (score_plots.promised_and_observed, "Bars are one standard error."),
}


class Plot(Explorer):
    """A notebook's own figure, with nothing to move."""

    def __init__(self, figure: Figure, caption: str) -> None:
        self.figure, self.text = figure, caption
        super().__init__()

    def backdrop(self) -> Figure:
        return self.figure

    def paint(self, all_axes: list[Any]) -> str:
        return self.text


def _view_of(run: KeptRun) -> Explorer | None:
    """None for a table that does not measure detectors."""
    # The seconds leave out whatever came from the cache, so they rank nothing.
    results = run.table("results").drop(columns="seconds", errors="ignore")
    if run.folder.name in OWN_FIGURES:
        plot, caption = OWN_FIGURES[run.folder.name]
        return Plot(plot(results), caption)
    if not {"detector", "seed"} <= set(results) or not metrics_in(results):
        return None
    compared = COMPARED.get(run.folder.name, "detector")
    has_base = compared == "variation" and "base" in set(results[compared])
    return TableExplorer(results, compared, "base" if has_base else None)


def _folded(title: str, content: str) -> str:
    box = f'<div class="jp-RenderedHTMLCommon" style="overflow-x: auto">{content}</div>'
    return f"<details><summary>{title}</summary>{box}</details>"


def _notes_on(run: KeptRun) -> str:
    record = run.record()
    versions = " and ".join(f"{name} {record['versions'][name]}" for name in ("ood_lib", "torch"))
    origin = (
        f"Measured on {record['machine']} ({record['device']}, {record['precision']}), with "
        f"{versions}."
    )
    given = {name: value for name, value in record["parameters"].items() if value is not None}
    parameters = yaml.safe_dump(given, sort_keys=False, allow_unicode=True)
    summary = run.table("summary")
    table = summary.to_html(index=False, na_rep="", border=0, max_rows=MOST_SUMMARY_ROWS)
    return (
        paragraph(origin)
        + (paragraph(f"Data: {record['data_note']}") if record["data_note"] else "")
        + _folded("Summary table", table)
        + _folded("Parameters, as a params file", f"<pre>{html.escape(parameters)}</pre>")
    )


class KeptResults(Widget):
    """Browse the results of earlier runs, each with its winner, its table and its parameters.

    Parameters
    ----------
    folder : path, optional
        Holds PROFILE/NOTEBOOK folders, as ``runs`` does. By default, the results that come with
        ood_lib.

    Examples
    --------
    >>> from ood_lib import widgets
    >>> browser = widgets.kept_results()
    >>> browser.choice.value
    '01_tour (laptop)'
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__()
        self.runs = {run.name: run for run in kept_runs(folder)}
        questions = {
            path.stem: question_of(path.read_text("utf-8")) for path in bundled_notebooks()
        }
        options = [
            (f"{name}: {questions.get(run.folder.name, 'a notebook of your own')}", name)
            for name, run in self.runs.items()
        ]
        with suppress(ValueError, KeyError, TypeError):  # an odd table must not hide the others
            self.across = across_runs(list(self.runs.values()))
            if len(self.across):
                options.append((ACROSS, ACROSS))
        self.choice = menu("results of", options, "auto")
        self.holder, self.notes = ipywidgets.VBox(), ipywidgets.HTML()
        self.box.children = [self.choice, self.problem, self.holder, self.notes]
        self.view: Explorer | None = None
        self.choice.observe(self.guarded(self._open), "value")
        self.guarded(self._open)(None)  # one damaged run must not hide the others

    def _open(self) -> None:
        self.view, self.holder.children, self.notes.value = None, [], ""
        if self.choice.value == ACROSS:
            self.view, self.notes.value = TableExplorer(self.across), paragraph(WHY_THEY_DIFFER)
        else:
            run = self.runs[self.choice.value]
            self.notes.value, self.view = _notes_on(run), _view_of(run)
        self.holder.children = [self.view.box] if self.view else []

    def png(self) -> bytes | None:
        return self.view.png() if self.view else None

    def words(self) -> str:
        caption = self.view.words() if self.view else ""
        return paragraph(self.choice.label) + self.problem.value + caption + self.notes.value
