"""What all widgets share: controls above a figure, and a still for where widgets cannot run."""

from __future__ import annotations

import base64
import html
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets
import matplotlib
from IPython.display import display
from matplotlib.figure import Figure

from ood_lib.errors import InputError
from ood_lib.storage import PathLike, write_atomically
from ood_lib.viz.style import as_pdf
from ood_lib.widgets.canvas import Canvas

_DRAWING = threading.RLock()
_STYLE = {"description_width": "initial"}
_SLIDERS = (ipywidgets.IntSlider, ipywidgets.FloatSlider, ipywidgets.SelectionSlider)
STILL = "A still picture. Its controls work where this cell runs in JupyterLab."


def _look(label: str, width: int | str) -> dict[str, Any]:
    css_width = f"{width}px" if isinstance(width, int) else width
    layout = {"width": css_width, "max_width": "100%", "margin": "2px 18px 2px 0"}
    return {"description": label, "style": _STYLE, "layout": layout}


def menu(label: str, options: Iterable[Any], width: int | str = 250, **settings: Any) -> Any:
    return ipywidgets.Dropdown(options=list(options), **_look(label, width), **settings)


def steps(label: str, options: Iterable[Any], width: int = 420, **settings: Any) -> Any:
    """Its own readout takes typing, and goes blank on a value that is no step. ``row`` adds one."""
    look = _look(label, width - 90)
    return ipywidgets.SelectionSlider(options=list(options), readout=False, **look, **settings)


def _as_shown(control: Any) -> Any:
    """With a readout if it needs one, and hidden while it has nothing to choose from."""
    shown = control
    if isinstance(control, ipywidgets.SelectionSlider):
        readout = ipywidgets.Label(layout={"min_width": "70px"}).add_class("ood-readout")
        ipywidgets.dlink((control, "label"), (readout, "value"))
        shown = ipywidgets.HBox([control, readout], layout={"max_width": "100%"})
    if isinstance(control, ipywidgets.SelectionSlider | ipywidgets.Dropdown):
        ipywidgets.dlink(
            (control, "options"),
            (shown.layout, "display"),
            lambda options: None if len(options) > 1 else "none",
        )
    return shown


def slider(label: str, low: float, high: float, width: int = 420, **settings: Any) -> Any:
    kind = ipywidgets.IntSlider if isinstance(high, int) else ipywidgets.FloatSlider
    return kind(min=low, max=high, **_look(label, width), **settings)


def row(children: Iterable[Any]) -> Any:
    return ipywidgets.HBox(list(map(_as_shown, children)), layout={"flex_flow": "row wrap"})


def paragraph(text: str) -> str:
    return f'<p style="line-height: 1.45; margin: 4px 0">{html.escape(text)}</p>'


class Widget(ABC):
    """Shown as two outputs: the widget, and a still of it that the widget hides while it runs."""

    def __init__(self) -> None:
        self.problem = ipywidgets.HTML()
        self.box = ipywidgets.VBox()

    @abstractmethod
    def png(self) -> bytes | None: ...

    @abstractmethod
    def words(self) -> str:
        """The HTML below the still."""

    def start(self) -> None:  # noqa: B027
        """Slow work, done once the widget is on the screen."""

    def guarded(self, action: Callable[[], None]) -> Callable[[Any], None]:
        """A callback whose error shows in the widget; Jupyter would send it to a hidden log."""

        def callback(_: Any) -> None:
            self.problem.value = ""
            try:
                action()
            except Exception as error:
                cause = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                text = paragraph(f"{cause}{error}")
                self.problem.value = f'<div role="alert" style="color: #d32f2f">{text}</div>'

        return callback

    def _ipython_display_(self) -> None:
        name = f"ood-still-{uuid.uuid4().hex}"
        hiding = f"<style>.{name}, .jp-OutputArea-child:has(.{name}) {{display: none}}</style>"
        display(ipywidgets.VBox([self.box, ipywidgets.HTML(hiding, layout={"display": "none"})]))
        self.start()
        still, image = {"text/plain": f"<{type(self).__name__}>"}, ""
        if png := self.png():
            still["image/png"] = base64.b64encode(png).decode()
            source = f"data:image/png;base64,{still['image/png']}"
            image = f'<img src="{source}" alt="A still of the widget" style="max-width: 100%">'
        # Without its kernel, the widget above is a line of error, for which the still stands in.
        dead = f".jp-OutputArea-child:has(~ * .{name}) > .lm-Panel:not(:has(*))"
        still["text/html"] = (
            f'<div class="{name}">{image}{self.words()}<small>{paragraph(STILL)}</small>'
            f"<style>{dead} {{display: none}}</style></div>"
        )
        display(still, raw=True)


class Explorer(Widget):
    """A menu draws a new ``backdrop``. A slider only paints over it, which is quick."""

    def __init__(self, **controls: Any) -> None:
        super().__init__()
        self.controls = controls
        self.picture = ipywidgets.Image(format="png", layout={"width": "100%", "height": "auto"})
        self.picture.add_class("ood-figure")
        self.caption = ipywidgets.HTML()
        self.box.layout.max_width = "1150px"
        self.box.children = [*self.toolbars(), self.problem, self.picture, self.caption]
        self.draw()
        for control in controls.values():
            action = self.repaint if isinstance(control, _SLIDERS) else self.draw
            control.observe(self.guarded(action), "value")

    def __getitem__(self, control: str) -> Any:
        return self.controls[control].value

    def __setitem__(self, control: str, value: Any) -> None:
        self.controls[control].value = value

    def toolbars(self) -> list[Any]:
        return [row(self.controls.values())]

    @abstractmethod
    def backdrop(self) -> Figure: ...

    @abstractmethod
    def paint(self, all_axes: list[Any]) -> str:
        """Add what the sliders move, and return the caption."""

    def draw(self) -> None:
        with _drawing():
            self.canvas = Canvas(self.backdrop())
            self.repaint()

    def repaint(self) -> None:
        with _drawing():
            with self.canvas.overlay() as all_axes:
                caption = self.paint(all_axes)
            self.picture.value, self.caption.value = self.canvas.png(), paragraph(caption)

    def save(self, path: PathLike) -> None:
        """The figure as it stands, as PDF."""
        with _drawing():
            figure = Canvas(self.backdrop()).figure  # a PDF would move the live canvas's layout
            self.paint(figure.axes)
            write_atomically(path, as_pdf(figure))

    def png(self) -> bytes:
        return bytes(self.picture.value)

    def words(self) -> str:
        return self.caption.value


@contextmanager
def _drawing() -> Iterator[None]:
    """One at a time: JupyterLab may run a callback in another thread while a cell is running."""
    # Without parse_math, a dollar sign in a name stays one.
    with _DRAWING, matplotlib.rc_context({"text.parse_math": False}):
        yield
