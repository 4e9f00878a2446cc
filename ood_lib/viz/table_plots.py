"""Figures over tidy result tables. Error bars are one standard deviation over the seeds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import HTML
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from pandas.api.types import is_numeric_dtype
from PIL import Image, ImageOps
from scipy.spatial.distance import cdist

from ood_lib.viz.style import COLOURS, MARKERS, NAMES, NEUTRAL, colour_of, legend_below, panels

PICTURES_IN_A_ROW = 12
SIDE = 104  # of a place in a row of images, in pixels


def _title(axes: Any, text: object) -> None:
    axes.set_title(str(text).replace(" against ", "\nagainst "), fontsize=10, parse_math=False)


def _within_0_and_1(axes: Any, which: str) -> None:
    """An error bar may reach past what a share can be. Its axis should not."""
    for name in which:
        low, high = getattr(axes, f"get_{name}lim")()
        margin = 0.02 * (high - low)
        axes.set(**{f"{name}lim": (max(low, -margin), min(high, 1 + margin))})


def _panels_by(table: pd.DataFrame, by: str, apart: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Rows by their panel's title. Those that differ in a column of ``apart`` share no mean."""
    several = [name for name in table.filter(apart) if table.groupby(by)[name].nunique().max() > 1]
    prefix = f"{by} " if is_numeric_dtype(table[by]) else ""
    groups = table.groupby([by, *several], sort=False)
    return {prefix + "\n".join(map(str, names)): rows for names, rows in groups}


def ranking(summary: pd.DataFrame) -> Figure:
    """From a table of means, with ``auroc``, ``auroc_sd`` and perhaps ``published_auroc``."""
    groups = summary.reset_index().groupby("setting", sort=False)
    columns = 2 if groups.ngroups == 4 else 3
    figure, all_axes = panels(groups.ngroups, columns, (5.2, 1.4 + 0.23 * groups.size().max()))
    for axes, (name, table) in zip(all_axes, groups, strict=True):
        positions, errors = np.arange(len(table)), table["auroc_sd"].fillna(0)
        colours = [colour_of(detector) for detector in table["detector"]]
        axes.barh(positions, table["auroc"] - 0.5, left=0.5, color=colours, xerr=errors)
        if "published_auroc" in table:
            marks = axes.plot(table["published_auroc"], positions, "k|", ms=13, mew=2.5)
        axes.axvline(0.5, color=NEUTRAL, linewidth=0.8)
        axes.set_yticks(positions, table["detector"])
        axes.set_ylabel("detector")
        lowest = min(0.45, (table["auroc"] - errors).min() - 0.02)
        axes.set(xlabel="AUROC (0.5 is guessing)", xlim=(lowest, 1.01), ylim=(len(table), -1))
        _title(axes, name)
    if "published_auroc" in summary and summary["published_auroc"].notna().any():
        label = "published, for the paper's network and data"
        figure.legend(marks, [label], frameon=False, loc="outside lower center")
    return figure


def means_and_spreads(
    axes: Any, rows: pd.DataFrame, column: str, metric: str, order: Sequence[Any], label: str
) -> None:
    """Each detector at each value of a column: a curve over numbers, or else rows of dots."""
    detectors = rows.groupby("detector", sort=False)
    is_curve = is_numeric_dtype(rows[column])
    for number, ((detector, own), marker) in enumerate(zip(detectors, cycle(MARKERS))):
        found = own.groupby(column)[metric].agg(["mean", "std"])
        style = {"color": colour_of(detector), "marker": marker, "ms": 5, "label": detector}
        if is_curve:
            axes.errorbar(found.index, found["mean"], found["std"], capsize=2, **style)
        else:
            aside = 0 if column == "detector" else 0.6 * (number + 0.5) / len(detectors) - 0.3
            heights = [order.index(value) + aside for value in found.index]
            axes.errorbar(found["mean"], heights, xerr=found["std"], ls="", **style)
    if is_curve:
        axes.set(xlabel=NAMES.get(column, column), ylabel=label)
        axes.locator_params("x", integer=rows[column].dtype.kind == "i")
    else:
        axes.set(xlabel=label, ylabel=NAMES.get(column, column), ylim=(len(order) - 0.5, -0.5))
        axes.set_yticks(range(len(order)), map(str, order))
        axes.locator_params("x", nbins=6)
    axes.grid(color="#eeeeee")


def dots(results: pd.DataFrame, rows: str, by: str | None = None) -> Figure:
    """Each detector's AUROC at each value of ``rows``, in a panel for each value of ``by``."""
    groups = _panels_by(results, by, ["id_data"]) if by else {"": results}
    order, is_curve = list(results[rows].unique()), is_numeric_dtype(results[rows])
    figure, all_axes = panels(len(groups), 3, (7, 4) if is_curve else (5.6, 1.8 + len(order) / 3))
    for axes, (name, table) in zip(all_axes, groups.items(), strict=True):
        means_and_spreads(axes, table, rows, "auroc", order, "AUROC (0.5 is guessing)")
        _within_0_and_1(axes, "y" if is_curve else "x")
        if table["auroc"].min() < 0.5:
            (axes.axhline if is_curve else axes.axvline)(0.5, color=NEUTRAL, linewidth=0.8)
        _title(axes, name)
    legend_below(figure, all_axes[0])
    return figure


def heat_maps(results: pd.DataFrame, rows: str, columns: str, less: str | None = None) -> Figure:
    """Each detector's AUROC on a grid, or its lead over the detector ``less``."""
    table = results.pivot_table("auroc", [rows, columns, "seed"], "detector", sort=False)
    # A narrower scale would paint a thousandth as a large difference.
    scale: dict[str, Any] = {"cmap": "viridis", "vmin": min(0.9, table.min().min()), "vmax": 1}
    if less in table and len(table.columns) > 1:
        table = table.sub(table[less], axis=0).drop(columns=less)
        reach = max(table.abs().max().max(), 0.01)
        scale = {"cmap": "RdBu", "vmin": -reach, "vmax": reach}
    figure, all_axes = panels(len(table.columns), 2 if len(table.columns) == 4 else 3, (4.4, 3.4))
    for axes, detector in zip(all_axes, table, strict=True):
        cells = table[detector].groupby([rows, columns])
        means, deviations = cells.mean().unstack(), cells.std().unstack()
        errors = deviations.map(lambda value: "" if np.isnan(value) else f"\n±{value:.3f}")
        text = means.map("{:.3f}".format) + errors
        sns.heatmap(means, annot=text, fmt="", cbar=False, linewidths=1, ax=axes, **scale)
        axes.set(xlabel=NAMES.get(columns, columns), ylabel=NAMES.get(rows, rows))
        _title(axes, f"AUROC of {detector}" + (f", less {less}'s" if scale["vmin"] < 0 else ""))
    return figure


def _label_apart(axes: Any, labels: list[str], points: np.ndarray) -> None:
    """Each label takes the nearest free place around its point, and is tied to it by a line."""
    taken = list(places := (points - points.min(axis=0)) / np.ptp(points, axis=0).clip(1e-9) * 180)
    angles = np.pi / 4 + np.arange(12) * np.pi / 6
    offsets = np.concatenate([r * np.c_[np.cos(angles), np.sin(angles)] for r in (14, 24, 36)])
    for label, point, place in zip(labels, points, places, strict=True):
        room = cdist(place + offsets, taken).min(axis=1)
        offset = offsets[room.clip(max=13).argmax()]
        taken.append(place + offset)
        line = {"arrowstyle": "-", "lw": 0.5, "color": NEUTRAL, "shrinkA": 0}
        style = {"textcoords": "offset points", "ha": "center", "va": "center", "size": 9}
        axes.annotate(label, tuple(point), tuple(offset), arrowprops=line, **style)
    axes.margins(0.15)


def scatter(table: pd.DataFrame, x: str, y: str, diagonal: bool = False) -> Figure:
    """One panel for each detector and data set, and one numbered point for each variation."""
    groups = _panels_by(table, "detector", ["id_data", "pair"])
    names = list(table["variation"].unique())
    figure, all_axes = panels(len(groups), 3, (4, 4.6))
    for axes, (title, runs) in zip(all_axes, groups.items(), strict=True):
        colour = colour_of(runs["detector"].iloc[0])
        for _, points in runs.groupby("variation", sort=False):
            centre, spread = points[[x, y]].mean(), points[[x, y]].std().fillna(0)
            axes.errorbar(*centre, spread[y], spread[x], "o", color=colour)
        centres = runs.groupby("variation", sort=False)[[x, y]].mean()
        _label_apart(axes, [str(names.index(name) + 1) for name in centres.index], centres.values)
        if diagonal:
            axes.axline((runs[x].mean(),) * 2, slope=1, color=NEUTRAL, ls=":")
        axes.set(xlabel=NAMES.get(x, x), ylabel=NAMES.get(y, y))
        _within_0_and_1(axes, "xy")
        _title(axes, title)
        axes.locator_params(nbins=4)
    keys = [Line2D([], [], ls="", label=f"{n} {name}") for n, name in enumerate(names, start=1)]
    figure.legend(handles=keys, frameon=False, loc="outside lower center", ncols=7, handlelength=0)
    return figure


def strip(axes: Any, images: Iterable[Any], places: int, labels: Iterable[Any] = ()) -> None:
    """A row of images as one picture, which is far quicker than one for each. None is a gap."""
    row = Image.new("RGB", (places * SIDE, SIDE), "white")
    for place, image in enumerate(islice(images, places)):
        if image is not None:
            tile = Image.fromarray(image[..., :3] if image.shape[2] > 2 else image[..., 0])
            how = Image.Resampling.NEAREST if max(tile.size) < SIDE else Image.Resampling.BOX
            row.paste(ImageOps.contain(tile, (SIDE - 8, SIDE - 8), how), (place * SIDE + 4, 4))
    axes.imshow(row, extent=(-0.5, places - 0.5, 0, 1), interpolation="nearest")
    for place, label in enumerate(islice(labels, places)):
        colour = COLOURS.get(label, "black")
        axes.text(place, -0.05, label, color=colour, ha="center", va="top", size=9)
    axes.set_axis_off()


def picture_rows(
    pictures: Mapping[str, np.ndarray], labels: Mapping[str, Iterable[str]] | None = None
) -> Figure:
    """The first few images of each kind, with any labels below them."""
    figure, all_axes = panels(len(pictures), 1, (10.8, 1.45 if labels else 1.25))
    for axes, (name, images) in zip(all_axes, pictures.items(), strict=True):
        strip(axes, images, PICTURES_IN_A_ROW, labels[name] if labels else ())
        axes.set_title(name, fontsize=11, loc="left", parse_math=False)
    return figure


def table(rows: pd.DataFrame, folded: bool = False) -> HTML:
    """All rows, where a notebook would cut a long table short."""
    page = rows.to_html(na_rep="", border=0)
    summary = f"<summary>Show the {len(rows):,} rows</summary>"
    return HTML(f"<details>{summary}{page}</details>" if folded else page)
