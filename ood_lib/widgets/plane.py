"""The playground: train RETO on points in the plane, and scrub through its epochs."""

from __future__ import annotations

from typing import Any

import ipywidgets
import numpy as np
from matplotlib.figure import Figure

from ood_lib.study import toy
from ood_lib.support.errors import check_choice
from ood_lib.viz import planes
from ood_lib.viz.style import COLOURS, KNOWN, UNKNOWN, panels
from ood_lib.widgets.base import Explorer, heading, menu, row, slider, steps

REACH = toy.EDGE - 1.1  # keeps the unknown cluster, to three deviations, in the picture
TOO_EARLY = "they have not learned the known classes yet, so this says little"


class Playground(Explorer):
    """Train RETO on points in the plane, and move through its epochs.

    The first row of controls needs a new training. Epoch and members read the stored one.

    Parameters
    ----------
    data : {"two blobs", "three blobs", "moons", "ring of five"}
        How the known points lie.
    model : {"network", "linear"}
        What each member is.
    seed : int
        Draws the points and the first weights.

    Examples
    --------
    >>> from ood_lib import widgets
    >>> widgets.playground("two blobs", "linear")["members"]
    2
    """

    def __init__(self, data: str = "three blobs", model: str = "network", seed: int = 0) -> None:
        check_choice("data", data, toy.ARRANGEMENTS)
        check_choice("model", model, toy.MODELS)
        self.seed, self.epochs = seed, toy.film_epochs(toy.EPOCHS)
        self.film: toy.Film | None = None
        self.filmed: tuple[Any, ...] = ()
        self.shown_data = ""
        self.button = ipywidgets.Button(description="Train", button_style="primary")
        self.button.on_click(self.guarded(self.train))
        place = {"step": 0.1, "readout_format": ".1f"}
        super().__init__(
            data=menu("data", toy.ARRANGEMENTS, 160, value=data),
            model=menu("model", toy.MODELS, 140, value=model),
            x=slider("unknown at x", -REACH, REACH, 270, **place),
            y=slider("y", -REACH, REACH, 200, **place),
            epoch=steps("epoch", self.epochs, 420),
            members=slider("members", 2, 2, 220),
        )

    def toolbars(self) -> list[Any]:
        *setup, epoch, members = self.controls.values()
        return [row(setup), row([epoch, members, self.button])]

    def _setup(self) -> tuple[Any, ...]:
        # The browser sends 2.8 back as 2.8000000000000003, which is not a move.
        return self["data"], self["model"], (round(self["x"], 1), round(self["y"], 1))

    def _scene(self) -> toy.Scene:
        return toy.make_scene(self["data"], self._setup()[2], self.seed)

    def start(self) -> None:
        self.train()

    def train(self) -> None:
        if self.filmed == self._setup():  # as for the second half of a double click
            return
        self.button.disabled, setup = True, self._setup()
        try:
            self.update(self.repaint)
            self.film = toy.film(self._scene(), self["model"], toy.EPOCHS, self.seed)
        finally:
            self.button.disabled = False
        self.filmed, self["epoch"] = setup, self.film.stopping_epoch(self["members"])
        self.update(self.repaint)

    def backdrop(self) -> Figure:
        arranged = toy.ARRANGEMENTS[self["data"]]
        if self.shown_data != self["data"]:
            self.shown_data, (self["x"], self["y"]) = self["data"], arranged.unknown_at
            self.controls["members"].max = self["members"] = arranged.classes
        self.controls["members"].disabled = arranged.classes == 2
        figure, (vanilla, reto, curves) = panels(3, 3, (3.6, 4.6))
        for axes in (vanilla, reto):
            planes.frame(axes)
            axes.set_title(" \n ")
        curves.set(xscale="log", xlim=(1, toy.EPOCHS), ylim=(-0.03, 1.03), box_aspect=1)
        curves.set_xticks([1, 10, 100], ["1", "10", "100"])
        curves.set(xlabel="epoch", ylabel="share of the points that RETO disputes")
        for name, colour in COLOURS.items():
            curves.plot([], [], color=colour, label=name)
        curves.plot([], [], color="black", ls="--", lw=1, label="stop")
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "columnspacing": 1}
        curves.legend(frameon=False, ncols=3, handlelength=1.4, **above)
        planes.legend(figure)
        return figure

    def paint(self, all_axes: list[Any]) -> str:
        vanilla, reto, curves = all_axes
        if self.film is None or self.filmed != self._setup():
            for axes, name in ((vanilla, "vanilla ensemble"), (reto, "RETO")):
                planes.points(axes, self._scene())
                heading(axes, f"{name}\nnot trained on these points yet")
            state = "Training the members..." if self.button.disabled else "Press Train."
            return f"{state} It takes a few seconds."
        members, epoch = self["members"], self["epoch"]
        frames = {number: frame.of_first(members) for number, frame in self.film.frames.items()}
        for axes, name, opinions in (
            (vanilla, "vanilla ensemble", self.film.vanilla.of_first(members)),
            (reto, f"RETO at epoch {epoch}", frames[epoch]),
        ):
            planes.ensemble(axes, opinions)
            heading(axes, f"{name}\n{planes.tally(opinions)}")
        disputed = np.stack([frame.disputed for frame in frames.values()])
        is_ood, stop = frames[epoch].scene.is_ood, self.film.stopping_epoch(members)
        for rows, colour in ((is_ood, UNKNOWN), (~is_ood, KNOWN)):
            curves.plot(self.epochs, disputed[:, rows].mean(axis=1), color=colour, lw=2)
        curves.axvline(stop, color="black", ls="--", lw=1)
        curves.axvline(epoch, color="black", lw=5, alpha=0.2)
        when = "before" if epoch < stop else "past" if epoch > stop else "at"
        loss = self.film.validation_loss[:members].mean(axis=0)
        is_early = epoch < stop and loss[epoch - 1] > 2 * loss[stop - 1]
        return (
            "Each RETO member is told that the whole batch has one class, and each a different "
            f"one. At epoch {epoch}, {TOO_EARLY if is_early else _verdict(frames[epoch])}. This is "
            f"{when} the stop, epoch {stop}, where the members' mean validation loss is lowest."
        )


def _verdict(opinions: toy.Opinions) -> str:
    measures = opinions.measures()
    unknown, known = measures["unknown_disputed"], measures["known_disputed"]
    if unknown < 0.5:
        return f"{'most of the' if unknown else 'the whole'} unknown cluster escapes them"
    if known > 0.25:
        return "they find the unknown cluster, but flag many known points with it"
    return "their disagreement marks the unknown cluster"
