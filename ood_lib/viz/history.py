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
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ood_lib.screening.history import read_runs
from ood_lib.support.storage import PathLike
from ood_lib.viz.style import KNOWN, NEUTRAL, PALETTE, UNKNOWN, panels

SOFTWARE = "ood_lib history"  # by which the command knows its own figure
MOST_CLASSES, MOST_TICKS = 8, 20
CAUSES = {
    "kind": ("a new kind", UNKNOWN),
    "look": ("a new look", KNOWN),
    "unclear": ("unclear", NEUTRAL),
}
CLASS_COLOURS = [colour for colour in PALETTE if colour != UNKNOWN]


@dataclass(frozen=True, repr=False, eq=False)
class History:
    """The tables have a row for each run. A notebook shows the figure."""

    runs: pd.DataFrame
    classes: pd.DataFrame
    causes: pd.DataFrame
    figure: Figure

    def _repr_png_(self) -> bytes:
        self.figure.savefig(
            content := io.BytesIO(), format="png", dpi=110, metadata={"Software": SOFTWARE}
        )
        return content.getvalue()

    def __repr__(self) -> str:
        return self.runs.join(self.causes.astype(int)).round(3).to_string()


def history(folders: Iterable[PathLike]) -> History:
    """Draw several days' runs: the flagged share, the known classes' mix and the flags' causes.

    Parameters
    ----------
    folders : list of paths
        Output folders of ``detect``, in the order of their days.

    Returns
    -------
    History
        With the tables ``runs``, ``classes`` and ``causes``, and the ``figure``.

    Examples
    --------
    >>> from ood_lib import detect
    >>> known, new = np.random.default_rng(0).normal(size=(2, 200, 16))
    >>> result = detect(known, new, out="monday")
    >>> history(["monday"]).runs["scored"].tolist()
    [200]
    """
    runs, classes, causes = read_runs(folders)
    with matplotlib.rc_context({"text.parse_math": False}):  # a dollar sign in a name stays one
        figure, (shares, mix, by_cause) = panels(3, 1, (9, 2.6))
        _draw_shares(shares, runs)
        _draw_mix(mix, classes)
        _draw_causes(by_cause, causes)
        ticks = np.arange(0, len(runs), 1 + (len(runs) - 1) // MOST_TICKS)
        for axes in (shares, mix, by_cause):
            axes.set(xlim=(-0.6, len(runs) - 0.4), xticks=ticks, xticklabels=[])
        labels = [_short(runs.index[at]) for at in ticks]
        by_cause.set_xticklabels(labels, size=9, rotation=30, ha="right", rotation_mode="anchor")
        by_cause.set_xlabel("run")
    return History(runs, classes, causes, figure)


def _short(name: Any) -> str:
    return textwrap.fill(str(name), 30, max_lines=3, placeholder="\N{HORIZONTAL ELLIPSIS}")


def _draw_shares(axes: Any, runs: pd.DataFrame) -> None:
    shares = runs["flagged_share"].to_numpy()
    axes.plot(shares, "o-", color=UNKNOWN, clip_on=False, label="flagged")
    apart = (runs["set_apart"] / runs["scored"]).to_numpy()
    if apart.any():
        axes.plot(apart, "^:", color=NEUTRAL, clip_on=False, label="set apart")
    if len(doubts := np.flatnonzero(runs["outcome"] == "undecided")):
        style = {"color": NEUTRAL, "markerfacecolor": "white", "clip_on": False}
        axes.plot(doubts, shares[doubts], "s", label="undecided", **style)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(title="Share of the batch", ylim=(0, 1.15 * max(*shares, *apart, 0.04)))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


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


def _draw_causes(axes: Any, causes: pd.DataFrame) -> None:
    bottoms = causes.cumsum(axis=1) - causes
    for cause, (label, colour) in CAUSES.items():
        style = {"bottom": bottoms[cause], "color": colour, "label": label}
        axes.bar(range(len(causes)), causes[cause], 0.7, **style)
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    axes.set(title="Flagged images by cause", ylim=(0, 1.1 * max(causes.sum(axis=1).max(), 1)))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
