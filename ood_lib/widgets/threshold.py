"""What a threshold costs: the counts, the point on the ROC curve, and the images."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from ood_lib.errors import InputError
from ood_lib.metrics import auroc, roc
from ood_lib.viz.style import KNOWN, NEUTRAL, UNKNOWN, colour_of, panels
from ood_lib.widgets.base import Explorer, menu, slider
from ood_lib.widgets.canvas import as_pictures, fill_strip, heading, reserve_strip

PLACES = 18


class ThresholdExplorer(Explorer):
    """Move a threshold, and see the counts, the point on the ROC curve and the images near it.

    Parameters
    ----------
    scores : array, or dict of arrays
        One detector's OOD scores, or several detectors' by name.
    is_ood : array of bool
        Which images are unknown.
    images : array
        The images that were scored.

    Examples
    --------
    >>> import numpy as np
    >>> from ood_lib import widgets
    >>> images = np.zeros((4, 8, 8), np.uint8)
    >>> widgets.threshold_explorer([0.1, 0.2, 0.7, 0.9], [0, 0, 1, 1], images).threshold()
    0.7
    """

    def __init__(
        self, scores: Mapping[str, ArrayLike] | ArrayLike, is_ood: ArrayLike, images: Any
    ) -> None:
        named = scores if isinstance(scores, Mapping) else {"detector": scores}
        if not named:
            raise InputError("scores is empty. Give at least one detector's.")
        self.aurocs = {name: auroc(is_ood, values) for name, values in named.items()}
        self.scores = {name: np.asarray(values, float) for name, values in named.items()}
        self.is_ood, self.images = np.asarray(is_ood, bool), as_pictures(images, "images")
        if len(self.images) != len(self.is_ood):
            raise InputError(
                f"There are {len(self.images):,} images and {len(self.is_ood):,} scores. Give "
                "the images that were scored."
            )
        if not all(np.isfinite(values).all() for values in self.scores.values()):
            raise InputError("Some scores are infinite. Clip them, so that they fit on an axis.")
        start = round(100 * float(self.is_ood.mean()))
        super().__init__(
            detector=menu("detector", self.scores, 280),
            share=slider("flag the top % of the scores", 0, 100, 560, value=start),
        )

    def threshold(self) -> float:
        """The lowest score that is flagged. Ties with it are flagged too."""
        scores = self.scores[self["detector"]]
        count = math.ceil(len(scores) * self["share"] / 100)
        return float(np.sort(scores)[-count]) if count else math.inf

    def outcomes(self) -> dict[str, np.ndarray]:
        """The images of each outcome, nearest to the threshold first."""
        scores = self.scores[self["detector"]]
        order = np.argsort(scores, kind="stable")
        above = scores[order] >= self.threshold()
        flagged, passed = order[above], order[~above][::-1]
        return {
            "found": flagged[self.is_ood[flagged]],
            "missed": passed[self.is_ood[passed]],
            "falsely flagged": flagged[~self.is_ood[flagged]],
            "passed": passed[~self.is_ood[passed]],
        }

    def backdrop(self) -> Figure:
        figure, (unused,) = panels(1, 1, (10.8, 5.9))
        unused.remove()
        grid = figure.add_gridspec(4, 3, height_ratios=(4.2, 1, 1, 1), width_ratios=(1.5, 1, 1.1))
        histogram, curve, counts = (figure.add_subplot(grid[0, k]) for k in range(3))
        name, scores = self["detector"], self.scores[self["detector"]]
        # A few huge distances would squeeze all other images into one bar.
        shown = np.minimum(scores, np.quantile(scores, 0.99))
        bins = np.histogram_bin_edges(shown, 40).tolist()
        sides = (("known", ~self.is_ood, KNOWN), ("unknown", self.is_ood, UNKNOWN))
        for label, rows, colour in sides:
            histogram.hist(
                shown[rows], bins, histtype="stepfilled", color=colour, alpha=0.6, label=label
            )
        histogram.set(xlabel="OOD score", ylabel="images", title=" ", ymargin=0.25)
        histogram.legend(frameon=False, loc="upper center", ncols=2)
        curve.plot(*roc(self.is_ood, scores), color=colour_of(name))
        curve.plot([0, 1], [0, 1], ":", color=NEUTRAL)
        curve.set(xlabel="share of known flagged", ylabel="share of unknown flagged")
        curve.set_title(f"AUROC {self.aurocs[name]:.3f}", size=11)
        for axes in (histogram, curve):
            axes.spines[["top", "right"]].set_visible(False)
        counts.set(xlim=(0, 2), ylim=(2, 0), frame_on=False)
        counts.set_xticks([0.5, 1.5], ["flagged", "not flagged"])
        counts.set_yticks([0.5, 1.5], ["unknown", "known"], rotation=90, va="center")
        counts.tick_params(length=0, labeltop=True, labelbottom=False)
        for line, (title, colour) in enumerate(
            (("Found", UNKNOWN), ("Missed", UNKNOWN), ("Falsely flagged", KNOWN)), start=1
        ):
            reserve_strip(strip := figure.add_subplot(grid[line, :]), PLACES)
            kind = "unknown" if colour == UNKNOWN else "known"
            text = f"{title}: {kind} images, nearest to the threshold first"
            strip.set_title(text, loc="left", size=10, color=colour, pad=2)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        histogram, curve, counts, *rows = all_axes
        outcomes, threshold = self.outcomes(), self.threshold()
        right = histogram.get_xlim()[1]
        below_legend = {"ymax": 0.82, "color": "black"}
        histogram.axvspan(min(threshold, right), right, alpha=0.07, lw=0, **below_legend)
        histogram.axvline(min(threshold, right), **below_legend)
        title = f"flagged: a score of {threshold:.3g} or more" if self["share"] else "no flags"
        heading(histogram, title, size=11)
        found, missed, false, passed = map(len, outcomes.values())
        curve.plot(false / (false + passed), found / (found + missed), "o", color="black", ms=8)
        for place, (name, images) in enumerate(outcomes.items()):
            line, column = divmod(place, 2)
            share = len(images) / (false + passed if line else found + missed)
            colour, strength = KNOWN if line else UNKNOWN, 0.08 + 0.5 * share
            counts.add_patch(Rectangle((column, line), 0.97, 0.97, fc=colour, alpha=strength))
            text = f"{len(images):,}\n{name}"
            counts.text(column + 0.485, line + 0.485, text, ha="center", va="center", size=11)
        for strip, images in zip(rows, outcomes.values(), strict=False):
            fill_strip(strip, self.images[images[:PLACES]])
        return (
            f"Of {found + false:,} flags, {false:,} are false, and {missed:,} of "
            f"{found + missed:,} unknown images are missed. These counts use the truth, which a "
            "real batch does not come with."
        )
