"""What all widgets share: controls above a figure, and a still for where widgets cannot run."""

from __future__ import annotations

import base64
import html
import io
import threading
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ipywidgets
import matplotlib
import numpy as np
from IPython.display import display
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ood_lib.images import arrays
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, write_atomically
from ood_lib.viz.style import as_pdf

_DRAWING = threading.RLock()  # JupyterLab may run a callback in another thread than the cells
_NO_FORMULAS: Any = {"text.parse_math": False}  # so that a dollar sign in a name stays one
# A readout of steps takes no typing, as it would go blank on a value that is no step.
LIVE_STYLE = """<style>.STILL, .jp-OutputArea-child:has(.STILL) {display: none}
.ood-steps .widget-readout {pointer-events: none; max-width: none}</style>"""
STILL = "A still picture. Its controls work where this cell runs in JupyterLab."


def _look(label: str, width: int | str) -> dict[str, Any]:
    css_width = f"{width}px" if isinstance(width, int) else width
    layout = {"width": css_width, "max_width": "100%", "margin": "2px 18px 2px 0"}
    return {"description": label, "style": {"description_width": "initial"}, "layout": layout}


def menu(label: str, options: Iterable[Any], width: int | str = 250, **settings: Any) -> Any:
    return ipywidgets.Dropdown(options=list(options), **_look(label, width), **settings)


def steps(label: str, options: Iterable[Any], width: int) -> Any:
    control = ipywidgets.SelectionSlider(options=list(options), **_look(label, width))
    return control.add_class("ood-steps")


def slider(label: str, low: float, high: float, width: int, **settings: Any) -> Any:
    kind = ipywidgets.IntSlider if isinstance(high, int) else ipywidgets.FloatSlider
    return kind(min=low, max=high, **_look(label, width), **settings)


def row(children: Iterable[Any]) -> Any:
    return ipywidgets.HBox(list(children), layout={"flex_flow": "row wrap"})


def paragraph(text: str) -> str:
    return f'<p style="line-height: 1.45; margin: 4px 0">{html.escape(text)}</p>'


def heading(axes: Any, text: str, **style: Any) -> None:
    """A title that a slider changes. The backdrop leaves room for it with a blank title."""
    axes.text(0.5, 1.02, text, transform=axes.transAxes, ha="center", va="bottom", **style)


def as_pictures(images: Any) -> np.ndarray:
    return arrays.as_pictures(arrays.as_array(images), "images")[0]


class Widget:
    """Shown as two outputs: the widget, and a still of it that the widget hides while it runs."""

    def __init__(self) -> None:
        self.problem = ipywidgets.HTML()
        self.box = ipywidgets.VBox()

    def png(self) -> bytes | None:
        """The still."""

    def words(self) -> str:
        """The HTML below the still."""
        return ""

    def start(self) -> None:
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
        style = ipywidgets.HTML(LIVE_STYLE.replace("STILL", name), layout={"display": "none"})
        display(ipywidgets.VBox([self.box, style]))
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
    """A menu draws a new ``backdrop``, and a slider only paints over it.

    That is quick, because layout, ticks and labels cost most of a figure.
    """

    def __init__(self, figure: Figure | None = None, text: str = "", /, **controls: Any) -> None:
        super().__init__()
        self.figure, self.text = figure, text  # for a figure with nothing to move
        self.controls, self.is_drawing = controls, False
        self.picture = ipywidgets.Image(format="png", layout={"width": "100%", "height": "auto"})
        self.picture.add_class("ood-figure")
        self.caption = ipywidgets.HTML()
        self.box.layout.max_width = "1150px"
        self.box.children = [*self.toolbars(), self.problem, self.picture, self.caption]
        self.update(self.draw)
        for control in controls.values():
            action = self.draw if isinstance(control, ipywidgets.Dropdown) else self.repaint
            control.observe(self.guarded(partial(self.update, action)), "value")

    def __getitem__(self, control: str) -> Any:
        return self.controls[control].value

    def __setitem__(self, control: str, value: Any) -> None:
        self.controls[control].value = value

    def toolbars(self) -> list[Any]:
        return [row(self.controls.values())]

    def backdrop(self) -> Figure:
        assert self.figure is not None
        return self.figure

    def paint(self, all_axes: list[Any]) -> str:
        """Add what the sliders move, and return the caption."""
        return self.text

    def update(self, action: Callable[[], None]) -> None:
        """Draw or repaint. The controls that this sets on its way start no drawing of their own."""
        with _DRAWING, matplotlib.rc_context(_NO_FORMULAS):
            if not self.is_drawing:
                self.is_drawing = True
                try:
                    action()
                finally:
                    self.is_drawing = False

    def draw(self) -> None:
        self.canvas = FigureCanvasAgg(self.backdrop())
        self.canvas.figure.set_dpi(110)
        self.canvas.draw()
        self.pixels = self.canvas.copy_from_bbox(self.canvas.figure.bbox)
        self.fixed = set(self._artists())
        for axes in self.canvas.figure.axes:
            axes.set_autoscale_on(False)
        self.repaint()

    def _artists(self) -> list[Any]:
        return [artist for axes in self.canvas.figure.axes for artist in axes.get_children()]

    def repaint(self) -> None:
        for artist in set(self._artists()) - self.fixed:
            artist.remove()
        self.caption.value = paragraph(self.paint(self.canvas.figure.axes))
        self.canvas.restore_region(self.pixels)
        for artist in sorted(self._artists(), key=lambda artist: artist.get_zorder()):
            if artist not in self.fixed:
                self.canvas.figure.draw_artist(artist)
        picture = Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")
        picture.save(content := io.BytesIO(), "png", compress_level=2)
        self.picture.value = content.getvalue()

    def save(self, path: PathLike) -> None:
        """The figure as it stands, as PDF."""
        self.update(lambda: write_atomically(path, as_pdf(self.canvas.figure)))
        self.update(self.draw)  # a PDF moves the layout

    def png(self) -> bytes:
        return bytes(self.picture.value)

    def words(self) -> str:
        return self.caption.value
