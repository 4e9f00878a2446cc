"""Fetch a data set through torchvision. It appears in the data folder only once it is whole."""

from __future__ import annotations

import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from filelock import FileLock

from ood_lib.data.catalogue import KnownSet
from ood_lib.support.errors import InputError
from ood_lib.support.storage import data_dir, download_error, make_folder

ARCHIVES = (".gz", ".zip", ".tar", ".mat")  # torchvision checks these, and keeps the whole ones


def how_to_get(known: KnownSet) -> str:
    if known.torchvision:
        return f"{known.name} is not in {data_dir()}, and is downloaded on first use."
    zipped = f"{known.name.partition('-')[0]}.zip"
    content = f"{known.name.replace('-', '/')}/CLASS/FILE, unpacked or in {zipped},"
    content = next((str(Path(*place)) for place in known.places.items()), content)
    return (
        f"{known.name} is not in {data_dir()}, and cannot be downloaded for you. Get it from "
        f"{known.origin}, so that {content} is there, or point OOD_LIB_DATA at its folder."
    )


def download(known: KnownSet, damaged: Path | None = None) -> Path:
    """Return its folder. Of the files that are there already, only ``damaged`` is replaced."""
    if not known.torchvision:
        raise InputError(how_to_get(known))
    import torchvision.datasets

    root = make_folder(data_dir())
    try:
        with FileLock(root / f".{known.name}.lock"), redirect_stdout(sys.stderr):
            if damaged or not known.locate():  # another process may have just fetched it
                staging = make_folder(root / f".{known.name}.download")
                _keep_archives(staging)
                for options in known.options:
                    fetch = getattr(torchvision.datasets, known.torchvision)
                    fetch(staging, download=True, **options)
                _move_into(staging, root, damaged)
                shutil.rmtree(staging)
    except Exception as error:  # those of HTTP and of each archive format
        raise download_error(
            error,
            f"{known.name} is {'damaged' if damaged else 'not'} in {root}, and the download failed."
            f" Run again to continue it, put {known.name}.npz or torchvision's files there, or "
            f"point OOD_LIB_DATA at their folder. ({' '.join(str(error).split())[:200]})",
        ) from error
    return known.locate() or root


def _keep_archives(staging: Path) -> None:
    """torchvision would take what an interrupted run has half unpacked for the whole."""
    for path in sorted(staging.rglob("*"), reverse=True):
        if path.is_file() and path.suffix not in ARCHIVES:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _move_into(source: Path, folder: Path, damaged: Path | None) -> None:
    for path in list(source.iterdir()):
        target = folder / path.name
        if target.is_dir():
            _move_into(path, target, damaged)
        elif target == damaged or not target.exists():
            shutil.move(path, target)
