"""Browse the tables of earlier runs. Nothing trains, and no data set is read."""

from __future__ import annotations

import html

import ipywidgets
import pandas as pd
import yaml

from ood_lib.runner.plan import bundled, bundled_notebooks, question_of
from ood_lib.study.kept import KeptRun, cifar10_comparison, read_run
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path
from ood_lib.viz import score_plots
from ood_lib.widgets.base import Explorer, Widget, menu, paragraph
from ood_lib.widgets.table import TableExplorer, metrics_in

BENCHMARKS = bundled("results") / "benchmarks"
# The columns that a notebook's question may turn on, in place of the detector.
COMPARED = ("members", "variant", "variation", "resize", "ood_ratio")
OWN_FIGURES = {
    "02_learning_curves": (score_plots.learning_curves, "Bands are one standard deviation."),
    "05_calibration": (score_plots.promised_and_observed, "Bars are one standard error."),
}


def _view_of(notebook: str, results: pd.DataFrame) -> Explorer | None:
    """None for a table that does not measure detectors."""
    if notebook in OWN_FIGURES:
        plot, caption = OWN_FIGURES[notebook]
        return Explorer(plot(results), caption)
    if not {"detector", "seed"} <= set(results) or not metrics_in(results):
        return None
    # The share of unknown images also varies a little where nobody has set it.
    varied = results.filter(COMPARED).round(1).nunique()
    compared = next(iter(varied[varied > 1].index), "detector")
    baseline = "base" if "base" in set(results[compared]) else None
    # The seconds leave out whatever came from the cache, so they rank nothing.
    return TableExplorer(results.drop(columns="seconds", errors="ignore"), compared, baseline)


def _notes_on(run: KeptRun) -> str:
    origin = (
        "Measured on {machine} ({device}, {precision}), with ood_lib {versions[ood_lib]} and "
        "torch {versions[torch]}. {data_note}"
    )
    given = {name: value for name, value in run.record["parameters"].items() if value is not None}
    parameters = html.escape(yaml.safe_dump(given, sort_keys=False, allow_unicode=True))
    table = run.summary.to_html(index=False, na_rep="", border=0, max_rows=60)
    return (
        f'{paragraph(origin.format_map(run.record))}<div class="jp-RenderedHTMLCommon">'
        f'<details style="overflow-x: auto"><summary>Summary table</summary>{table}</details>'
        f"<details><summary>Parameters</summary><pre>{parameters}</pre></details></div>"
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
    >>> widgets.kept_results().choice.label
    'CIFAR-10: Which detector wins on its class split?'
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        super().__init__()
        root = bundled("results") if folder is None else user_path(folder)
        runs = [file.parent for file in root.glob("*/*/run.json")]
        if not runs:
            raise InputError(
                f"There are no results in {root}. Name a folder that holds "
                "PROFILE/NOTEBOOK/run.json, such as runs."
            )
        asked = {path.stem: question_of(path.read_text("utf-8")) for path in bundled_notebooks()}
        options = [
            (f"{run.name} ({run.parent.name}): {asked.get(run.name, 'your own notebook')}", run)
            for run in sorted(runs, key=lambda run: (run.name, run.parent.name))
        ]
        if folder is None:
            options.insert(0, ("CIFAR-10: Which detector wins on its class split?", BENCHMARKS))
        self.choice = menu("results of", options, "auto")
        self.holder, self.notes = ipywidgets.VBox(), ipywidgets.HTML()
        self.box.children = [self.choice, self.problem, self.holder, self.notes]
        self.view: Explorer | None = None
        self.choice.observe(self.guarded(self._open), "value")
        self.guarded(self._open)(None)  # one damaged run must not hide the others

    def _open(self) -> None:
        self.view, self.holder.children, self.notes.value = None, [], ""
        folder = self.choice.value
        run = cifar10_comparison() if folder == BENCHMARKS else read_run(folder)
        self.notes.value, self.view = _notes_on(run), _view_of(folder.name, run.results)
        self.holder.children = [self.view.box] if self.view else []

    def png(self) -> bytes | None:
        return self.view.png() if self.view else None

    def words(self) -> str:
        caption = self.view.words() if self.view else ""
        return paragraph(self.choice.label) + self.problem.value + caption + self.notes.value
