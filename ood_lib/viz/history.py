"""One figure of several days' runs."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ood_lib.screening.history import read_runs
from ood_lib.storage import PathLike
from ood_lib.viz.style import NEUTRAL, PALETTE, UNKNOWN, panels

MOST_CLASSES, MOST_KINDS, MOST_TICKS = 8, 12, 12
CLASS_COLOURS = [colour for colour in PALETTE if colour != UNKNOWN]


@dataclass(frozen=True, repr=False, eq=False)
class History:
    """The tables have a row for each run. A notebook shows the figure."""

    runs: pd.DataFrame
    classes: pd.DataFrame
    kinds: pd.DataFrame
    figure: Figure

    def _repr_png_(self) -> bytes:
        self.figure.savefig(content := io.BytesIO(), format="png", dpi=110)
        return content.getvalue()

    def __repr__(self) -> str:
        return self.runs.join(self.kinds.astype(int)).round(3).to_string()


def history(folders: Iterable[PathLike]) -> History:
    """The flagged share, the known classes' mix and the new kinds, over ``detect``'s output
    folders in the order given."""
    runs, classes, kinds = read_runs(folders)
    with matplotlib.rc_context({"text.parse_math": False}):  # a dollar sign in a name stays one
        figure, (shares, mix, comebacks) = panels(3, 1, (9, 2.6))
        _draw_shares(shares, runs)
        _draw_mix(mix, classes)
        _draw_kinds(comebacks, kinds)
        ticks = np.arange(0, len(runs), 1 + (len(runs) - 1) // MOST_TICKS)
        for axes in (shares, mix, comebacks):
            axes.set(xlim=(-0.6, len(runs) - 0.4), xticks=ticks, xticklabels=[])
        labels = [f"{_short(runs.index[at], 10)}\n{runs['time'].iloc[at][:10]}" for at in ticks]
        comebacks.set_xticklabels(labels, size=9 if len(ticks) < 8 else 7)
    return History(runs, classes, kinds, figure)


def _short(name: Any, width: int = 24) -> str:
    return textwrap.fill(str(name), width, max_lines=2, placeholder="\N{HORIZONTAL ELLIPSIS}")


def _draw_shares(axes: Any, runs: pd.DataFrame) -> None:
    shares = runs["flagged_share"].to_numpy()
    axes.plot(shares, "o-", color=UNKNOWN, clip_on=False)
    if len(doubts := np.flatnonzero(runs["outcome"] == "undecided")):
        style = {"color": NEUTRAL, "markerfacecolor": "white", "clip_on": False}
        axes.plot(doubts, shares[doubts], "s", label="undecided", **style)
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(title="Share of the batch that was flagged", ylim=(0, max(1.15 * shares.max(), 0.05)))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def _draw_mix(axes: Any, classes: pd.DataFrame) -> None:
    shown = classes[sorted(classes.sum().nlargest(MOST_CLASSES).index)]
    layers = [(name or "known", shown[name]) for name in shown]
    if len(layers) < classes.shape[1]:
        layers.append(("all others", classes.sum(axis=1) - shown.sum(axis=1)))
    bottom, bars = np.zeros(len(classes)), []
    for (_, shares), colour in zip(layers, CLASS_COLOURS, strict=False):
        bars.append(axes.bar(range(len(classes)), shares, 0.7, bottom=bottom, color=colour))
        bottom = bottom + shares.to_numpy()
    names = [_short(name) for name, _ in layers]
    axes.legend(
        bars[::-1],
        names[::-1],
        frameon=False,
        loc="upper left",
        bbox_to_anchor=(1, 1.1),
        fontsize=9,
    )
    axes.set(title="Known classes of the images without a flag", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_kinds(axes: Any, kinds: pd.DataFrame) -> None:
    commonest = kinds.sum().sort_values(ascending=False, kind="stable").index[:MOST_KINDS]
    shown = [name for name in kinds if name in commonest]
    for line, name in enumerate(shown):
        (days,) = np.nonzero(sizes := kinds[name].to_numpy())
        axes.plot(days, [line] * len(days), "o-", color=UNKNOWN)
        for day in days:
            axes.annotate(
                f"{sizes[day]:,.0f}",
                (day, line),
                (0, 5),
                textcoords="offset points",
                ha="center",
                size=8,
            )
    if not shown:
        axes.text(0.5, 0.5, "none", transform=axes.transAxes, ha="center", color=NEUTRAL)
    axes.set_yticks(range(len(shown)), [_short(name) for name in shown], size=9)
    cut = f" (the largest {len(shown)} of {kinds.shape[1]})" * (kinds.shape[1] > len(shown))
    axes.set(title=f"Flagged images of each new kind{cut}", ylim=(len(shown) - 0.5, -0.8))
