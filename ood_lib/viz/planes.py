"""Points in the plane, the members' decision boundaries, and the region where they disagree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle

from ood_lib.detectors.reto import disagreement
from ood_lib.study.toy import AXIS, EDGE, Opinions, Scene
from ood_lib.viz.style import NEUTRAL, PALETTE, UNKNOWN, panels

CLASS_COLOURS = [PALETTE[index] for index in (0, 2, 4, 9, 7)]
_SHADES = LinearSegmentedColormap.from_list("disagreement", ["white", "#f8b878"])
_KNOWN_MARK: dict[str, Any] = {"marker": "o", "ms": 5, "mfc": "white", "mec": "black", "ls": ""}
_UNKNOWN_MARK: dict[str, Any] = {"marker": "x", "ms": 5, "mew": 1.3, "color": "black", "ls": ""}
_RING: dict[str, Any] = {"marker": "o", "ms": 10, "mfc": "none", "mec": UNKNOWN, "ls": ""}


def frame(axes: Any) -> None:
    axes.set(xlim=(-EDGE, EDGE), ylim=(-EDGE, EDGE), aspect="equal", xlabel="x", ylabel="y")
    axes.set(xticks=[-3, 0, 3], yticks=[-3, 0, 3])
    axes.spines[:].set_visible(True)


def legend(figure: Figure) -> None:
    entries = {
        "training point (colour: class)": Line2D([], [], marker=".", color=PALETTE[0], ls=""),
        "a member's boundary": Line2D([], [], color=NEUTRAL),
        "batch: known": Line2D([], [], **_KNOWN_MARK),
        "batch: unknown": Line2D([], [], **_UNKNOWN_MARK),
        "members disagree": Patch(color=_SHADES(1.0)),
        "disputed batch point": Line2D([], [], **_RING),
    }
    figure.legend(entries.values(), entries, frameon=False, loc="outside lower center", ncols=3)


def points(axes: Any, scene: Scene) -> None:
    for label, colour in enumerate(CLASS_COLOURS[: scene.classes]):
        axes.plot(*scene.train[scene.labels == label].T, ".", color=colour, ms=7, mew=0, zorder=3)
    axes.plot(*scene.batch[~scene.is_ood].T, **_KNOWN_MARK, zorder=4)
    axes.plot(*scene.batch[scene.is_ood].T, **_UNKNOWN_MARK, zorder=4)


def _boundaries(axes: Any, members: np.ndarray) -> None:
    """Where a class starts to lead. All go in one call, as sheets parted by a row of NaN."""
    by_class = np.ascontiguousarray(np.moveaxis(members, 3, 0))
    leads = [
        by_class[label] - np.delete(by_class, label, axis=0).max(axis=0)
        for label in range(len(by_class) - 1)  # the last class has no border of its own
    ]
    sheets = np.pad(np.concatenate(leads), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    if np.nanmin(sheets) < 0 < np.nanmax(sheets):
        heights = np.tile([*AXIS, EDGE], len(sheets))
        axes.contour(
            AXIS, heights, sheets.reshape(len(heights), -1), [0], colors=NEUTRAL, linewidths=0.9
        )


def ensemble(axes: Any, opinions: Opinions) -> None:
    where: dict[str, Any] = {"extent": (-EDGE, EDGE, -EDGE, EDGE), "origin": "lower", "vmin": 0}
    if len(members := opinions.on_grid) > 1:
        axes.imshow(disagreement(members), _SHADES, vmax=1, interpolation="bilinear", **where)
    else:
        tints = ListedColormap(CLASS_COLOURS)
        axes.imshow(members[0].argmax(axis=2), tints, vmax=tints.N - 1, alpha=0.2, **where)
    # In a widget, the image is painted over the axes' own frame.
    axes.add_patch(Rectangle((-EDGE, -EDGE), 2 * EDGE, 2 * EDGE, fill=False, lw=0.8, clip_on=False))
    _boundaries(axes, members)
    points(axes, opinions.scene)
    axes.plot(*opinions.scene.batch[opinions.disputed].T, **_RING, zorder=5)


def tally(opinions: Opinions) -> str:
    is_ood, disputed = opinions.scene.is_ood, opinions.disputed
    unknown, known = (f"{disputed[rows].sum()}/{rows.sum()}" for rows in (is_ood, ~is_ood))
    return f"disputed: {unknown} unknown, {known} known"


def side_by_side(ensembles: Mapping[str, Opinions]) -> Figure:
    """A lone member cannot disagree, so it is drawn with the class that it predicts."""
    figure, all_axes = panels(len(ensembles), len(ensembles), (3.8, 4.7))
    for axes, (name, opinions) in zip(all_axes, ensembles.items(), strict=True):
        frame(axes)
        ensemble(axes, opinions)
        about = tally(opinions) if len(opinions.outputs) > 1 else "the class that it predicts"
        axes.set_title(f"{name}\n{about}", fontsize=11)
    legend(figure)
    return figure
