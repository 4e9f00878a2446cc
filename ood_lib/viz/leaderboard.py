"""``compare_detectors``: one call from detectors to the table that papers print."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import nn

from ood_lib.detectors.base import Detector
from ood_lib.errors import InputError, check_choice
from ood_lib.models.inference import running_each_image_once
from ood_lib.storage import PathLike, replace_files
from ood_lib.study.experiment import PARAMETERS, Experiment, as_list
from ood_lib.study.intervals import METRICS, intervals
from ood_lib.study.measuring import each_seed, experiments_of, measure
from ood_lib.tables import to_csv
from ood_lib.viz.style import as_pdf, colour_of, panels

TITLES = {
    "auroc": "AUROC",
    "fpr_at_95_tpr": "FPR@95",
    "aupr": "AUPR",
    "tnr_at_95_tpr_id_positive": "TNR@95",
    "detection_accuracy": "det. acc.",
}
ORIGIN = ("model", "id_data", "ood_data", "train_size", "test_size")
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # a row that starts so would feed the \\ before it
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


@dataclass(frozen=True)
class _Printed:
    """A table of plain text, and the ways to write it."""

    header: list[list[str]]  # equal neighbours in its first row share one heading
    rows: list[list[str]]
    caption: str
    text_columns: int
    bold: frozenset[tuple[int, int]] = frozenset()

    def _cells(self, escape: Callable[[str], str], in_bold: str) -> list[list[str]]:
        cells = [[escape(cell) for cell in row] for row in self.rows]
        for row, column in self.bold:
            cells[row][column] = in_bold % cells[row][column]
        return cells

    def markdown(self) -> str:
        titles = [_for_markdown(" ".join(parts)) for parts in zip(*self.header, strict=True)]
        alignment = ["---"] * self.text_columns + ["--:"] * (len(titles) - self.text_columns)
        rows = [titles, alignment, *self._cells(_for_markdown, "**%s**")]
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", _for_markdown(self.caption)])

    def latex(self) -> str:
        *upper, titles = ([_for_latex(cell) for cell in row] for row in self.header)
        rows = [" & ".join(row) + r" \\" for row in self._cells(_for_latex, r"\textbf{%s}")]
        alignment = "l" * self.text_columns + "r" * (len(titles) - self.text_columns)
        lines = [
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_for_latex(self.caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *map(_latex_spans, upper),
            " & ".join(titles) + r" \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        return "\n".join(lines)

    def text(self) -> str:
        table = pd.DataFrame(
            self._cells(str, "*%s"), columns=pd.MultiIndex.from_arrays(self.header)
        )
        table.index = pd.Index([""] * len(table))
        return f"{table.to_string()}\n\n{textwrap.fill(self.caption, 100)}"


def _for_markdown(cell: str) -> str:
    line = " ".join(cell.split())
    plain = re.sub(r"[\\`*_\[\]|$~&]|<(?! )", lambda sign: f"&#{ord(sign[0])};", line)
    return plain.replace("&#36;", "<span>&#36;</span>")  # or MathJax finds a formula


def _for_latex(cell: str) -> str:
    return " ".join(cell.split()).translate(str.maketrans(LATEX))


def _latex_spans(headings: list[str]) -> str:
    cells, rules, first = [], "", 1
    for heading, columns in groupby(headings):
        width = len(list(columns))
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{heading}}}")
        if heading:
            rules += rf"\cmidrule(lr){{{first}-{first + width - 1}}}"
        first += width
    return " & ".join(cells) + rf" \\ {rules}"


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """What ``compare_detectors`` returns. It prints as the paper's table and its intervals.

    Attributes
    ----------
    means : DataFrame
        The paper's table: a row for each detector, and a column for each (OOD set, metric).
    table : DataFrame
        A row for each setting and detector, with the interval and the test of ``metric``.
    results : DataFrame
        A row for each setting, detector and seed, with all metrics.
    metric : str
        The one that has intervals.
    note : str
        On partial, generated and stand-in data.
    """

    means: pd.DataFrame
    table: pd.DataFrame
    results: pd.DataFrame
    metric: str
    note: str

    def to_markdown(self) -> str:
        """Both tables."""
        return f"{self._paper().markdown()}\n\n{self._intervals().markdown()}"

    def to_latex(self, intervals: bool = False) -> str:
        """The paper's table, or that of the ``intervals``. It needs booktabs and graphicx."""
        return (self._intervals() if intervals else self._paper()).latex()

    def to_csv(self) -> str:
        """``table``, as text."""
        return _csv(self.table)

    def figure(self) -> Figure:
        """The intervals, in a panel for each setting."""
        groups = self.table.groupby("setting", sort=False)
        figure, all_axes = panels(groups.ngroups, 3, (4.4, 1.3 + 0.28 * groups.size().max()))
        for axes, (name, rows) in zip(all_axes, groups, strict=True):
            places, colours = range(len(rows)), [colour_of(each) for each in rows["detector"]]
            axes.hlines(places, rows["low"], rows["high"], colours)
            axes.scatter(rows[self.metric], places, color=colours)
            axes.set_yticks(places, rows["detector"], parse_math=False)
            axes.set(xlabel=f"{TITLES[self.metric]}, 95% interval", ylim=(len(rows) - 0.5, -0.5))
            axes.set_title(textwrap.fill(str(name), 40), size=10, parse_math=False)
        return figure

    def save(self, folder: PathLike) -> None:
        """Write comparison.md, .tex, .csv and .pdf, -intervals.tex and -seeds.csv to ``folder``."""
        files: dict[str, str | bytes] = {
            "comparison.md": self.to_markdown() + "\n",
            "comparison.tex": self.to_latex() + "\n",
            "comparison.csv": self.to_csv(),
            "comparison.pdf": as_pdf(self.figure()),
            "comparison-intervals.tex": self.to_latex(intervals=True) + "\n",
            "comparison-seeds.csv": _csv(self.results),
        }
        replace_files(folder, files)

    def __repr__(self) -> str:
        return f"{self._paper().text()}\n\n{self._intervals().text()}"

    _repr_markdown_ = to_markdown

    def _paper(self) -> _Printed:
        rounded, bold = self.means.round(3), set()
        for column, ((_, metric), values) in enumerate(rounded.items(), start=1):
            if metric in TITLES:
                best = values.min() if metric == "fpr_at_95_tpr" else values.max()
                bold |= {(int(row), column) for row in np.flatnonzero(values == best)}
        header = [
            ["", *(name for name, _ in rounded.columns)],
            ["detector", *(TITLES.get(metric, "accuracy") for _, metric in rounded.columns)],
        ]
        rows = [
            [str(name), *("-" if np.isnan(value) else f"{value:.3f}" for value in values)]
            for name, values in rounded.iterrows()
        ]
        seeds = " or ".join(map(str, sorted(set(self.table["seeds"]))))
        caption = (
            f"{'One seed' if seeds == '1' else f'Means over {seeds} seeds'}, with the best marked. "
            "OOD is the positive class, and accuracy is on the known classes."
        )
        if "fpr_at_95_tpr" in self.means.columns.unique(level=1):
            caption += " FPR@95 is the share of known images flagged when 95% of the OOD ones are."
        models = self.table[self.table["model"] != "none"].groupby("model")["detector"].unique()
        if len(models) > 1:
            named = (f"{model} for {', '.join(names)}" for model, names in models.items())
            caption += f" Models: {'; '.join(named)}."
        if self.note:
            caption += f" Data: {self.note}."
        return _Printed(header, rows, caption, 1, frozenset(bold))

    def _intervals(self) -> _Printed:
        rows = []
        for row in self.table.itertuples():
            names = map(str, (row.setting, row.detector, row.model, row.seeds))
            interval = "too few seeds" if np.isnan(row.low) else f"{row.low:.3f} to {row.high:.3f}"
            test = [f"{row.difference:+.3f}", f"{row.p_value:.3f}".replace("0.000", "< 0.001")]
            if np.isnan(row.p_value):
                test = ["best", ""]
            rows.append([*names, f"{getattr(row, self.metric):.3f}", interval, *test])
        header = ["setting", "detector", "model", "seeds", TITLES[self.metric], "95% interval"]
        caption = "The 95% intervals cover the draw of the batch's images and of the seeds. "
        if 1 in set(self.table["seeds"]):
            caption += "With one seed, they cover the images only. "
        if self.table["low"].isna().any():
            caption += "Two seeds are too few to tell how much a training varies: give three. "
        caption += (
            "p is of a paired test against the setting's best detector, corrected for all its "
            "pairs of detectors."
        )
        return _Printed([[*header, "to the best", "p"]], rows, caption, 3)


def _csv(table: pd.DataFrame) -> str:
    return to_csv(list(table.columns), table.astype(object).itertuples(index=False))


def compare_detectors(
    detectors: Sequence[str | Detector] | Mapping[str, str | Detector],
    settings: Sequence[Mapping[str, Any]],
    seeds: Sequence[int] | None = None,
    metrics: Sequence[str] = ("auroc", "fpr_at_95_tpr"),
    trained: nn.Module | None = None,
    **parameters: Any,
) -> Leaderboard:
    """Run each detector in each setting, and make the table for a paper.

    Detectors that read the same classifier share its features, which are computed once.

    Parameters
    ----------
    detectors : list or dict
        Names, or unfitted detectors, which keep all their own settings but the seed. A dict gives
        each a name of your choice.
    settings : list of dict
        Each holds ``id_data`` and ``ood_data``: data names or folders, the second perhaps a list.
        It may hold a ``name`` for its column, a ``group`` such as "near", whose settings get a
        column of means, and any of ``parameters``.
    seeds : list of int, optional
        Each repeats the trainings, on the images that ``data_seed`` (0) draws. By default five, or
        one with ``trained``.
    metrics : list of str
        Of "auroc", "fpr_at_95_tpr", "aupr", "tnr_at_95_tpr_id_positive" and "detection_accuracy".
        Whichever of the first two you name first gets intervals and tests, or else "auroc".
    trained : nn.Module, optional
        Your classifier, for images in 0-1, with one output for each known class in sorted order.
        Every detector that works from one classifier uses it, but an object with its own model.
    **parameters
        For all settings, as in a params file: ``model``, ``epochs``, ``image_size``, and so on.

    Returns
    -------
    Leaderboard
        Print it, or call its ``to_latex()`` or ``save(folder)``.

    Examples
    --------
    >>> near = {"ood_data": ["digits:5-7", "digits:8-9"], "group": "near"}
    >>> board = compare_detectors(["knn"], [near], seeds=[0], id_data="digits:0-4")
    >>> list(board.means.columns.unique(level=0))
    ['digits:5-7', 'digits:8-9', 'near (mean)']
    """
    metrics = list(dict.fromkeys(as_list(metrics)))
    for metric in metrics or [""]:
        check_choice("metric", metric, TITLES)
    for name in parameters:
        check_choice("parameter", name, [*PARAMETERS, "metrics"])
    if seeds is None:
        seeds = range(5 if trained is None else 1)
    given = {"data_seed": 0, "detectors": detectors, "seeds": seeds, "trained": trained}
    experiments = _experiments(given | parameters, settings)

    rows, is_ood = [], {}
    scores: dict[str, dict[str, list[np.ndarray]]] = {}
    with running_each_image_once():
        for experiment, seed in each_seed(experiments):
            name, found = experiment.labels["setting"], measure(experiment, seed)
            rows += found.rows
            is_ood[name] = found.setting.is_ood
            for detector, values in found.scores.items():
                scores.setdefault(name, {}).setdefault(detector, []).append(values)
    results = pd.DataFrame([{"group": ""} | row for row in rows])
    notes = dict.fromkeys(part for note in results.pop("data_note") for part in note.split("; "))

    tested = next((metric for metric in metrics if metric in METRICS), "auroc")
    parts = {name: intervals(scores[name], is_ood[name], tested) for name in scores}
    origins = results.groupby(["setting", "detector"], as_index=False).agg(
        **{name: (name, "first") for name in ORIGIN}, seeds=("seed", "size")
    )
    table = pd.concat(parts, names=["setting"]).reset_index("setting").merge(origins, how="left")
    note = "; ".join(filter(None, notes))
    return Leaderboard(_means(results, metrics), table, results, tested, note)


def _experiments(parameters: Mapping[str, Any], settings: Any) -> list[Experiment]:
    experiments = experiments_of(parameters, settings)
    if len({experiment.labels["setting"] for experiment in experiments}) < len(experiments):
        raise InputError("Two settings are the same. Leave one out, or give each a name.")
    for experiment in experiments:
        if experiment.data_seed is None:
            raise InputError("All seeds need the same batch here. Give data_seed a number.")
        if len(set(experiment.seeds)) < len(experiment.seeds):
            raise InputError(f"A seed occurs twice in {experiment.seeds}. Give each one once.")
    return experiments


def _means(results: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    """Each group's settings and then its mean; at the end, the accuracy on each known set."""
    known = results["id_data"].unique()
    shared = f"{known[0]} against " if len(known) == 1 else ""
    columns = []
    for group, in_group in results.groupby("group", sort=False):
        parts = [
            (str(name).removeprefix(shared), rows.groupby("detector")[metrics].mean())
            for name, rows in in_group.groupby("setting", sort=False)
        ]
        if group and len(parts) > 1:  # a detector that missed a setting gets no mean
            parts.append((f"{group} (mean)", sum(part for _, part in parts) / len(parts)))
        columns += parts
    for name, rows in results.groupby("id_data", sort=False):
        columns.append((str(name), rows.groupby("detector")[["id_accuracy"]].mean()))
    names, tables = zip(*columns, strict=True)
    without_parents = tuple(re.sub(r"^/\S*/(?=[^/:])", "", name).rstrip("/") for name in names)
    if len(set(without_parents)) == len(set(names)):
        names = without_parents
    means = pd.concat(tables, axis=1, keys=names).dropna(axis=1, how="all")
    return means.loc[results["detector"].unique()]
