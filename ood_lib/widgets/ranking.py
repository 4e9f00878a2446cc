"""Any result table: the detectors in one setting, or one detector across settings."""

from __future__ import annotations

import textwrap
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ood_lib.viz.style import panels
from ood_lib.widgets import tables
from ood_lib.widgets.base import Explorer, menu

MOST_BARS = 40


class Ranking(Explorer):
    def __init__(self, results: pd.DataFrame) -> None:
        self.table = tables.checked(results, [])
        self.columns = ["detector", *tables.setting_columns(self.table)]
        varying = [name for name in self.columns if self.table[name].nunique(dropna=False) > 1]
        self.compared = (varying or self.columns)[0]
        super().__init__(
            compared=menu("compare", varying or [self.compared], 200),
            setting=menu("setting", self._options(), 560, value=self._fullest()),
            metric=tables.metric_menu(self.table),
        )

    def _others(self) -> list[str]:
        return [name for name in self.columns if name != self.compared]

    def _settings(self) -> pd.Series:
        return tables.setting_names(self.table, self._others())

    def _options(self) -> list[tuple[str, str]]:
        return tables.setting_options(self.table, self._others())

    def _fullest(self) -> str:
        """The first setting with the most bars: a lone bar compares nothing."""
        return self.table.groupby(self._settings(), sort=False)[self.compared].nunique().idxmax()

    def draw(self) -> None:
        if self.compared != self["compared"]:
            self.compared = self["compared"]
            self.controls["setting"].options = self._options()
            self["setting"] = self._fullest()
            self.box.children = [*self.toolbars(), *self.box.children[1:]]
        rows = self.table[self._settings() == self["setting"]].dropna(subset=self["metric"])
        self.title = f"{textwrap.fill(str(self['setting']), 90)}\n{tables.measured_on(rows)}"
        means = tables.over_seeds(rows, list({"detector", self.compared}), self["metric"])
        self.means = means.sort_values("mean", ascending=self["metric"] in tables.LOWER_IS_BETTER)
        super().draw()

    def backdrop(self) -> Figure:
        means = self.means.head(MOST_BARS)
        figure, (axes,) = panels(1, 1, (10.8, 1.7 + 0.3 * max(len(means), 3)))
        places, spread = range(len(means)), means["sd"].fillna(0)
        colours = [tables.colour(name) for name in means["detector"]]
        axes.barh(places, means["mean"], 0.65, color=colours)
        axes.errorbar(means["mean"], places, xerr=means["sd"], ls="", color="#555555", capsize=3)
        for place, mean, sd in zip(places, means["mean"], spread, strict=True):
            axes.text(mean + sd, place, f"  {mean:.3f}", va="center")
        axes.set_yticks(places, means[self.compared].fillna("none").astype(str))
        axes.set(xlabel=tables.axis_label(self["metric"]), ylabel=self.compared, xmargin=0.1)
        axes.set_ylim(max(len(means), 3) - 0.4, -0.6)
        figure.suptitle(self.title.strip(), size=12)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        if self.means.empty:
            return "This metric was not measured in this setting."
        seeds = " to ".join(map(str, self.means["seeds"].agg(["min", "max"]).unique()))
        cut = f" The best {MOST_BARS} of {len(self.means)}." * (len(self.means) > MOST_BARS)
        return f"Seeds behind each mean: {seeds}. {tables.BARS}{cut}"
