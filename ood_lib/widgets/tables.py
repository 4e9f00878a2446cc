"""What the widgets over result tables share. A table has one row for each measurement."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ood_lib.errors import InputError
from ood_lib.viz.style import colour_of
from ood_lib.widgets.base import Explorer, menu

METRICS = {
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr_at_95_tpr": "FPR at 95% TPR",
    "tnr_at_95_tpr_id_positive": "TNR at 95% TPR, ID positive",
    "detection_accuracy": "detection accuracy",
    "id_accuracy": "accuracy on known images",
    "unknown_disputed": "share of unknown disputed",
    "known_disputed": "share of known disputed",
    "seconds": "seconds, without cached work",
}
LOWER_IS_BETTER = {"fpr_at_95_tpr", "known_disputed", "seconds"}
DATA_COLUMNS = ("id_data", "ood_data")
BARS = "Bars are one standard deviation over seeds; a single seed has none."
MARKERS = "osD^vP*X"


def metrics_in(table: pd.DataFrame) -> list[str]:
    present = [name for name in METRICS if name in table]
    return [name for name in present if is_numeric_dtype(table[name]) and table[name].notna().any()]


def checked(results: Any, columns: Sequence[str]) -> pd.DataFrame:
    """A detector that was run with several models in one setting gets a name for each."""
    if not isinstance(results, pd.DataFrame):
        raise InputError(
            f"results is a {type(results).__name__}. Pass a table: pandas.read_csv('results.csv')."
        )
    if missing := [name for name in ("detector", "seed", *columns) if name not in results]:
        raise InputError(
            f"The results have no column {', '.join(missing)}. Pass the results.csv of the "
            "notebook that this widget belongs to."
        )
    if not metrics_in(results):
        raise InputError(f"The results hold no measurement. Give one of {', '.join(METRICS)}.")
    table = results.reset_index(drop=True).astype({"detector": str})
    if "model" in table:
        keys = ["detector", *columns, *(c for c in DATA_COLUMNS if c in table and c not in columns)]
        models = table.groupby(keys)["model"].transform("nunique")
        several = models.groupby(table["detector"]).transform("max") > 1
        table.loc[several, "detector"] += " (" + table.loc[several, "model"].astype(str) + ")"
    return table


def setting_columns(table: pd.DataFrame, varied: Sequence[str] = ()) -> list[str]:
    """The data's names, and whatever else tells two rows of one detector and seed apart.

    So a mean is taken over seeds only, whichever columns a notebook adds.
    """
    keys = ["detector", "seed", *varied]
    found = [name for name in DATA_COLUMNS if name in table]
    others = [name for name in table if name not in (*keys, *found, *METRICS)]
    # Words before numbers, and few values before many: a measurement comes last.
    others.sort(key=lambda name: (is_numeric_dtype(table[name]), table[name].nunique()))
    for name in others:
        if table.duplicated([*keys, *found, name]).sum() < table.duplicated([*keys, *found]).sum():
            found.append(name)
    return found


def setting_names(table: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    def name(values: dict[Any, Any]) -> str:
        given = {column: value for column, value in values.items() if pd.notna(value)}
        data = " against ".join(str(given.pop(c)) for c in DATA_COLUMNS if c in given)
        return ", ".join(filter(None, [data, *(f"{c} {value}" for c, value in given.items())]))

    records = table[list(columns)].to_dict("records") or [{}] * len(table)
    return pd.Series([name(values) or "all rows" for values in records], table.index)


def setting_options(table: pd.DataFrame, columns: Sequence[str]) -> list[tuple[str, str]]:
    """A menu's labels and values. A label leaves out what all share, and may be a given name."""
    names = setting_names(table, columns)
    telling = [name for name in columns if table[name].nunique(dropna=False) > 1]
    telling += [name for name in DATA_COLUMNS if name in columns and {*telling} & {*DATA_COLUMNS}]
    labels = setting_names(table, list(dict.fromkeys(telling)) or columns)
    if "setting" in table:
        pairs = {*zip(table["setting"], names, strict=True)}
        if len(pairs) == table["setting"].nunique() == names.nunique():
            labels = table["setting"].astype(str)
    return list(dict.fromkeys(zip(labels, names, strict=True)))


def measured_on(rows: pd.DataFrame) -> str:
    """The models and sizes behind these rows, as far as the table names them."""
    parts = []
    if "model" in rows and (models := {*rows["model"].dropna().astype(str)} - {"none"}):
        parts.append(", ".join(sorted(models)))
    for name, words in (("train_size", "{} labelled images"), ("test_size", "a batch of {}")):
        if name in rows and is_numeric_dtype(rows[name]) and rows[name].nunique() == 1:
            parts.append(words.format(f"{rows[name].max():,.0f}"))
    return "; ".join(parts)


def over_seeds(rows: pd.DataFrame, by: Sequence[str], metric: str) -> pd.DataFrame:
    """The columns ``by``, and mean, sd and seeds."""
    groups = rows.dropna(subset=metric).groupby(list(by), sort=False, dropna=False)[metric]
    return groups.agg(mean="mean", sd="std", seeds="size").reset_index()


def limits(means: pd.DataFrame) -> tuple[float, float]:
    if means.empty:
        return 0.0, 1.0
    spread = means["sd"].fillna(0)
    low, high = (means["mean"] - spread).min(), (means["mean"] + spread).max()
    margin = 0.07 * (high - low) or 0.05
    return low - margin, high + margin


def values_in_words(means: pd.DataFrame) -> str:
    parts = [
        f"{row.detector} {row.mean:.3f}" + ("" if np.isnan(row.sd) else f" ± {row.sd:.3f}")
        for row in means.itertuples()
    ]
    return ", ".join(parts) or "not measured"


def colour(detector: str) -> str:
    return colour_of(detector.partition(" (")[0])


def metric_menu(table: pd.DataFrame) -> Any:
    return menu("metric", [(METRICS[name], name) for name in metrics_in(table)], 260)


def axis_label(metric: str) -> str:
    return METRICS[metric] + (" (lower is better)" if metric in LOWER_IS_BETTER else "")


class TableExplorer(Explorer):
    """One metric in one setting, against the columns ``varied``."""

    def __init__(self, table: pd.DataFrame, varied: Sequence[str], **controls: Any) -> None:
        self.table, self.varied = table, list(varied)
        self.columns = setting_columns(table, varied)
        self.settings = setting_names(table, self.columns)
        self.detectors = list(table["detector"].unique())
        setting = menu("setting", setting_options(table, self.columns), 560)
        super().__init__(setting=setting, metric=metric_menu(table), **controls)

    def rows(self) -> pd.DataFrame:
        return self.table[self.settings == self["setting"]]

    def draw(self) -> None:
        self.means = over_seeds(self.rows(), ["detector", *self.varied], self["metric"])
        super().draw()

    def mark(self, detector: str) -> dict[str, Any]:
        """The style of a detector's points and error bars."""
        marker = MARKERS[self.detectors.index(detector) % len(MARKERS)]
        return {"color": colour(detector), "marker": marker, "ms": 5, "capsize": 2, "lw": 1.4}

    def offset(self, detector: str) -> float:
        """Sets the detectors side by side within one place of an axis."""
        return 0.66 * ((self.detectors.index(detector) + 0.5) / len(self.detectors) - 0.5)

    def legend(self, axes: Any) -> None:
        handles = [axes.errorbar([], [], **self.mark(name)) for name in self.detectors]
        place = {"loc": "outside lower center", "ncols": min(len(handles), 5)}
        axes.figure.legend(handles, self.detectors, frameon=False, **place)
