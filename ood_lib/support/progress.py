"""Progress bars: on standard error, or in a notebook as a line of text."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import tqdm

Item = TypeVar("Item")


class _NotebookBar(tqdm.tqdm):
    """tqdm's own is a widget, which leaves an error line in a saved notebook once it is closed."""

    output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        line = {"text/plain": str(self) if msg is None else msg}
        if self.output is None:
            self.output = display(line, raw=True, display_id=True)
        else:
            self.output.update(line, raw=True)


def _in_a_kernel() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def say(text: str) -> None:
    """Tell how the input was understood. The command line shows it; a program can ask to."""
    logging.getLogger("ood_lib").info(text)


def progress_bar(description: str, total: int, unit: str) -> Any:
    """Shown once the work has lasted a second. OOD_LIB_PROGRESS=0 turns it off.

    With OOD_LIB_PROGRESS=terminal, a notebook's bars go to the terminal that started its kernel.
    """
    mode = os.environ.get("OOD_LIB_PROGRESS")
    bar = _NotebookBar if mode != "terminal" and _in_a_kernel() else tqdm.tqdm
    return bar(
        desc=description,
        total=total,
        unit=unit,
        file=sys.__stderr__ if mode == "terminal" else None,
        leave=False,
        delay=1,
        mininterval=1,
        disable=mode == "0",
    )


def with_progress(items: Sequence[Item], description: str, unit: str) -> Iterator[Item]:
    with progress_bar(description, len(items), unit) as bar:
        for item in items:
            yield item
            bar.update()
