"""Progress bars, on standard error."""

from __future__ import annotations

import os
import sys
from typing import Any

import tqdm
import tqdm.auto


def progress_bar(description: str, total: int, unit: str) -> Any:
    """Shown once the work has lasted a second. OOD_LIB_PROGRESS=0 turns it off.

    With OOD_LIB_PROGRESS=terminal, a notebook's bars go to the terminal that started its kernel.
    """
    mode = os.environ.get("OOD_LIB_PROGRESS")
    bar, file = (tqdm.tqdm, sys.__stderr__) if mode == "terminal" else (tqdm.auto.tqdm, None)
    return bar(
        desc=description,
        total=total,
        unit=unit,
        file=file,
        leave=False,
        delay=1,
        mininterval=1,
        disable=mode == "0",
    )
