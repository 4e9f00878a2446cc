"""A real RETO run, epoch by epoch."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ood_lib.detectors.reto import RETO, disagreement
from ood_lib.metrics import auroc
from ood_lib.support.errors import InputError
from ood_lib.viz.score_plots import ACCURACY_LINES
from ood_lib.viz.style import COLOURS, colour_of, legend_below, panels
from ood_lib.widgets.base import Explorer, heading, slider

BINS = np.linspace(0, 1, 26)


class EpochSlider(Explorer):
    """Move through the epochs of a RETO training: its accuracies, its scores and its AUROC.

    Parameters
    ----------
    reto : RETO
        Fitted with ``track=True``, which keeps the members' outputs after each epoch.
    is_ood : array of bool
        Which images of its batch are unknown.

    Examples
    --------
    >>> from ood_lib import RETO, load_setting, widgets
    >>> data = load_setting("digits:0-4", "digits:5-9")
    >>> reto = RETO(members=2, epochs=3, track=True)
    >>> reto = reto.fit(data.train_images, data.train_labels, unlabeled=data.test_images)
    >>> slider = widgets.epoch_slider(reto, data.is_ood)
    >>> slider["epoch"] = 2
    >>> "At epoch 2" in slider.caption.value
    True
    """

    def __init__(self, reto: RETO, is_ood: np.ndarray) -> None:
        if (outputs := getattr(reto, "trajectory_", None)) is None:
            raise InputError("This RETO has kept no epochs. Fit one with track=True.")
        self.seed, history = reto.seed, reto.history_
        self.scores = np.stack([disagreement(epoch) for epoch in outputs])
        took_label = reto.classes_[outputs.argmax(axis=3)] == reto.artificial_labels_[:, None]
        self.means = history.groupby("epoch").mean()
        self.means["test_id"] = took_label[..., ~is_ood].mean(axis=(1, 2))
        self.means["test_ood"] = took_label[..., is_ood].mean(axis=(1, 2))
        self.means["auroc"] = [auroc(is_ood, epoch) for epoch in self.scores]
        self.stops = history.loc[history["chosen"], "epoch"]
        self.shares = {}
        for name, rows in zip(COLOURS, (~is_ood, is_ood), strict=True):
            counts = [np.histogram(epoch[rows], BINS)[0] for epoch in self.scores]
            self.shares[name] = np.stack(counts) / rows.sum()
        start = int(self.stops.median())
        super().__init__(epoch=slider("epoch", 1, len(self.scores), 600, value=start))

    def backdrop(self) -> Figure:
        figure, (accuracy, scores, detection) = panels(3, 3, (3.6, 3.9))
        for column, (label, colour) in ACCURACY_LINES.items():
            accuracy.plot(self.means[column], color=colour, label=label)
        detection.plot(self.means["auroc"], color=colour_of("reto"))
        span = self.stops.min() - 0.3, self.stops.max() + 0.3
        for axes, name in ((accuracy, "accuracy"), (detection, "AUROC")):
            axes.axvspan(*span, color="black", alpha=0.08, lw=0, label="where the members stop")
            axes.set(xlabel="epoch", ylabel=name, title=" ")
        highest = max(shares.max() for shares in self.shares.values())
        scores.set(xlim=(0, 1), ylim=(0, 1.05 * highest), title=" ")
        scores.set(xlabel="OOD score (disagreement)", ylabel="share of the images")
        for name, colour in COLOURS.items():
            scores.fill([], [], color=colour, alpha=0.6, label=name)
        scores.legend(frameon=False, loc="upper center", ncols=2)
        legend_below(figure, accuracy, columns=3)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        accuracy, scores, detection = all_axes
        epoch = self["epoch"]
        now = self.means.loc[epoch]
        for axes in (accuracy, detection):
            axes.axvline(epoch, color="black", lw=1)
        for name, colour in COLOURS.items():
            scores.stairs(self.shares[name][epoch - 1], BINS, fill=True, color=colour, alpha=0.6)
        first, last = self.stops.min(), self.stops.max()
        when = "before" if epoch < first else "past" if epoch > last else "around"
        heading(accuracy, f"epoch {epoch}", size=12)
        heading(scores, f"{when} the stopping point", size=12)
        heading(detection, f"AUROC {now['auroc']:.3f}", size=12)
        return (
            f"At epoch {epoch}, a member gives its made-up label to {now['test_ood']:.0%} of the "
            f"unknown images and {now['test_id']:.0%} of the known ones. Validation accuracy is "
            f"{now['validation_accuracy']:.1%}. Seed {self.seed}; means over the members."
        )
