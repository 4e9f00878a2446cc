"""Fetch a data set through torchvision. It appears in the data folder only once it is whole."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ood_lib.storage import data_dir, download_error, make_folder

ARCHIVES = (".gz", ".zip", ".tar", ".mat")  # torchvision checks these, and keeps the whole ones


def download(
    name: str,
    torchvision_class: str,
    options: list[dict[str, Any]],
    is_there: Callable[[], bool],
    damaged: Path | None = None,
) -> None:
    """Of the files that are there already, only ``damaged`` is replaced."""
    import torchvision.datasets

    root = make_folder(data_dir())
    staging, lock = root / f".{name}.download", root / f".{name}.lock"
    try:
        with FileLock(lock), redirect_stdout(sys.stderr):
            if is_there():  # another process has just fetched it
                return
            _keep_archives(make_folder(staging))
            for each in options:
                getattr(torchvision.datasets, torchvision_class)(staging, download=True, **each)
            _move_into(staging, root, damaged)
            shutil.rmtree(staging)
    except Exception as error:  # those of HTTP and of each archive format
        with suppress(OSError):
            staging.rmdir()
        raise download_error(
            error,
            f"{name} is not {'whole ' * bool(damaged)}in {root}, and the download failed. Run "
            f"again to continue it, put {name}.npz or torchvision's files there, or point "
            f"OOD_LIB_DATA at the folder that has them. ({' '.join(str(error).split())[:200]})",
        ) from error


def _keep_archives(staging: Path) -> None:
    """torchvision would take what an interrupted run has half unpacked for the whole."""
    for path in sorted(staging.rglob("*"), reverse=True):
        if path.is_dir():
            with suppress(OSError):
                path.rmdir()
        elif path.suffix not in ARCHIVES:
            path.unlink()


def _move_into(source: Path, folder: Path, damaged: Path | None) -> None:
    for path in list(source.iterdir()):
        target = folder / path.name
        if target.is_dir():
            _move_into(path, target, damaged)
        elif target == damaged or not target.exists():
            shutil.move(path, target)
