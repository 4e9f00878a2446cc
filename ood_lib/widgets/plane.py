"""The playground: train RETO on points in the plane, and scrub through its epochs."""

from __future__ import annotations

from typing import Any

import ipywidgets
import numpy as np
from matplotlib.figure import Figure

from ood_lib.errors import check_choice
from ood_lib.study import toy
from ood_lib.viz import planes
from ood_lib.viz.style import KNOWN, UNKNOWN, panels
from ood_lib.widgets.base import Explorer, menu, row, slider, steps
from ood_lib.widgets.canvas import heading

REACH = toy.EDGE - 0.6  # keeps the unknown cluster in the picture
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
        self.shown_data = data
        self.button = ipywidgets.Button(description="Train", button_style="primary")
        self.button.layout.width = "90px"
        self.button.on_click(self.guarded(self.train))
        self.progress = ipywidgets.FloatProgress(max=1, layout={"width": "130px"})
        arranged, place = toy.ARRANGEMENTS[data], {"step": 0.1, "readout_format": ".1f"}
        super().__init__(
            data=menu("data", toy.ARRANGEMENTS, 160, value=data),
            model=menu("model", toy.MODELS, 140, value=model),
            x=slider("unknown at x", -REACH, REACH, 270, value=arranged.unknown_at[0], **place),
            y=slider("y", -REACH, REACH, 200, value=arranged.unknown_at[1], **place),
            epoch=steps("epoch", self.epochs, 420),
            members=slider("members", 2, arranged.classes, 220, value=arranged.classes),
        )

    def toolbars(self) -> list[Any]:
        *setup, epoch, members = self.controls.values()
        return [row(setup), row([epoch, members, self.button, self.progress])]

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
        self.button.disabled, self.progress.value = True, 0
        try:
            setup = self._setup()
            self.repaint()
            film = toy.film(self._scene(), self["model"], toy.EPOCHS, self.seed, self._advance)
        finally:
            self.button.disabled = False
        self.film, self.filmed = film, setup
        self["epoch"] = film.stopping_epoch(self["members"])
        self.repaint()

    def _advance(self, share: float) -> None:
        self.progress.value = round(share, 2)  # a message to the browser for each change

    def draw(self) -> None:
        if self.shown_data != self["data"]:
            self.shown_data, arranged = self["data"], toy.ARRANGEMENTS[self["data"]]
            self["x"], self["y"] = arranged.unknown_at
            self.controls["members"].max = arranged.classes
            self["members"] = arranged.classes
        self.controls["members"].disabled = self.controls["members"].max == 2
        super().draw()

    def backdrop(self) -> Figure:
        figure, (vanilla, reto, curves) = panels(3, 3, (3.6, 4.6))
        for axes in (vanilla, reto):
            planes.frame(axes)
            axes.set_title(" \n ")
        curves.set(xscale="log", xlim=(1, toy.EPOCHS), ylim=(-0.03, 1.03), box_aspect=1)
        curves.set_xticks([1, 10, 100], ["1", "10", "100"])
        curves.set(xlabel="epoch", ylabel="share of the points that RETO disputes")
        for name, colour in (("unknown", UNKNOWN), ("known", KNOWN)):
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
            if self.button.disabled:
                return "Training the members..."
            self.progress.value = 0
            return "Press Train. It takes a few seconds."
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
        verdict = TOO_EARLY if is_early else _verdict(frames[epoch])
        return (
            "Each RETO member is told that the whole batch has one class, and each a different "
            f"one. At epoch {epoch} they dispute {_counts(frames[epoch])}: "
            f"{verdict}. The vanilla ensemble disputes "
            f"{_counts(self.film.vanilla.of_first(members))}. This is {when} the stop, epoch "
            f"{stop}, where the members' mean validation loss is lowest."
        )


def _counts(opinions: toy.Opinions) -> str:
    is_ood = opinions.scene.is_ood
    unknown, known = (f"{opinions.disputed[r].sum()} of {r.sum()}" for r in (is_ood, ~is_ood))
    return f"{unknown} unknown and {known} known points"


def _verdict(opinions: toy.Opinions) -> str:
    is_ood = opinions.scene.is_ood
    unknown, known = opinions.disputed[is_ood].mean(), opinions.disputed[~is_ood].mean()
    if unknown < 0.5:
        return f"{'most of the' if unknown else 'the whole'} unknown cluster escapes them"
    if known > 0.25:
        return "they find the unknown cluster, but flag many known points with it"
    return "their disagreement marks the unknown cluster"
