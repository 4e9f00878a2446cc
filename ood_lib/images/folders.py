"""List the files of an image folder."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from ood_lib.errors import InputError
from ood_lib.storage import PathLike

SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
SYSTEM_NAMES |= {".ds_store", ".directory", ".gitkeep", ".gitignore", ".localized"}


@dataclass(frozen=True)
class Listing:
    root: Path
    names: list[str]  # relative to the root, with forward slashes
    problems: dict[str, str]  # subfolders that cannot be listed

    @property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.names]


def _is_clutter(entry: Path) -> bool:
    """What systems and tools leave behind. Any other file is the user's, and is accounted for."""
    name = entry.name
    hidden_folder = name.startswith(".") and entry.is_dir()
    return hidden_folder or name.startswith("._") or name.lower() in SYSTEM_NAMES


def list_files(path: PathLike, skip: Sequence[Path] = ()) -> Listing:
    """Every file below a folder, sorted, following links; or the one file that ``path`` names."""
    root = Path(path).expanduser()
    if root.is_file():
        return Listing(root.parent, [root.name], {})
    if not os.fspath(path) or not root.is_dir():
        raise InputError(f"There is no folder or file {os.fspath(path)!r}. Check the path.")
    names: list[str] = []
    problems: dict[str, str] = {}

    def visit(folder: Path, ancestors: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in ancestors:  # a link that leads back up, or a folder to skip
            return
        try:
            entries = [entry for entry in folder.iterdir() if not _is_clutter(entry)]
        except OSError as error:
            problems[folder.relative_to(root).as_posix()] = f"cannot be listed ({error.strerror})"
            return
        for entry in entries:
            if os.path.isdir(entry):
                visit(entry, ancestors | {real})
            else:
                names.append(entry.relative_to(root).as_posix())

    visit(root, frozenset(folder.resolve() for folder in skip) - {root.resolve()})
    if not names:
        raise InputError(f"The folder {root} holds no files that can be read. Add images to it.")
    return Listing(root, sorted(names), problems)


def class_labels(names: list[str]) -> list[str]:
    """Each file's top subfolder, below any folder that wraps them all; '' for a loose file."""
    folders = [name.split("/")[:-1] for name in names]
    levels = zip(*folders, strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    if any(len(parts) == depth for parts in folders):  # a folder with images is no mere wrapper
        depth = max(depth - 1, 0)
    # macOS spells accents as two code points.
    return [unicodedata.normalize("NFC", "".join(parts[depth : depth + 1])) for parts in folders]
