"""One image: what each member takes it for, and the training images most like it."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ood_lib.data.settings import Setting
from ood_lib.errors import InputError
from ood_lib.geometry import nearest
from ood_lib.viz.style import KNOWN, UNKNOWN, panels
from ood_lib.widgets.base import Explorer, menu, slider
from ood_lib.widgets.canvas import fill_strip, heading, reserve_strip

MOST_IMAGES = 1000  # of a larger batch, evenly spaced from the highest score to the lowest
MOST_CLASSES = 10
NEIGHBOURS = 12


class ImageInspector(Explorer):
    """Look at one image of a batch: each member's prediction, and the nearest training images.

    Parameters
    ----------
    detector : Detector
        Fitted on ``setting``.
    setting : Setting
        The training images and the batch, from ``load_setting``.
    scores : array, optional
        The detector's scores of the batch, if you have them. Otherwise they are computed.

    Examples
    --------
    >>> from ood_lib import KNN, load_setting, widgets
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> inspector = widgets.image_inspector(KNN().fit(data.train_images), data)
    >>> "rank 1 of" in inspector.caption.value
    True
    """

    def __init__(self, detector: Any, setting: Setting, scores: np.ndarray | None = None) -> None:
        batch = setting.test_images
        self.scores = np.asarray(detector.ood_score(batch) if scores is None else scores)
        if self.scores.shape != (len(batch),):
            raise InputError(
                f"scores has shape {self.scores.shape}, and the batch {len(batch):,} images. "
                "Give one score for each, or leave them out."
            )
        self.setting, self.classes = setting, getattr(detector, "classes_", ())
        self.made_up = getattr(detector, "artificial_labels_", None)
        self.ranks = np.linspace(0, len(batch) - 1, min(len(batch), MOST_IMAGES)).astype(int)
        self.offered = np.argsort(-self.scores, kind="stable")[self.ranks]
        self.outputs = None
        if getattr(detector, "networks_", None) and hasattr(detector, "member_probabilities"):
            self.outputs = detector.member_probabilities(batch[self.offered])
        queries, references = (
            images.reshape(len(images), -1).astype(np.float32)
            for images in (batch[self.offered], setting.train_images)
        )
        self.neighbours = nearest(queries, references, NEIGHBOURS)[1]
        is_ood = setting.is_ood[self.offered]
        kinds = {
            "all images": np.ones_like(is_ood),
            "unknown images": is_ood,
            "known images": ~is_ood,
        }
        self.kinds = {kind: np.flatnonzero(rows) for kind, rows in kinds.items() if rows.any()}
        super().__init__(
            kind=menu("among", self.kinds, 220),
            place=slider("from most to least suspicious", 1, len(self.offered), 620),
        )

    def position(self) -> int:
        """Of the shown image, among those offered."""
        return int(self.kinds[self["kind"]][self["place"] - 1])

    def draw(self) -> None:
        self.controls["place"].max = len(self.kinds[self["kind"]])
        super().draw()

    def _member_names(self, members: int) -> list[str]:
        if self.made_up is None:
            return [f"member {k + 1}" for k in range(members)]
        return [f"member {k + 1}, told “{label}”" for k, label in enumerate(self.made_up)]

    def backdrop(self) -> Figure:
        figure, (unused,) = panels(1, 1, (10.8, 4.6))
        unused.remove()
        grid = figure.add_gridspec(2, 2, height_ratios=(2.6, 1), width_ratios=(1, 2.2))
        image, votes, similar = map(figure.add_subplot, (grid[0, 0], grid[0, 1], grid[1, :]))
        reserve_strip(image, 1)
        image.set_title(" ")
        reserve_strip(similar, NEIGHBOURS)
        similar.set_ylim(-0.25, 1)
        similar.set_title("Nearest training images in pixels, and their classes", size=11)
        if self.outputs is None:
            votes.set_axis_off()
            votes.text(0.5, 0.5, "This detector has no members to ask.", ha="center")
            return figure
        members, columns = len(self.outputs), min(len(self.classes), MOST_CLASSES)
        votes.set(xlim=(-0.5, columns - 0.5), ylim=(members - 0.5, -0.5), frame_on=False)
        votes.set_yticks(range(members), self._member_names(members))
        votes.set_xticks(range(columns), [" "] * columns)
        votes.tick_params(length=0)
        votes.set_title("Each member's probability for each class", size=11)
        return figure

    def _paint_votes(self, axes: Any, outputs: np.ndarray) -> None:
        columns = np.sort(np.argsort(-outputs.max(axis=0), kind="stable")[:MOST_CLASSES])
        axes.pcolormesh(
            np.arange(len(columns) + 1) - 0.5,
            np.arange(len(outputs) + 1) - 0.5,
            outputs[:, columns],
            **{"cmap": "Greys", "vmin": -0.12, "vmax": 1.25, "edgecolors": "white"},
        )
        for (member, column), share in np.ndenumerate(outputs[:, columns]):
            if share >= 0.05:
                colour = "white" if share > 0.6 else "black"
                axes.text(column, member, f"{share:.0%}", ha="center", va="center", color=colour)
        for column, label in enumerate(self.classes[columns]):
            axes.text(column, len(outputs) - 0.45, f"class {label}"[:16], ha="center", va="top")

    def paint(self, all_axes: list[Any]) -> str:
        image, votes, similar = all_axes
        position, setting = self.position(), self.setting
        index, neighbours = self.offered[position], self.neighbours[position]
        kind, colour = ("unknown", UNKNOWN) if setting.is_ood[index] else ("known", KNOWN)
        fill_strip(image, [setting.test_images[index]])
        heading(image, f"{kind}: class {setting.test_labels[index]}", color=colour, size=12)
        fill_strip(similar, setting.train_images[neighbours])
        for place, label in enumerate(setting.train_labels[neighbours]):
            similar.text(place, -0.02, str(label)[:10], ha="center", va="top")
        caption = (
            f"Image {index} scores {self.scores[index]:.3g}, which is rank "
            f"{self.ranks[position] + 1:,} of {len(self.scores):,}."
        )
        if len(self.offered) < len(self.scores):
            caption += f" The slider offers {len(self.offered):,} of them, evenly spread by rank."
        if self.outputs is None:
            return caption
        self._paint_votes(votes, self.outputs[:, position])
        predicted = self.classes[self.outputs[:, position].argmax(axis=1)]
        return f"{caption} The members predict {', '.join(map(str, predicted))}."
