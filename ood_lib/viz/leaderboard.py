"""The table that papers print, with its intervals, its tests and its figure."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_lib.support.storage import PathLike, replace_files
from ood_lib.support.tables import table_as_csv
from ood_lib.viz.printed import Printed
from ood_lib.viz.style import MARKERS, NAMES, as_pdf, colour_of, legend_below, panels

TITLES = {
    "auroc": "AUROC",
    "fpr_at_95_tpr": "FPR@95",
    "aupr": "AUPR",
    "tnr_at_95_tpr_id_positive": "TNR@95",
    "detection_accuracy": "det. acc.",
}
ORIGIN = ("model", "id_data", "ood_data", "train_size", "test_size")


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """What ``compare_detectors`` and ``compare_results`` return. It prints as two tables.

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
    method : str
        How the intervals were made.
    axis : str or None
        The column of numbers by which the settings differ, if there is just one.
    """

    means: pd.DataFrame
    table: pd.DataFrame
    results: pd.DataFrame
    metric: str
    note: str
    method: str
    axis: str | None = None

    @classmethod
    def of(
        cls,
        results: pd.DataFrame,
        tests: dict[str, pd.DataFrame],
        metrics: Sequence[str],
        note: str,
        method: str,
        axis: str | None = None,
    ) -> Leaderboard:
        """``tests`` holds each setting's rows from ``study.intervals``."""
        described = [name for name in (*ORIGIN, axis) if name and name in results]
        origins = results.groupby(["setting", "detector"], as_index=False).agg(
            **{name: (name, "first") for name in described}, seeds=("seed", "size")
        )
        table = pd.concat(tests, names=["setting"]).reset_index("setting")
        metric = next(name for name in TITLES if name in table)
        table = table.merge(origins, how="left")
        return cls(_means(results, list(metrics)), table, results, metric, note, method, axis)

    def to_markdown(self) -> str:
        """Both tables."""
        return f"{self._paper().markdown()}\n\n{self._intervals().markdown()}"

    def to_latex(self, intervals: bool = False) -> str:
        """The paper's table, or that of the ``intervals``. It needs booktabs and graphicx."""
        return (self._intervals() if intervals else self._paper()).latex()

    def to_csv(self) -> str:
        """``table``, as text."""
        return table_as_csv(self.table)

    def figure(self) -> Figure:
        """The intervals: as curves along ``axis``, or else in a panel for each setting."""
        if self.axis:
            return self._curves(self.axis)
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
            "comparison-seeds.csv": table_as_csv(self.results),
        }
        replace_files(folder, files)

    def __repr__(self) -> str:
        return f"{self._paper().text()}\n\n{self._intervals().text()}"

    _repr_markdown_ = to_markdown

    def _curves(self, axis: str) -> Figure:
        figure, (axes,) = panels(1, 1, (6.4, 4))
        for (name, rows), marker in zip(self.table.groupby("detector"), cycle(MARKERS)):
            rows, colour = rows.sort_values(axis), colour_of(str(name))
            axes.plot(rows[axis], rows[self.metric], marker=marker, color=colour, label=name)
            axes.fill_between(rows[axis], rows["low"], rows["high"], color=colour, alpha=0.15, lw=0)
        axes.set(xlabel=NAMES.get(axis, axis), ylabel=f"{TITLES[self.metric]}, 95% interval")
        legend_below(figure, axes, columns=4)
        return figure

    def _paper(self) -> Printed:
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
        rows_of = self.results.reindex(columns=["detector", "given_network", "is_oracle"])
        given = rows_of.groupby("detector", sort=False)["given_network"].nunique()
        if seeds != "1" and len(single := given.index[given == 1]):
            caption += f" One given network, and so one run: {', '.join(single)}."
        if len(oracles := rows_of.loc[rows_of["is_oracle"].eq(True), "detector"].unique()):
            caption += f" Oracles, which saw the tested kind of OOD image: {', '.join(oracles)}."
        if self.note:
            caption += f" Data: {self.note}."
        return Printed(header, rows, caption, 1, frozenset(bold))

    def _intervals(self) -> Printed:
        rows = []
        for row in self.table.itertuples():
            names = map(str, (row.setting, row.detector, row.model, row.seeds))
            interval = "too few seeds" if np.isnan(row.low) else f"{row.low:.3f} to {row.high:.3f}"
            test = [f"{row.difference:+.3f}", f"{row.p_value:.3f}".replace("0.000", "< 0.001")]
            if np.isnan(row.p_value):
                test = ["best", ""]
            rows.append([*names, f"{getattr(row, self.metric):.3f}", interval, *test])
        header = ["setting", "detector", "model", "seeds", TITLES[self.metric], "95% interval"]
        caption = f"{self.method} "
        if 1 in set(self.table["seeds"]):
            caption += "With one seed, they cover the images only. "
        if self.table["low"].isna().any():
            caption += "Two seeds are too few to tell how much a training varies: give three. "
        caption += (
            "p is of a paired test against the setting's best detector, corrected for all its "
            "pairs of detectors."
        )
        return Printed([[*header, "to the best", "p"]], rows, caption, 3)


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
    for name, rows in results.groupby("id_data", sort=False) if "id_accuracy" in results else ():
        columns.append((str(name), rows.groupby("detector")[["id_accuracy"]].mean()))
    names, tables = zip(*columns, strict=True)
    without_parents = tuple(re.sub(r"^/\S*/(?=[^/:])", "", name).rstrip("/") for name in names)
    if len(set(without_parents)) == len(set(names)):
        names = without_parents
    means = pd.concat(tables, axis=1, keys=names).dropna(axis=1, how="all")
    return means.loc[results["detector"].unique()]
