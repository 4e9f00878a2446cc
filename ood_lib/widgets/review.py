"""Look through the flagged images, and say what they are."""

from __future__ import annotations

import html
import math
from typing import Any

import ipywidgets
import numpy as np

from ood_lib.images.review import JUNK, label_of, read_review, write_review
from ood_lib.images.table import ImageTable, same_place
from ood_lib.screening.result import Detection
from ood_lib.screening.thumbnails import data_uri, thumbnail, with_heat
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path
from ood_lib.widgets.base import Widget, paragraph, row

ON_A_PAGE, NEAREST, MOST_UNFLAGGED = 12, 3, 120
SMALL, LARGE = 128, 448
NEW_CLASS, NO_MARK = 0, ""  # menu values beside the labels
STYLE = """<style>
.ood-review { max-width: 1000px; overflow-wrap: anywhere }
.ood-review .widget-html-content { line-height: 1.3; min-width: 0 }
.ood-review img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #8882 }
.ood-card { position: relative; border: 3px solid transparent; font-size: 12px; overflow: hidden }
.ood-card.ood-chosen, .ood-card:focus-within { border-color: #d55e00 }
.ood-card button { position: absolute; inset: 0; opacity: 0 !important; margin: 0 }
.ood-detail { display: flex; flex-wrap: wrap; gap: 6px; align-items: start }
.ood-detail figure { margin: 0; flex: 1 1 80px; max-width: 150px; font-size: 12px }
.ood-detail figure.ood-large { flex: 3 1 220px; max-width: 380px }
</style>"""


def _control(kind: Any, width: str = "auto", **settings: Any) -> Any:
    return kind(layout={"width": width, "max_width": "96%"}, **settings)


def _figure(source: str | None, caption: str, large: bool = False) -> str:
    image = f'<img src="{source}" alt="">' if source else ""
    kind = ' class="ood-large"' if large else ""
    return f"<figure{kind}>{image}<figcaption>{html.escape(caption)}</figcaption></figure>"


class Review(Widget):
    """Page through the flagged images, and say what they are. Every mark is saved at once.

    Parameters
    ----------
    result : Detection
        Of images that are files.
    path : path, default "review.csv"
        Give this file to the next ``detect`` as ``confirmed``.

    Examples
    --------
    >>> from ood_lib import detect, load_setting
    >>> from ood_lib.study.demo import write_demo_folders
    >>> folders = write_demo_folders(load_setting("digits:0-4", "digits:5-9", test_size=100))
    >>> Review(detect(*folders, model="pixels")).path.name
    'review.csv'
    """

    def __init__(self, result: Detection, path: PathLike = "review.csv") -> None:
        super().__init__()
        self.result, self.path = result, user_path(path).absolute()
        self.images: ImageTable = result.images
        self.known = result.known_images
        if self.images.address(0) is None:
            raise InputError("A review lists files. Give detect a folder or paths, and not arrays.")
        self.marks = self._on_disk()
        self.groups, self.page, self.chosen = self._groups(), 0, -1

        self.group = _control(ipywidgets.Dropdown, "260px", options=list(self.groups))
        self.label = _control(ipywidgets.Dropdown, "200px")
        self.name = _control(ipywidgets.Text, "200px", placeholder="the new class's name")
        self.place, self.detail, self.status = (ipywidgets.HTML() for _ in range(3))
        self.cards = [self._card(slot) for slot in range(ON_A_PAGE)]
        self.previous = self._button("Previous", lambda: self._turn_to(self.page - 1))
        self.next = self._button("Next", lambda: self._turn_to(self.page + 1))
        self.mark_one = self._button("Mark this image", self._mark_one)
        self.mark_all = self._button("Mark the whole group", self._mark_all)
        columns = {"grid_template_columns": "repeat(auto-fill, minmax(76px, 1fr))"}
        self.box.children = [
            ipywidgets.HTML(STYLE, layout={"display": "none"}),
            row([self.group, self.previous, self.next, self.place]),
            ipywidgets.GridBox(self.cards, layout=columns),
            row([self.label, self.name, self.mark_one, self.mark_all]),
            self.problem,
            self.status,
            self.detail,
        ]
        self.box.add_class("ood-review")
        self.group.observe(self.guarded(lambda: self._turn_to(0)), "value")
        self.label.observe(self.guarded(self._show_name), "value")
        self._offer_labels(NEW_CLASS)
        self._turn_to(0)

    def _on_disk(self) -> dict[str, str]:
        marks = read_review(self.path, [self.images]) if self.path.exists() else {}
        return {same_place(at): mark.label for at, mark in marks.items() if not mark.is_stale}

    def _groups(self) -> dict[str, np.ndarray]:
        result = self.result
        ranked = np.argsort(-result.scores, kind="stable")[: np.isfinite(result.scores).sum()]
        kinds, apart = result.kinds[ranked], result.set_apart[ranked]
        groups = {}
        for number in range(kinds.max() + 1):
            rows = ranked[kinds == number]
            groups[f"{result.causes[rows[0]].capitalize()} {number}"] = rows
        groups["Set apart"] = ranked[apart]
        groups["No flag, most suspicious"] = ranked[(kinds < 0) & ~apart][:MOST_UNFLAGGED]
        return {f"{name} ({len(rows):,})": rows for name, rows in groups.items() if len(rows)}

    def _button(self, text: str, action: Any) -> Any:
        button = _control(ipywidgets.Button, description=text)
        button.on_click(self.guarded(action))
        return button

    def _card(self, slot: int) -> Any:
        """An unseen button lies over the picture."""
        button = self._button(f"Image {slot + 1}", lambda: self._choose(self._on_page()[slot]))
        button.layout = {"width": "100%", "height": "100%"}
        return ipywidgets.VBox([ipywidgets.HTML(), button]).add_class("ood-card")

    def _on_page(self) -> np.ndarray:
        return self.groups[self.group.value][self.page * ON_A_PAGE :][:ON_A_PAGE]

    def _mark_of(self, at: int) -> str:
        return self.marks.get(same_place(str(self.images.address(at))), NO_MARK)

    def _turn_to(self, page: int) -> None:
        pages = math.ceil(len(self.groups[self.group.value]) / ON_A_PAGE)
        self.page = min(max(page, 0), pages - 1)
        self.previous.disabled, self.next.disabled = self.page == 0, self.page == pages - 1
        self.place.value = paragraph(f"Page {self.page + 1:,} of {pages:,}")
        self.small = [data_uri(thumbnail(self.images, at, SMALL)) for at in self._on_page()]
        self._choose(self._on_page()[0])

    def _choose(self, at: int) -> None:
        self.chosen, known, line = at, self.known, self.result.table.iloc[at]
        image = thumbnail(self.images, at, LARGE)
        caption = f"{line.path}: score {line.score:.1f}, p = {line.p_value:.2g}"
        figures = [_figure(data_uri(image), caption, large=True)]
        if heatmap := data_uri(with_heat(image, self.result.heatmap(at))):
            figures.append(_figure(heatmap, "Red: patches that no known image has", large=True))
        for twin in self.result.nearest_known(at, NEAREST):
            label, name = label_of(known.labels[twin]), known.names[twin]
            source = data_uri(thumbnail(known, twin, 2 * SMALL))
            figures.append(_figure(source, f"Nearest known: {label} ({name})"))
        self.detail.value = f'<div class="ood-detail">{"".join(figures)}</div>'
        self._show_marks()

    def _show_marks(self) -> None:
        shown = self._on_page()
        for slot, card in enumerate(self.cards):
            card.layout.display = None if slot < len(shown) else "none"
            if slot < len(shown):
                mark = html.escape(self._mark_of(shown[slot]) or "\N{EN DASH}")
                card.children[0].value = f'<img src="{self.small[slot]}" alt=""><b>{mark}</b>'
                (card.add_class if shown[slot] == self.chosen else card.remove_class)("ood-chosen")
        self.status.value = paragraph(
            f"Click an image to enlarge it. {len(self.marks):,} marked, saved in {self.path}. "
            "Marking a group spares the images that you marked one by one."
        )

    def _offer_labels(self, chosen: Any) -> None:
        known = [label_of(name) for name in np.unique(self.known.labels)]
        added = sorted(set(self.marks.values()) - {*known, JUNK})
        self.label.options = [
            ("as a new class:", NEW_CLASS),
            *((f"as {name}", name) for name in (*added, *known, JUNK)),
            ("as not marked", NO_MARK),
        ]
        self.label.value = chosen

    def _show_name(self) -> None:
        self.name.layout.display = None if self.label.value == NEW_CLASS else "none"

    def _mark_one(self) -> None:
        self._mark([self.chosen])

    def _mark_all(self) -> None:
        self._mark(list(self.groups[self.group.value]), as_group=True)

    def _mark(self, rows: list[int], as_group: bool = False) -> None:
        label = self.label.value
        if label == NEW_CLASS and not (label := self.name.value.strip()):
            raise InputError("The new class has no name. Type one.")
        labels = {str(self.images.address(at)): label for at in rows}
        write_review(self.path, labels, [self.images], as_group)
        self.marks = marks = self._on_disk()
        self._offer_labels(label if label in marks.values() else self.label.value)
        self._show_marks()

    def words(self) -> str:
        style = "height: 76px; margin: 2px"
        images = "".join(f'<img src="{source}" alt="" style="{style}">' for source in self.small)
        note = f"{self.group.value}. Run this cell in JupyterLab to mark images in {self.path}."
        return images + paragraph(note)
