"""One explorer for every tidy result table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from ood_lib.support.errors import InputError, check_choice
from ood_lib.viz.style import NAMES, colour_of, legend_below, panels
from ood_lib.viz.table_plots import means_and_spreads, strip
from ood_lib.widgets.base import Explorer, as_pictures, menu, steps

METRICS = (
    *("auroc", "aupr", "fpr_at_95_tpr", "tnr_at_95_tpr_id_positive", "detection_accuracy"),
    *("id_accuracy", "unknown_disputed", "known_disputed", "seconds"),
)
LOWER_IS_BETTER = ("fpr_at_95_tpr", "known_disputed", "seconds")
ALL = "all detectors"


class TableExplorer(Explorer):
    """Explore a table of results: one metric against one column, with a menu for each other one.

    A mean is taken over seeds only. Every other column that tells two rows apart gets a menu.

    Parameters
    ----------
    results : DataFrame
        One row for each measurement, as in a notebook's results.csv. It needs the columns
        ``detector`` and ``seed``, and a metric such as ``auroc``.
    compare : str
        The column whose values stand side by side at first.
    baseline : optional
        One value of that column. The menu of metrics then also offers the change from it.
    pictures : dict, optional
        For values of that column, the same few images as each value made them.

    Examples
    --------
    >>> import pandas as pd
    >>> from ood_lib import widgets
    >>> results = pd.DataFrame({"detector": ["knn", "reto"], "seed": 0, "auroc": [0.8, 0.9]})
    >>> print(widgets.table_explorer(results).winner())
    Best AUROC: reto (0.900), ahead by 0.100. Next: knn (0.800).
    """

    def __init__(
        self,
        results: pd.DataFrame,
        compare: str = "detector",
        baseline: Any = None,
        pictures: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.table, self.factors = _with_factors(results, compare)
        self.first_compared, self.baseline = compare, baseline
        self.metrics = {name: NAMES[name] for name in metrics_in(self.table)}
        if baseline is not None:
            self._add_changes()
        self.pictures = {name: as_pictures(images) for name, images in (pictures or {}).items()}
        comparable = [f for f in self.factors if f == compare or len(self._comparable_rows(f))]
        super().__init__(
            compare=menu("compare", [(NAMES.get(f, f), f) for f in comparable], value=compare),
            metric=menu("metric", [(label, name) for name, label in self.metrics.items()], "auto"),
            **{name: menu(NAMES.get(name, name), [""], "auto") for name in self.factors},
            highlight=steps("highlight", [""], 480),
            picture=steps("picture", [""], 300),
        )

    def _add_changes(self) -> None:
        is_baseline = self.table[self.first_compared] == self.baseline
        if not is_baseline.any():
            raise InputError(f"No {self.first_compared} is named {self.baseline!r}. Run it too.")
        others = [self.table[name] for name in self.factors if name != self.first_compared]
        for name, label in list(self.metrics.items()):
            baseline_mean = self.table[name].where(is_baseline).groupby(others).transform("mean")
            self.table[f"{name} change"] = self.table[name] - baseline_mean
            self.metrics[f"{name} change"] = f"change in {label} from {self.baseline}"

    def _comparable_rows(self, compared: str) -> pd.DataFrame:
        """Those that have another value of ``compared`` to stand beside."""
        others = [name for name in self.factors if name not in (compared, "detector")]
        groups = self.table.groupby(others or np.zeros(len(self.table)))
        return self.table[groups[compared].transform("nunique") > 1]

    def _offer(self, name: str, values: list[Any], usual: int = 0) -> None:
        """A control keeps its value while that is on offer, and is hidden without a choice."""
        before, self.controls[name].options = self[name], values
        self[name] = before if before in values else values[usual]
        self.controls[name].layout.display = None if len(values) > 1 else "none"

    def draw(self) -> None:
        """Each menu offers the values that the menus before it leave."""
        compared, metric = self["compare"], self["metric"]
        rows = self._comparable_rows(compared)
        rows = rows if len(rows) else self.table
        for name in self.factors:
            values = _values(rows[name])
            if name == compared:  # its menu keeps its value for the next comparison
                self.controls[name].layout.display = "none"
                continue
            self._offer(name, [ALL, *values] if name == "detector" and values[1:] else values)
            rows = rows if self[name] == ALL else rows[rows[name] == self[name]]
        self.rows = rows.dropna(subset=metric)
        groups = self.rows.groupby(list({"detector", compared}), sort=False, as_index=False)
        means = groups[metric].agg(mean="mean", sd="std", seeds="size")
        self.means = means.sort_values("mean", ascending=metric.startswith(LOWER_IS_BETTER))
        self.values = _values((self.means if compared == "detector" else rows)[compared])
        self.is_curve = is_numeric_dtype(rows[compared])
        highlights = [""] if compared == "detector" else self.values
        self._offer("highlight", highlights, -1 if self.is_curve else 0)
        self._offer("picture", list(range(min(map(len, self.pictures.values()), default=1))))
        super().draw()

    def backdrop(self) -> Figure:
        compared, metric = self["compare"], self["metric"]
        height = 4.2 if self.is_curve else 1.9 + 0.34 * len(self.values)
        has_pictures = bool(self.pictures) and compared == self.first_compared
        figure, (axes,) = panels(1, 1, (10.8, height + 1.4 * has_pictures))
        if has_pictures:
            grid = figure.add_gridspec(2, 1, height_ratios=(1.4, height))
            axes.set_subplotspec(grid[1])
            strip(figure.add_subplot(grid[0]), [], len(self.values), self.values)
        hint = " (lower is better)" if metric.startswith(LOWER_IS_BETTER) else ""
        label = self.metrics[metric] + hint
        means_and_spreads(axes, self.rows, compared, metric, self.values, label)
        if compared == self.first_compared:
            span = axes.axhspan if self.is_curve else axes.axvspan
            for base in self.means[self.means[compared] == self.baseline].fillna(0).itertuples():
                colour = colour_of(base.detector)
                span(base.mean - base.sd, base.mean + base.sd, color=colour, alpha=0.15)
        facts = self.rows.filter(dict.fromkeys([*self.factors, "model", "train_size", "test_size"]))
        shared = [name for name in facts if name != "detector" and facts[name].nunique() == 1]
        title = "; ".join(f"{NAMES.get(name, name)}: {facts[name].iloc[0]}" for name in shared)
        axes.set_title(title.replace("; ", "\n", 1), size=11, wrap=True)
        if compared != "detector" and len(self.rows):
            legend_below(figure, axes)
        return figure

    def winner(self) -> str:
        """A sentence on the best detector at the highlighted value, or a lone one's best value."""
        compared, metric = self["compare"], self.metrics[self["metric"]]
        means, rivals, where = self.means, "detector", ""
        if compared != "detector" and means["detector"].nunique() == 1:
            rivals, where = compared, f", by {NAMES.get(compared, compared)}"
        elif compared != "detector":
            means = means[means[compared] == self["highlight"]]
            where = f" with {NAMES.get(compared, compared)} = {self['highlight']}"
        if means.empty:
            return f"The {metric} was not measured{where}."
        best, *others = (_in_words(row[rivals], row) for _, row in means.iterrows())
        if not others:
            return f"{metric}{where}: {best}."
        margin = abs(means["mean"].iloc[0] - means["mean"].iloc[1])
        return f"Best {metric}{where}: {best}, ahead by {margin:.3f}. Next: {', '.join(others)}."

    def paint(self, all_axes: list[Any]) -> str:
        if self.means.empty:
            return self.winner()
        axes, *above = all_axes
        if self.is_curve:
            axes.axvline(self["highlight"], color="black", alpha=0.07, lw=24)
        elif self["compare"] != "detector":
            axes.axhline(self.values.index(self["highlight"]), color="black", alpha=0.07, lw=24)
        for row in above:
            chosen = {name: images[self["picture"]] for name, images in self.pictures.items()}
            strip(row, [chosen.get(value) for value in self.values], len(self.values))
        seeds = " to ".join(map(str, self.means["seeds"].agg(["min", "max"]).unique()))
        bands = "" if self.baseline is None else f" Bands are the spread of {self.baseline}."
        spread = "One seed" if seeds == "1" else f"Means of {seeds} seeds, ± one standard deviation"
        return f"{self.winner()} {spread}.{bands}"


def _in_words(name: Any, row: pd.Series) -> str:
    spread = "" if np.isnan(row["sd"]) else f" ± {row['sd']:.3f}"
    return f"{name} ({row['mean']:.3f}{spread})"


def metrics_in(table: pd.DataFrame) -> list[str]:
    measured = table.select_dtypes("number").dropna(axis=1, how="all")
    return [name for name in METRICS if name in measured]


def _values(column: pd.Series) -> list[Any]:
    """Numbers by size, and words in the table's order."""
    values = column.unique().tolist()
    return sorted(values) if is_numeric_dtype(column) else values


def _with_factors(results: Any, compare: str) -> tuple[pd.DataFrame, list[str]]:
    """A copy, and its columns that tell two rows of one seed apart, in the order of their menus."""
    if not isinstance(results, pd.DataFrame) or not {"detector", "seed"} <= set(results):
        raise InputError(
            "results must be a table with the columns detector and seed, such as "
            "pandas.read_csv('results.csv')."
        )
    if not metrics_in(results):
        raise InputError(f"The results hold no measurement. Give one of {', '.join(METRICS)}.")
    table = results.reset_index(drop=True).astype({"detector": str})
    if "setting" not in table and {"id_data", "ood_data"} <= set(table):
        table["setting"] = table["id_data"] + " against " + table["ood_data"]
    check_choice("column", compare, table.columns.astype(str))

    def repeats(columns: list[str]) -> int:
        return table.duplicated(list({"detector", "seed", compare, *columns})).sum()

    factors = []
    # A corruption, for example, is part of the setting's name, and cannot vary within a setting.
    if "setting" in table and table.groupby("setting")[compare].nunique().max() > 1:
        factors.append("setting")
    for name in table.columns.difference(METRICS, sort=False):
        if repeats([*factors, name]) < repeats(factors):
            factors.append(name)
    factors = list(dict.fromkeys([*factors, compare, "detector"]))
    unset = [name for name in factors if table[name].isna().any()]
    table[unset] = table[unset].astype(object).fillna("none").astype(str)
    return table, factors
