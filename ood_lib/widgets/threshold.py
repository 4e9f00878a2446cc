"""What a threshold costs: the counts, the point on the ROC curve, and the images."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from ood_lib.metrics import auroc, roc
from ood_lib.support.errors import InputError
from ood_lib.viz import score_plots
from ood_lib.viz.style import KNOWN, NEUTRAL, UNKNOWN, colour_of
from ood_lib.viz.table_plots import strip
from ood_lib.widgets.base import Explorer, as_pictures, heading, menu, slider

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
        self.scores = {name: np.asarray(values, float) for name, values in named.items()}
        self.is_ood, self.images = np.asarray(is_ood, bool), as_pictures(images)
        if len(self.images) != len(self.is_ood):
            raise InputError(f"Give the {len(self.is_ood):,} scored images, not {len(images):,}.")
        if not named or not np.isfinite(list(self.scores.values())).all():
            raise InputError("Give at least one detector's scores, and clip any infinite ones.")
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

    def _is_crowded(self) -> bool:
        """A softmax is nearly 1 for most images, whose scores would all fall into one bar."""
        lowest, lower, high = np.quantile(self.scores[self["detector"]], [0, 0.4, 0.99])
        return bool(lower - lowest < (high - lowest) / 30)

    def _on_axis(self, values: Any) -> Any:
        scores = self.scores[self["detector"]]
        return np.searchsorted(np.sort(scores), values) if self._is_crowded() else values

    def backdrop(self) -> Figure:
        figure = Figure((10.8, 5.9), layout="constrained")
        mosaic: Any = {"height_ratios": (4.2, 1, 1, 1), "width_ratios": (1.5, 1, 1.1)}
        histogram, curve, counts, *rows = figure.subplot_mosaic(
            "abc;ddd;eee;fff", **mosaic
        ).values()
        name, scores = self["detector"], self.scores[self["detector"]]
        score_plots.histogram(histogram, self._on_axis(scores), self.is_ood)
        if self._is_crowded():
            marks = np.quantile(scores, [0.1, 0.5, 0.9], method="nearest")
            histogram.set_xticks(self._on_axis(marks), [f"{mark:.4g}" for mark in marks])
            histogram.set_xlabel("OOD score, spaced by rank")
        histogram.set(title=" ", ymargin=0.25)
        histogram.legend(frameon=False, loc="upper center", ncols=2)
        curve.plot(*roc(self.is_ood, scores), color=colour_of(name))
        curve.plot([0, 1], [0, 1], ":", color=NEUTRAL)
        curve.set(xlabel="share of known flagged", ylabel="share of unknown flagged")
        curve.set_title(f"AUROC {auroc(self.is_ood, scores):.3f}", size=11)
        counts.set(xlim=(0, 2), ylim=(2, 0), frame_on=False)
        counts.set_xticks([0.5, 1.5], ["flagged", "not flagged"])
        counts.set_yticks([0.5, 1.5], ["unknown", "known"], rotation=90, va="center")
        counts.tick_params(length=0, labeltop=True, labelbottom=False)
        for axes, outcome in zip(rows, self.outcomes(), strict=False):
            strip(axes, [], PLACES)
            title = f"{outcome.capitalize()}, nearest to the threshold first"
            axes.set_title(title, loc="left", size=10, pad=2)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        histogram, curve, counts, *rows = all_axes
        outcomes, threshold = self.outcomes(), self.threshold()
        right = histogram.get_xlim()[1]
        line_at = min(self._on_axis(threshold), right)
        below_legend = {"ymax": 0.82, "color": "black"}
        histogram.axvspan(line_at, right, alpha=0.07, lw=0, **below_legend)
        histogram.axvline(line_at, **below_legend)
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
        for axes, images in zip(rows, outcomes.values(), strict=False):
            strip(axes, self.images[images[:PLACES]], PLACES)
        return (
            f"Of {found + false:,} flags, {false:,} are false, and {missed:,} of "
            f"{found + missed:,} unknown images are missed. These counts use the truth, which a "
            "real batch does not come with."
        )
