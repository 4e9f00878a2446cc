"""Detection against the number of members."""

from __future__ import annotations

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ood_lib.viz.style import panels
from ood_lib.widgets import tables
from ood_lib.widgets.base import steps
from ood_lib.widgets.canvas import heading


class EnsembleSize(tables.TableExplorer):
    def __init__(self, results: pd.DataFrame) -> None:
        table = tables.checked(results, ["members"])
        sizes = sorted(table["members"].unique().tolist())
        smallest_for_all = table.groupby("detector")["members"].min().max()
        super().__init__(table, ["members"], size=steps("members", sizes, value=smallest_for_all))

    def backdrop(self) -> Figure:
        figure, (curves, seeds) = panels(2, 2, (5.4, 3.8))
        label, sizes = tables.axis_label(self["metric"]), self.controls["size"].options
        for name, rows in self.means.sort_values("members").groupby("detector"):
            curves.errorbar(rows["members"], rows["mean"], rows["sd"], **self.mark(name))
        curves.plot(self.rows()["members"], self.rows()[self["metric"]], ls="")  # room for seeds
        curves.set(xlabel="members", ylabel=label, xticks=sizes, title=" ")
        seeds.set(xlim=(-0.6, len(self.detectors) - 0.4), ylim=curves.get_ylim(), ylabel=label)
        seeds.set_xticks(range(len(self.detectors)), self.detectors)
        self.legend(curves)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        curves, seeds = all_axes
        size, rows = self["size"], self.rows()
        curves.axvline(size, color="black", lw=14, alpha=0.08)
        means = self.means[self.means["members"] == size]
        for name, mean in zip(means["detector"], means["mean"], strict=True):
            place, colour = self.detectors.index(name), tables.colour(name)
            values = rows.loc[
                (rows["members"] == size) & (rows["detector"] == name), self["metric"]
            ]
            seeds.plot([place] * len(values), values, "o", color=colour, alpha=0.6)
            seeds.plot([place - 0.2, place + 0.2], [mean, mean], color=colour)
            seeds.text(place + 0.23, mean, f"{mean:.3f}", va="center")
        heading(seeds, f"ensembles of {size}: each seed, and the mean", size=11)
        measured = tables.values_in_words(means)
        return f"{tables.METRICS[self['metric']]} of ensembles of {size}: {measured}. {tables.BARS}"
