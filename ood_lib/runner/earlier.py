"""A finished result makes room for a new one by moving to earlier/, whole."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

EARLIER = "earlier"


def copy_aside(folder: Path, names: Iterable[str]) -> Path:
    """Copy those of the files that exist into a new subfolder, which is named by the time."""
    (folder / EARLIER).mkdir(exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=".", dir=folder / EARLIER))
    shutil.copymode(folder, partial)
    for name in names:
        if (folder / name).is_file():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, partial / name)
    return partial.rename(partial.with_name(time.strftime("%Y-%m-%d-%H%M%S") + partial.name))


def discard(copy: Path) -> None:
    shutil.rmtree(copy)
    if not any(copy.parent.iterdir()):
        copy.parent.rmdir()


def bring_back(copy: Path, last: str) -> None:
    """``last`` names the record by which a reader knows a whole result."""
    folder = copy.parents[1]
    shutil.copytree(copy, folder, ignore=lambda *_: [last], dirs_exist_ok=True)
    if (copy / last).is_file():
        shutil.copy2(copy / last, folder / last)
    discard(copy)
