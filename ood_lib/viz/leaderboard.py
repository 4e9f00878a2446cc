"""``compare_detectors``: one call from names to a table and a figure for a paper."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_lib.errors import InputError, check_choice
from ood_lib.storage import PathLike, replace_files
from ood_lib.study.experiment import Experiment
from ood_lib.study.intervals import METRICS, intervals
from ood_lib.study.measuring import each_seed, experiments_of, measure
from ood_lib.tables import to_csv
from ood_lib.viz.style import as_pdf, colour_of, panels

TITLES = {"auroc": "AUROC", "fpr_at_95_tpr": "FPR at 95% TPR"}
ORIGIN = ("model", "id_data", "ood_data", "train_size", "test_size")
LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # a row that starts so would feed the \\ before it
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


@dataclass(frozen=True, repr=False)
class Leaderboard:
    table: pd.DataFrame  # one row for each setting and detector
    results: pd.DataFrame  # and for each seed, with all metrics
    metric: str
    note: str  # on partial, generated and stand-in data

    def caption(self) -> str:
        single = " With one seed, they cover the images only." * (1 in {*self.table["seeds"]})
        return (
            f"Mean {TITLES[self.metric]} over seeds. The 95% bootstrap intervals cover the draw of "
            f"the batch's images and of the seeds.{single} p is of a paired test against the "
            "setting's best detector, corrected for all its pairs of detectors."
            + (f" Data: {self.note}." if self.note else "")
        )

    def _cells(self) -> list[list[str]]:
        header = ["setting", "detector", "model", "seeds", TITLES[self.metric], "95% interval"]
        cells = [[*header, "to the best", "p"]]
        for row in self.table.itertuples():
            test = [f"{row.difference:+.3f}", f"{row.p_value:.3f}".replace("0.000", "< 0.001")]
            names = (row.setting, row.detector, row.model, row.seeds)
            cells.append(
                [
                    *(" ".join(str(name).split()) for name in names),
                    f"{getattr(row, self.metric):.3f}",
                    f"{row.low:.3f} to {row.high:.3f}",
                    *(["best", ""] if np.isnan(row.p_value) else test),
                ]
            )
        return cells

    def to_markdown(self) -> str:
        def text(cell: str) -> str:
            plain = re.sub(r"[\\`*_\[\]|$~&]|<(?! )", lambda sign: f"&#{ord(sign[0])};", cell)
            return plain.replace("&#36;", "<span>&#36;</span>")  # or MathJax finds a formula

        header, *rows = (f"| {' | '.join(map(text, row))} |" for row in self._cells())
        return "\n".join([header, "|---" * 3 + "|--:" * 5 + "|", *rows, "", text(self.caption())])

    def to_latex(self) -> str:
        """Needs the package booktabs."""
        escapes = str.maketrans(LATEX)
        cells = ([cell.translate(escapes) for cell in row] for row in self._cells())
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        caption = " ".join(self.caption().split()).translate(escapes)
        lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}"]
        lines += [r"\begin{tabular}{lllrrrrr}", r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"])

    def to_csv(self) -> str:
        return _csv(self.table)

    def figure(self) -> Figure:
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
        """Write comparison.md, .tex, .csv and .pdf, and comparison-seeds.csv."""
        files: dict[str, str | bytes] = {
            "comparison.md": self.to_markdown() + "\n",
            "comparison.tex": self.to_latex() + "\n",
            "comparison.csv": self.to_csv(),
            "comparison.pdf": as_pdf(self.figure()),
            "comparison-seeds.csv": _csv(self.results),
        }
        replace_files(folder, files)

    def __repr__(self) -> str:
        header, *rows = self._cells()
        table = pd.DataFrame(rows, columns=header).to_string(index=False)
        return f"{table}\n\n{textwrap.fill(self.caption(), 100)}"

    _repr_markdown_ = to_markdown


def _csv(table: pd.DataFrame) -> str:
    return to_csv(list(table.columns), table.astype(object).itertuples(index=False))


def compare_detectors(
    detectors: Sequence[str],
    settings: Sequence[Mapping[str, Any]],
    seeds: Sequence[int] = (0, 1, 2, 3, 4),
    metric: str = "auroc",
    **parameters: Any,
) -> Leaderboard:
    """Each detector in each setting, with an interval and a paired test against the best.

    ``detectors``, ``settings`` and ``parameters`` are as in a params file. ``metric`` is "auroc"
    or "fpr_at_95_tpr". All seeds get the images that ``data_seed`` (0) draws.
    """
    check_choice("metric", metric, METRICS)
    for name in parameters:
        check_choice("parameter", name, [field.name for field in fields(Experiment)])
    given = {"data_seed": 0, "detectors": detectors, "settings": settings, "seeds": seeds}
    cases = experiments_of(given | parameters)
    _check(cases)
    rows, truth = [], {}
    scores: dict[str, dict[str, list[np.ndarray]]] = {}
    for experiment, seed in each_seed(cases):
        name, found = experiment.labels["setting"], measure(experiment, seed)
        rows += found.rows
        for method, values in found.scores.items():
            scores.setdefault(name, {}).setdefault(method, []).append(values)
        truth[name] = found.setting.is_ood
    results = pd.DataFrame(rows)
    note = "; ".join(filter(None, dict.fromkeys("; ".join(results.pop("data_note")).split("; "))))
    origins = results.groupby(["setting", "detector"], as_index=False).agg(
        **{name: (name, "first") for name in ORIGIN}, seeds=("seed", "size")
    )
    parts = {name: intervals(scores[name], truth[name], metric) for name in scores}
    table = pd.concat(parts, names=["setting"]).reset_index("setting").merge(origins, how="left")
    return Leaderboard(table, results, metric, note)


def _check(cases: Sequence[Experiment]) -> None:
    if len({case.labels["setting"] for case in cases}) < len(cases):
        raise InputError("Two settings are the same. Leave one out, or give each a name.")
    for experiment in cases:
        if experiment.data_seed is None:
            raise InputError("All seeds need the same batch here. Give data_seed a number.")
        if len(set(experiment.seeds)) < len(experiment.seeds):
            raise InputError(f"A seed occurs twice in {experiment.seeds}. Give each one once.")
