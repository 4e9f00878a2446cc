"""One explorer for every tidy result table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_float_dtype, is_numeric_dtype

from ood_lib.errors import InputError, check_choice
from ood_lib.viz.style import MARKERS, NAMES, colour_of, legend_below, panels
from ood_lib.widgets import canvas
from ood_lib.widgets.base import Explorer, menu, steps

METRICS = (
    *("auroc", "aupr", "fpr_at_95_tpr", "tnr_at_95_tpr_id_positive", "detection_accuracy"),
    *("id_accuracy", "unknown_disputed", "known_disputed", "seconds"),
)
LOWER_IS_BETTER = ("fpr_at_95_tpr", "known_disputed", "seconds")
CHANGE = " change"  # ends the name of a metric's difference from the baseline
ALL = "all detectors"
NO_CHOICE = [""]  # the options of a control that is hidden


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
        self.table = _tidy(results, compare)
        self.factors = _factors(self.table, compare)
        for name in self.factors:
            if self.table[name].isna().any():
                self.table[name] = self.table[name].astype(object).fillna("none").astype(str)
        self.first_compared, self.baseline = compare, baseline
        self.metrics = {name: NAMES[name] for name in metrics_in(self.table)}
        if baseline is not None:
            self._add_changes()
        self.pictures = {}
        for value, images in (pictures or {}).items():
            check_choice(compare, value, self.table[compare].astype(str).unique())
            self.pictures[value] = canvas.as_pictures(images, f"pictures[{value!r}]")
        picture_count = min(map(len, self.pictures.values()), default=1)

        self.wishes: dict[str, Any] = {}  # the user's choices, which outlast a menu's options
        self.is_updating = False
        self.menus = {name: menu(NAMES.get(name, name), NO_CHOICE, "auto") for name in self.factors}
        for name, control in self.menus.items():
            control.observe(lambda change, name=name: self._remember(name, change.new), "value")
        comparable = [f for f in self.factors if f == compare or len(self._comparable_rows(f))]
        super().__init__(
            compare=menu("compare", [(NAMES.get(f, f), f) for f in comparable], value=compare),
            metric=menu("metric", [(label, name) for name, label in self.metrics.items()], "auto"),
            **self.menus,
            highlight=steps("highlight", NO_CHOICE, 480),
            picture=steps("picture", range(1, picture_count + 1), 300),
        )

    def _add_changes(self) -> None:
        is_baseline = self.table[self.first_compared] == self.baseline
        if not is_baseline.any():
            raise InputError(
                f"No {self.first_compared} is named {self.baseline!r}. Run it too, as all are "
                "compared with it."
            )
        others = [self.table[name] for name in self.factors if name != self.first_compared]
        for name, label in list(self.metrics.items()):
            baseline_mean = self.table[name].where(is_baseline).groupby(others).transform("mean")
            self.table[name + CHANGE] = self.table[name] - baseline_mean
            self.metrics[name + CHANGE] = f"change in {label} from {self.baseline}"

    def _remember(self, factor: str, value: Any) -> None:
        if not self.is_updating:
            self.wishes[factor] = value

    def _comparable_rows(self, compared: str) -> pd.DataFrame:
        """Those that have another value of ``compared`` to stand beside."""
        others = [name for name in self.factors if name not in (compared, "detector")]
        groups = self.table.groupby(others or np.zeros(len(self.table)))
        return self.table[groups[compared].transform("nunique") > 1]

    def _chosen_rows(self) -> pd.DataFrame:
        """Each menu offers the values that the menus before it leave."""
        rows = self._comparable_rows(self["compare"])
        rows = rows if len(rows) else self.table
        for name, control in self.menus.items():
            values = _values(rows[name])
            if name == self["compare"]:
                control.options = NO_CHOICE
                continue
            if name == "detector" and len(values) > 1:
                values = [ALL, *values]
            control.options = values
            control.value = self.wishes[name] if self.wishes.get(name) in values else values[0]
            if control.value != ALL:
                rows = rows[rows[name] == control.value]
        return rows

    def _select(self) -> None:
        """Set the rows to show, their means with the best first, and the compared values."""
        compared, metric, rows = self["compare"], self["metric"], self._chosen_rows()
        self.rows = rows.dropna(subset=metric)
        groups = self.rows.groupby(list(dict.fromkeys(["detector", compared])), sort=False)
        means = groups[metric].agg(mean="mean", sd="std", seeds="size").reset_index()
        self.means = means.sort_values("mean", ascending=self._lower_is_better(), kind="stable")
        self.is_curve = is_numeric_dtype(rows[compared])
        if compared == "detector":
            self.values, self.controls["highlight"].options = (
                _values(self.means[compared]),
                NO_CHOICE,
            )
            return
        self.values, before = _values(rows[compared]), self["highlight"]
        self.controls["highlight"].options = self.values
        usual = self.values[-1] if self.is_curve else self.values[0]
        self["highlight"] = before if before in self.values else usual

    def draw(self) -> None:
        if self.is_updating:  # new options make a control announce a change of its own
            return
        self.is_updating = True
        try:
            self._select()
        finally:
            self.is_updating = False
        super().draw()

    def repaint(self) -> None:
        if not self.is_updating:
            super().repaint()

    def _lower_is_better(self) -> bool:
        return self["metric"].removesuffix(CHANGE) in LOWER_IS_BETTER

    def backdrop(self) -> Figure:
        compared, label = self["compare"], self.metrics[self["metric"]]
        height = 4.2 if self.is_curve else 1.9 + 0.34 * len(self.values)
        has_pictures = bool(self.pictures) and compared == self.first_compared
        figure, (axes,) = panels(1, 1, (10.8, height + 1.4 * has_pictures))
        if has_pictures:
            grid = figure.add_gridspec(2, 1, height_ratios=(1.4, height))
            axes.set_subplotspec(grid[1])
            strip = figure.add_subplot(grid[0])
            canvas.reserve_strip(strip, len(self.values), labels=self.values)

        detectors = list(self.rows["detector"].unique())
        for position, detector in enumerate(detectors):
            side_by_side = 0.6 * ((position + 0.5) / len(detectors) - 0.5)
            shift = 0 if compared == "detector" else side_by_side / (4 if self.is_curve else 1)
            self._plot(axes, detector, shift, MARKERS[position % len(MARKERS)])
        value_axis, metric_axis = (axes.xaxis, axes.yaxis)[:: 1 if self.is_curve else -1]
        value_axis.set_ticks(range(len(self.values)), map(str, self.values))
        value_axis.set_label_text(NAMES.get(compared, compared))
        hint = " (lower is better)" if self._lower_is_better() else ""
        metric_axis.set_label_text(label + hint)
        metric_axis.grid(True, color="#eeeeee")
        if self.is_curve:
            axes.set_xlim(-0.5, len(self.values) - 0.5)
        else:
            axes.set_ylim(max(len(self.values), 1) - 0.5, -0.5)
        axes.set_title(self._title(), size=11, wrap=True)
        if compared != "detector" and detectors:
            legend_below(figure, axes)
        return figure

    def _plot(self, axes: Any, detector: str, shift: float, marker: str) -> None:
        """One detector's seeds, and its means with their error bars."""
        compared, colour = self["compare"], colour_of(detector)
        seeds = self.rows[self.rows["detector"] == detector]
        means = self.means[self.means["detector"] == detector].sort_values(compared)
        seed_places = seeds[compared].map(self.values.index) + shift
        places = means[compared].map(self.values.index) + shift
        faint = {"color": colour, "marker": ".", "ls": "", "alpha": 0.35}
        style = {"color": colour, "marker": marker, "capsize": 2, "label": detector}
        if self.is_curve:
            axes.plot(seed_places, seeds[self["metric"]], **faint)
            axes.errorbar(places, means["mean"], yerr=means["sd"], **style)
        else:
            axes.plot(seeds[self["metric"]], seed_places, **faint)
            axes.errorbar(means["mean"], places, xerr=means["sd"], ls="", **style)
        if compared == self.first_compared:
            span = axes.axhspan if self.is_curve else axes.axvspan
            for base in means[means[compared] == self.baseline].fillna(0).itertuples():
                span(base.mean - base.sd, base.mean + base.sd, color=colour, alpha=0.15)

    def _title(self) -> str:
        """What the shown rows have in common, as far as the table says."""
        shared = [name for name in self.factors if name != "detector"]
        has_own_name = not self.rows["setting"].astype(str).str.contains(" against ").any()
        facts = ["id_data", "ood_data"] if has_own_name else []
        shared += [
            name for name in (*facts, "model", "train_size", "test_size") if name in self.rows
        ]
        parts = [
            f"{NAMES.get(name, name)}: {self.rows[name].iloc[0]}"
            for name in dict.fromkeys(shared)
            if self.rows[name].nunique(dropna=False) == 1 and self.rows[name].iloc[0] != "none"
        ]
        return "\n".join(filter(None, ["".join(parts[:1]), "; ".join(parts[1:])]))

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
        axes, *strips = all_axes
        if self["compare"] != "detector":
            place = self.values.index(self["highlight"])
            span = axes.axvspan if self.is_curve else axes.axhspan
            span(place - 0.5, place + 0.5, color="black", alpha=0.07, lw=0)
        for strip in strips:
            chosen = {name: images[self["picture"] - 1] for name, images in self.pictures.items()}
            canvas.fill_strip(strip, map(chosen.get, self.values))
        seeds = " to ".join(map(str, self.means["seeds"].agg(["min", "max"]).unique()))
        bands = "" if self.baseline is None else f" Bands are the spread of {self.baseline}."
        return (
            f"{self.winner()} A mean is over {seeds} seed(s), the faint dots, and its bar is one "
            f"standard deviation.{bands}"
        )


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


def _tidy(results: Any, compare: str) -> pd.DataFrame:
    """A copy in which one column, ``setting``, names the known and the unknown data."""
    if not isinstance(results, pd.DataFrame):
        raise InputError(
            f"results is a {type(results).__name__}. Pass a table: pandas.read_csv('results.csv')."
        )
    if missing := [name for name in ("detector", "seed") if name not in results]:
        raise InputError(f"The results have no column {', '.join(missing)}. Pass a results.csv.")
    if not metrics_in(results):
        raise InputError(f"The results hold no measurement. Give one of {', '.join(METRICS)}.")
    table = results.reset_index(drop=True).astype({"detector": str})
    data = table.filter(["id_data", "ood_data"]).astype(str)
    pairs = pd.Series([" against ".join(row) or "none" for row in data.to_numpy()])
    if "setting" not in table or pairs.groupby(table["setting"], dropna=False).nunique().max() > 1:
        table["setting"] = pairs
    check_choice("column", compare, table.columns.astype(str))
    if "model" in table and compare != "model":  # a detector with several models gets a name each
        keys = list(dict.fromkeys(["detector", "setting", compare]))
        models = table.groupby(keys, dropna=False)["model"].transform("nunique")
        several = models.groupby(table["detector"]).transform("max") > 1
        table.loc[several, "detector"] += " (" + table.loc[several, "model"].astype(str) + ")"
    return table


def _factors(table: pd.DataFrame, compare: str) -> list[str]:
    """The columns that tell two rows of one seed apart, in the order of their menus."""

    def repeats(columns: list[str]) -> int:
        return table.duplicated(list({"detector", "seed", compare, *columns})).sum()

    # A corruption, for example, is part of the setting's name, and cannot vary within a setting.
    varies_within = table.groupby("setting", dropna=False)[compare].nunique().max() > 1
    always = ["setting"] if varies_within or compare == "detector" else []
    found = [name for name in table if name not in (*METRICS, "id_data", "ood_data", *always)]
    # Words before numbers, and few values before many, so that a measurement comes last.
    found.sort(
        key=lambda name: (
            is_float_dtype(table[name]),
            name == "setting",
            is_numeric_dtype(table[name]),
            table[name].nunique(),
        )
    )
    unavoidable = repeats([*always, *found])
    for name in found[::-1]:
        if repeats([*always, *(other for other in found if other != name)]) == unavoidable:
            found.remove(name)
    return list(dict.fromkeys([*always, *found, compare, "detector"]))
