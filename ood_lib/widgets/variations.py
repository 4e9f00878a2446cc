"""Detection against the way in which the classifier was trained."""

from __future__ import annotations

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ood_lib.errors import InputError
from ood_lib.viz.style import NEUTRAL, panels
from ood_lib.widgets import tables
from ood_lib.widgets.base import steps
from ood_lib.widgets.canvas import heading

BASE = "base"


class TrainingVariations(tables.TableExplorer):
    def __init__(self, results: pd.DataFrame) -> None:
        table = tables.checked(results, ["variation", "ood_data"])
        self.names = sorted(table["variation"].unique(), key=lambda name: name != BASE)
        if self.names[0] != BASE:
            raise InputError(f"No variation is named {BASE!r}. Run it too: all are compared to it.")
        super().__init__(
            table, ["variation"], variation=steps("variation", self.names[1:] or [BASE], 480)
        )

    def changes(self) -> pd.DataFrame:
        """Each variation's mean less the base's, with the base's sd, for every OOD data set."""
        others = tables.setting_names(self.table, [c for c in self.columns if c != "ood_data"])
        rows = self.table[others == others[self.rows().index[0]]]
        means = tables.over_seeds(rows, ["variation", "detector", "ood_data"], self["metric"])
        base = means[means["variation"] == BASE].drop(columns="variation")
        both = means.merge(base, on=["detector", "ood_data"], suffixes=("_varied", ""))
        both["mean"] = both["mean_varied"] - both["mean"]
        return both[["variation", "detector", "ood_data", "mean", "sd"]]

    def backdrop(self) -> Figure:
        figure, (values, change) = panels(2, 2, (5.4, max(4.0, 1.6 + 0.27 * len(self.names))))
        for name, rows in self.means.groupby("detector"):
            places = rows["variation"].map(self.names.index) + self.offset(name)
            values.errorbar(rows["mean"], places, xerr=rows["sd"], ls="", **self.mark(name))
            for base in rows[rows["variation"] == BASE].fillna(0).itertuples():
                span = base.mean - base.sd, base.mean + base.sd
                values.axvspan(*span, color=tables.colour(name), alpha=0.15)
        values.set_yticks(range(len(self.names)), self.names)
        values.set(xlabel=tables.axis_label(self["metric"]), ylim=(len(self.names) - 0.5, -0.5))
        values.set_title(self["setting"], size=10)
        self.differences = self.changes()
        self.ood_sets = list(self.differences["ood_data"].unique())
        change.set_yticks(range(len(self.ood_sets)), self.ood_sets)
        change.set(xlim=tables.limits(self.differences), ylim=(len(self.ood_sets) - 0.5, -0.5))
        change.set(xlabel=f"change in {tables.METRICS[self['metric']]} from the base")
        change.locator_params("x", nbins=5)
        change.axvline(0, color=NEUTRAL, lw=1)
        self.legend(values)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        values, change = all_axes
        variation, place = self["variation"], self.names.index(self["variation"])
        values.axhspan(place - 0.5, place + 0.5, color="black", alpha=0.08, lw=0)
        differences = self.differences[self.differences["variation"] == variation]
        for name, rows in differences.groupby("detector"):
            places = rows["ood_data"].map(self.ood_sets.index) + self.offset(name)
            height, colour = 0.6 / len(self.detectors), tables.colour(name)
            change.barh(places, rows["mean"], height, color=colour)
            change.errorbar(rows["mean"], places, xerr=rows["sd"], ls="", color="black", lw=1)
        heading(change, f"{variation}, on each OOD data set", size=11)
        measured = tables.values_in_words(self.means[self.means["variation"] == variation])
        return (
            f"{tables.METRICS[self['metric']]} with {variation}: {measured}. Error bars are one "
            "standard deviation over seeds. The bands, and the error bars on the right, are the "
            "base's: a change of about that size may be chance."
        )
