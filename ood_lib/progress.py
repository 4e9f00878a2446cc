"""Progress bars, on standard error."""

from __future__ import annotations

import os
from typing import Any

from tqdm.auto import tqdm


def progress_bar(description: str, total: int, unit: str) -> Any:
    """Shown once the work has lasted a second; OOD_LIB_PROGRESS=0 turns it off."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        leave=False,
        delay=1,
        mininterval=1,
        disable=os.environ.get("OOD_LIB_PROGRESS") == "0",
    )
