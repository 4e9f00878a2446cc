"""Figures over tidy result tables. Error bars are one standard deviation over the seeds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from IPython.display import HTML
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ood_lib.viz.style import (
    KNOWN,
    MARKERS,
    NAMES,
    NEUTRAL,
    UNKNOWN,
    colour_of,
    legend_below,
    panels,
)

PICTURES_IN_A_ROW = 12
PUBLISHED: dict[str, Any] = {"marker": "|", "color": "black", "markersize": 13, "ls": ""}


def _title(axes: Any, text: object) -> None:
    axes.set_title(str(text).replace(" against ", "\nagainst "), fontsize=10, parse_math=False)


def _within_0_and_1(limits: tuple[float, float]) -> tuple[float, float]:
    """An error bar may reach past what a share can be. Its axis should not."""
    margin = 0.02 * (limits[1] - limits[0])
    return max(limits[0], -margin), min(limits[1], 1 + margin)


def _panels_by(table: pd.DataFrame, by: str, apart: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Rows by their panel's title. Those that differ in a column of ``apart`` share no mean."""
    several = [
        name for name in apart if name in table and table.groupby(by)[name].nunique().max() > 1
    ]
    groups = table.groupby([by, *several], sort=False)
    return {
        "\n".join(map(str, [f"{by} {name}" if isinstance(name, Integral) else name, *rest])): rows
        for (name, *rest), rows in groups
    }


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
            axes.plot(table["published_auroc"], positions, markeredgewidth=2.5, **PUBLISHED)
        axes.axvline(0.5, color=NEUTRAL, linewidth=0.8)
        axes.set_yticks(positions, table["detector"])
        lowest = min(0.45, (table["auroc"] - errors).min() - 0.02)
        axes.set(xlabel="AUROC (0.5 is guessing)", xlim=(lowest, 1.01), ylim=(len(table), -1))
        _title(axes, name)
    if "published_auroc" in summary and summary["published_auroc"].notna().any():
        mark = Line2D(
            [],
            [],
            markeredgewidth=2.5,
            label="published, for the paper's network and data",
            **PUBLISHED,
        )
        figure.legend(handles=[mark], frameon=False, loc="outside lower center")
    return figure


def dots(results: pd.DataFrame, rows: str, by: str, metric: str = "auroc") -> Figure:
    """One panel for each value of ``by``, one line for each of ``rows``, one dot a detector."""
    groups, order = _panels_by(results, by, ["id_data"]), list(results[rows].unique())
    detectors = list(results["detector"].unique())
    figure, all_axes = panels(len(groups), 3, (5.6, 1.8 + 0.32 * len(order)))
    for axes, (name, table) in zip(all_axes, groups.items(), strict=True):
        for position, detector in enumerate(detectors):
            values = table[table["detector"] == detector].groupby(rows)[metric]
            heights = np.arange(len(order)) + 0.6 * ((position + 0.5) / len(detectors) - 0.5)
            axes.errorbar(
                values.mean().reindex(order),
                heights,
                xerr=values.std().reindex(order).fillna(0),
                fmt=MARKERS[position % len(MARKERS)],
                markersize=5,
                color=colour_of(detector),
                label=detector,
            )
        for line in range(0, len(order), 2):
            axes.axhspan(line - 0.5, line + 0.5, color="black", alpha=0.04, linewidth=0)
        axes.set_yticks(range(len(order)), order)
        axes.set_xlim(_within_0_and_1(axes.get_xlim()))
        if metric == "auroc" and axes.get_xlim()[0] < 0.5 < axes.get_xlim()[1]:
            axes.axvline(0.5, color=NEUTRAL, linewidth=0.8)
        axes.set(xlabel=NAMES.get(metric, metric), ylim=(len(order) - 0.5, -0.5))
        _title(axes, name)
    legend_below(figure, all_axes[0])
    return figure


def lines(results: pd.DataFrame, x: str, by: str | None = None, log: bool = False) -> Figure:
    """Each detector's AUROC against a column."""
    groups = list(results.groupby(by, sort=False)) if by else [("", results)]
    figure, all_axes = panels(len(groups), 4, (4.2 if len(groups) > 1 else 7, 4))
    for axes, (name, table) in zip(all_axes, groups, strict=True):
        for position, (detector, runs) in enumerate(table.groupby("detector", sort=False)):
            values = runs.groupby(x)["auroc"]
            means, marker = values.mean(), MARKERS[position % len(MARKERS)]
            style = {"color": colour_of(detector), "marker": marker, "label": detector}
            axes.errorbar(means.index, means, values.std().fillna(0), capsize=2, **style)
        axes.set(xlabel=NAMES.get(x, x), ylabel="AUROC", xscale="log" if log else "linear")
        axes.set_ylim(_within_0_and_1(axes.get_ylim()))
        _title(axes, f"{name} {NAMES[by]}" if by in NAMES else name)
    legend_below(figure, all_axes[0])
    return figure


def heat_maps(results: pd.DataFrame, rows: str, columns: str, less: str | None = None) -> Figure:
    """Each detector's AUROC on a grid, or its lead over the detector ``less``."""
    table = results.pivot_table("auroc", [rows, columns, "seed"], "detector", sort=False)
    scale: dict[str, Any] = {"cmap": "viridis", "vmin": table.min().min(), "vmax": 1}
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


def scatter(table: pd.DataFrame, x: str, y: str, diagonal: bool = False) -> Figure:
    """One panel for each detector and data set, and one numbered point for each variation."""
    groups = _panels_by(table, "detector", ["id_data", "pair"])
    names = list(table["variation"].unique())
    figure, all_axes = panels(len(groups), 3, (4, 4.6))
    for axes, (title, runs) in zip(all_axes, groups.items(), strict=True):
        colour = colour_of(runs["detector"].iloc[0])
        for variation, points in runs.groupby("variation", sort=False):
            centre, spread = points[[x, y]].mean(), points[[x, y]].std().fillna(0)
            axes.errorbar(*centre, spread[y], spread[x], "o", color=colour)
            number = str(names.index(variation) + 1)
            axes.annotate(number, tuple(centre), (4, 4), textcoords="offset points", fontsize=9)
        if diagonal:
            axes.axline((runs[x].mean(),) * 2, slope=1, color=NEUTRAL, ls=":")
        axes.set(xlabel=NAMES.get(x, x), ylabel=NAMES.get(y, y))
        axes.set(xlim=_within_0_and_1(axes.get_xlim()), ylim=_within_0_and_1(axes.get_ylim()))
        _title(axes, title)
        axes.locator_params(nbins=4)
    keys = [Line2D([], [], ls="", label=f"{n} {name}") for n, name in enumerate(names, start=1)]
    figure.legend(handles=keys, frameon=False, loc="outside lower center", ncols=7, handlelength=0)
    return figure


def picture_rows(
    pictures: Mapping[str, np.ndarray], is_ood: Mapping[str, np.ndarray] | None = None
) -> Figure:
    """The first few images of each kind. With ``is_ood``, each is marked as known or unknown."""
    figure, all_axes = panels(len(pictures), 1, (10.8, 1.25 if is_ood is None else 1.45))
    for axes, (name, images) in zip(all_axes, pictures.items(), strict=True):
        height = 0.94 * images.shape[1] / images.shape[2]
        for place, image in enumerate(images[:PICTURES_IN_A_ROW]):
            shown = image if image.shape[2] > 2 else image[..., 0]
            box = {"extent": (place, place + 0.94, 0, height), "interpolation": "nearest"}
            axes.imshow(shown, "gray", vmin=0, vmax=255, **box)
            if is_ood is not None:
                kind, colour = ("unknown", UNKNOWN) if is_ood[name][place] else ("known", KNOWN)
                axes.text(place + 0.47, -0.05, kind, color=colour, ha="center", va="top", size=9)
        axes.set(xlim=(0, PICTURES_IN_A_ROW), ylim=(0, height), aspect="equal")
        axes.set_axis_off()
        axes.set_title(name, fontsize=11, loc="left", parse_math=False)
    return figure


def table(rows: pd.DataFrame, folded: bool = False) -> HTML:
    """All rows, where a notebook would cut a long table short."""
    page = rows.to_html(na_rep="", border=0)
    summary = f"<summary>Show the {len(rows):,} rows</summary>"
    return HTML(f"<details>{summary}{page}</details>" if folded else page)
