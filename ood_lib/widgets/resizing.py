"""Detection against the way in which the unknown images were resized."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ood_lib.errors import InputError, check_choice
from ood_lib.viz.style import panels
from ood_lib.widgets import strips, tables
from ood_lib.widgets.base import steps

ENERGY = "high_frequency_energy"


class ResizeMethods(tables.TableExplorer):
    """``pictures`` holds, for each method, the same images as it resized them."""

    def __init__(
        self, results: pd.DataFrame, pictures: Mapping[str, np.ndarray] | None = None
    ) -> None:
        table = tables.checked(results, ["resize", ENERGY])
        self.methods = table.groupby("resize")[ENERGY].mean().sort_values().index.tolist()
        self.pictures = {}
        for method, images in (pictures or {}).items():
            check_choice("resize method", method, self.methods)
            self.pictures[method] = strips.as_pictures(images, f"pictures[{method!r}]")
        counts = {len(images) for images in self.pictures.values()} or {1}
        if len(counts) > 1:
            raise InputError("The methods have different numbers of pictures. Give the same ones.")
        super().__init__(
            table,
            ["resize"],
            method=steps("method", self.methods, 400),
            picture=steps("picture", range(1, counts.pop() + 1), 300),
        )

    def backdrop(self) -> Figure:
        figure, (by_method, by_energy) = panels(2, 2, (5.4, 5.4 if self.pictures else 4.2))
        label = tables.axis_label(self["metric"])
        self.energies = self.rows().groupby("resize")[ENERGY].mean()
        for name, rows in self.means.groupby("detector"):
            places = rows["resize"].map(self.methods.index) + self.offset(name)
            for axes, x in ((by_method, places), (by_energy, self.energies[rows["resize"]])):
                axes.errorbar(x, rows["mean"], rows["sd"], ls="", **self.mark(name))
        by_method.set_xticks(range(len(self.methods)), self.methods, rotation=35, ha="right")
        by_method.set(ylabel=label, xlim=(-0.5, len(self.methods) - 0.5))
        by_method.set_xlabel("resize method, from smooth to sharp")
        by_energy.set(xlabel="high-frequency energy of the resized images", ylabel=label)
        self.legend(by_method)
        if self.pictures:
            grid = figure.add_gridspec(2, 2, height_ratios=(1, 2.4))
            by_method.set_subplotspec(grid[1, 0])
            by_energy.set_subplotspec(grid[1, 1])
            strips.reserve(strip := figure.add_subplot(grid[0, :]), len(self.methods))
            strip.set_ylim(-0.2, 1)
            for place, method in enumerate(self.methods):
                strip.text(place, -0.03, method, ha="center", va="top", size=8)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        by_method, by_energy, *strip = all_axes
        method, place = self["method"], self.methods.index(self["method"])
        for axes in (by_method, *strip):
            axes.axvspan(place - 0.5, place + 0.5, color="black", alpha=0.08, lw=0)
        if method in self.energies:
            by_energy.axvline(self.energies[method], color="black", lw=12, alpha=0.08)
        if strip:
            chosen = {name: images[self["picture"] - 1] for name, images in self.pictures.items()}
            strips.fill(strip[0], map(chosen.get, self.methods))
        measured = tables.values_in_words(self.means[self.means["resize"] == method])
        return f"{tables.METRICS[self['metric']]} with {method}: {measured}. {tables.BARS}"
