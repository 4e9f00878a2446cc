"""One image: what each member takes it for, and the training images most like it."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ood_lib.data.settings import Setting
from ood_lib.detectors.shared.geometry import nearest
from ood_lib.study.members import KeptMembers
from ood_lib.support.errors import InputError
from ood_lib.viz.style import COLOURS
from ood_lib.viz.table_plots import strip
from ood_lib.widgets.base import Explorer, heading, menu, slider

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
        batch, is_ood = setting.test_images, setting.is_ood
        self.detector, self.setting = detector, setting
        self.scores = np.asarray(detector.ood_score(batch) if scores is None else scores)
        if self.scores.shape != (len(batch),):
            raise InputError(f"Give one score for each of the {len(batch):,} images, or none.")
        has_outputs = isinstance(detector, KeptMembers) or getattr(detector, "networks_", None)
        self.has_members = bool(has_outputs) and hasattr(detector, "member_probabilities")
        self.pixels_of_train = _flat(setting.train_images)
        order = np.argsort(-self.scores, kind="stable")
        self.kinds = {"all": order, "unknown": order[is_ood[order]], "known": order[~is_ood[order]]}
        super().__init__(
            kind=menu("among", [(f"{k} images", k) for k in self.kinds if len(self.kinds[k])], 220),
            place=slider("from most to least suspicious", 1, len(batch), 620),
        )

    def index(self) -> int:
        """Of the shown image, in the batch."""
        return int(self.kinds[self["kind"]][self["place"] - 1])

    def outputs(self) -> np.ndarray:
        """(members, classes)."""
        return self.detector.member_probabilities(self.setting.test_images[[self.index()]])[:, 0]

    def neighbours(self) -> np.ndarray:
        image = _flat(self.setting.test_images[[self.index()]])
        return nearest(image, self.pixels_of_train, NEIGHBOURS)[1][0]

    def backdrop(self) -> Figure:
        self.controls["place"].max = len(self.kinds[self["kind"]])
        figure = Figure((10.8, 4.6), layout="constrained")
        mosaic: Any = {"height_ratios": (2.6, 1), "width_ratios": (1, 2.2)}
        image, votes, similar = figure.subplot_mosaic("ab;cc", **mosaic).values()
        strip(image, [], 1)
        image.set_title(" ")
        strip(similar, [], NEIGHBOURS, [" "])
        similar.set_title("Nearest training images in pixels, and their classes", size=11)
        if not self.has_members:
            votes.set_axis_off()
            votes.text(0.5, 0.5, "This detector has no members to ask.", ha="center")
            return figure
        members, classes = self.outputs().shape
        names = [f"member {number + 1}" for number in range(members)]
        for number, label in enumerate(getattr(self.detector, "artificial_labels_", ())):
            names[number] += f", told “{label}”"
        votes.set(xlim=(-0.5, min(classes, MOST_CLASSES) - 0.5), ylim=(members - 0.5, -0.5))
        votes.set_yticks(range(members), names)
        votes.set_xticks([0], [" "])
        votes.tick_params(length=0)
        votes.set_title("Each member's probability for each class", size=11)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        image, votes, similar = all_axes
        index, neighbours, setting = self.index(), self.neighbours(), self.setting
        kind = "unknown" if setting.is_ood[index] else "known"
        strip(image, setting.test_images[[index]], 1)
        heading(image, f"{kind}: class {setting.test_labels[index]}", color=COLOURS[kind], size=12)
        labels = [str(label)[:10] for label in setting.train_labels[neighbours]]
        strip(similar, setting.train_images[neighbours], NEIGHBOURS, labels)
        score = self.scores[index]
        rank = f"rank {np.sum(self.scores > score) + 1:,} of {len(self.scores):,}"
        caption = f"Image {index} scores {score:.3g}, which is {rank}."
        if not self.has_members:
            return caption
        outputs, classes = self.outputs(), self.detector.classes_
        columns = np.sort(np.argsort(-outputs.max(axis=0), kind="stable")[:MOST_CLASSES])
        votes.imshow(outputs[:, columns], "Blues", aspect="auto", vmin=0, vmax=2)
        for (member, column), share in np.ndenumerate(outputs[:, columns]):
            votes.text(column, member, f"{share:.0%}", ha="center", va="center")
        for column, label in enumerate(classes[columns]):
            votes.text(column, len(outputs) - 0.45, f"class {label}"[:16], ha="center", va="top")
        return f"{caption} The members predict {', '.join(map(str, classes[outputs.argmax(1)]))}."


def _flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1).astype(np.float32)
