"""Detection against the size of the batch and its share of unknown images."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ood_lib.viz.style import NEUTRAL, panels
from ood_lib.widgets import tables
from ood_lib.widgets.base import menu, steps
from ood_lib.widgets.canvas import heading


class Composition(tables.TableExplorer):
    def __init__(self, results: pd.DataFrame) -> None:
        varied = ["test_size", "ood_ratio"]
        table = tables.checked(results, varied)
        self.sizes, self.ratios = (sorted(table[name].unique().tolist()) for name in varied)
        sizes = [(f"{size:,}", size) for size in self.sizes]
        super().__init__(
            table,
            varied,
            detector=menu("map of", table["detector"].unique(), 230),
            size=steps("batch size", sizes, value=self.sizes[len(sizes) // 2]),
        )

    def cells(self) -> pd.DataFrame:
        """The chosen detector's means, by size and share. A cell that was not run is NaN."""
        rows = self.means[self.means["detector"] == self["detector"]]
        cells = rows.pivot(index="test_size", columns="ood_ratio", values="mean")
        return cells.reindex(index=self.sizes, columns=self.ratios).astype(float)

    def backdrop(self) -> Figure:
        figure, (grid, curves) = panels(2, 2, (5.4, 4.1))
        (low, high), cells = tables.limits(self.means), self.cells().to_numpy()
        goodness = (cells - low) / (high - low)
        if self["metric"] in tables.LOWER_IS_BETTER:
            goodness = 1 - goodness
        grid.imshow(goodness, "Blues", vmin=-0.1, vmax=1.3, aspect="auto", origin="lower")
        for (line, column), value in np.ndenumerate(cells):
            ink = "white" if goodness[line, column] > 0.75 else "black"
            text, ink = ("not run", NEUTRAL) if np.isnan(value) else (f"{value:.3f}", ink)
            grid.text(column, line, text, ha="center", va="center", color=ink, size=9)
        grid.set_yticks(range(len(self.sizes)), [f"{size:,}" for size in self.sizes])
        grid.set(ylabel="images in the batch")
        grid.set_title(f"{self['detector']}: {tables.METRICS[self['metric']]}", size=11)
        for axes in (grid, curves):
            axes.set_xticks(range(len(self.ratios)), [f"{100 * r:.3g}%" for r in self.ratios])
            axes.set(xlabel="unknown share of the batch", xlim=(-0.5, len(self.ratios) - 0.5))
        curves.set(ylim=(low, high), ylabel=tables.axis_label(self["metric"]))
        self.legend(curves)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        grid, curves = all_axes
        size = self["size"]
        corner = (-0.5, self.sizes.index(size) - 0.5)
        grid.add_patch(Rectangle(corner, len(self.ratios), 1, fill=False, lw=2.5, clip_on=False))
        means = self.means[self.means["test_size"] == size].sort_values("ood_ratio", kind="stable")
        for name, rows in means.groupby("detector"):
            places = np.searchsorted(self.ratios, rows["ood_ratio"]) + self.offset(name) / 3
            curves.errorbar(places, rows["mean"], rows["sd"], **self.mark(name))
        heading(curves, f"all detectors, on a batch of {size:,}", size=11)
        if means.empty:
            return f"A batch of {size:,} was not measured in this setting."
        ratio = means["ood_ratio"].iloc[0]
        measured = tables.values_in_words(means[means["ood_ratio"] == ratio])
        return (
            f"{tables.METRICS[self['metric']]} with {round(size * ratio):,} unknown images among "
            f"{size:,}: {measured}. {tables.BARS}"
        )
