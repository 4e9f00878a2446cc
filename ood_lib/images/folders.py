"""The files of a folder or a zip archive, and what their subfolders mean."""

from __future__ import annotations

import os
import re
import unicodedata
import zipfile
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from ood_lib.errors import InputError
from ood_lib.images.files import members_of

SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
SYSTEM_NAMES |= {".ds_store", ".directory", ".gitkeep", ".gitignore", ".localized"}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val")
SPLITS |= {"groundtruth": "masks"}
# seg_train, Test Set and train2017 are splits; test_tube and bullet_train are classes.
SPLIT_NAME = rf"(?:seg|data|images?)?({'|'.join(SPLITS)})(?:data|set|split|images?|imgs?)*\d*"


def _is_clutter(name: str, is_folder: bool) -> bool:
    """What systems and tools leave behind. Any other file is the user's, and is accounted for."""
    return name.startswith("." if is_folder else "._") or name.lower() in SYSTEM_NAMES


def list_folder(root: Path, skip: Sequence[Path] = ()) -> tuple[list[str], dict[str, str]]:
    """The files below it, sorted, and the subfolders that cannot be listed.

    Links are followed last, so a folder that can be reached without one keeps its own name.
    """
    names: list[str] = []
    problems: dict[str, str] = {}
    seen = {os.path.realpath(folder) for folder in skip} - {os.path.realpath(root)}
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        if (real := os.path.realpath(root / prefix)) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(root / prefix), key=lambda entry: entry.name)
        except OSError as error:
            problems[prefix[:-1] or "."] = f"cannot be listed ({error.strerror})"
            continue
        for entry in entries:
            is_folder = os.path.isdir(entry)
            if _is_clutter(entry.name, is_folder):
                continue
            if is_folder:
                add = waiting.append if entry.is_symlink() else waiting.appendleft
                add(f"{prefix}{entry.name}/")
            else:
                names.append(prefix + entry.name)
    if not names:
        raise InputError(f"The folder {root} holds no files that can be read. Add images to it.")
    return sorted(names), problems


def list_archive(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [name.split("/") for name in members_of(archive)]
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"Cannot open the archive {path}: {error}. Copy it again.") from error
    names = [
        "/".join([*folders, name])
        for *folders, name in members
        if not _is_clutter(name, False) and not any(_is_clutter(each, True) for each in folders)
    ]
    if not names:
        raise InputError(f"The archive {path} holds no files. Add images to it.")
    return sorted(names)


def split_named(name: str) -> str | None:
    match = re.fullmatch(
        SPLIT_NAME, re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())
    )
    return SPLITS[match[1]] if match else None


def find_splits(names: list[str]) -> tuple[list[str], list[str]] | None:
    """Each file's split ('' for none), and its name without the split's folder.

    Folders are splits only where different ones stand side by side: a lone ``train`` is a class.
    """
    inside: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for folders in {tuple(name.split("/")[:-1]) for name in names}:
        for depth, folder in enumerate(folders):
            inside[folders[:depth]].add(folder)
    prefixes: dict[tuple[str, ...], str] = {}
    for parent, children in inside.items():
        splits = {child: split for child in children if (split := split_named(child))}
        hold_classes = all((*parent, child) in inside for child in splits)
        if len(set(splits.values())) > 1 and (hold_classes or 2 * len(splits) >= len(children)):
            prefixes |= {(*parent, child): split for child, split in splits.items()}
    if not prefixes:
        return None

    def locate(parts: tuple[str, ...]) -> tuple[str, str]:
        for depth in range(1, len(parts)):
            if parts[:depth] in prefixes:
                return prefixes[parts[:depth]], "/".join(parts[: depth - 1] + parts[depth:])
        return "", "/".join(parts)

    found = [locate(tuple(name.split("/"))) for name in names]
    return [split for split, _ in found], [name for _, name in found]


def class_labels(names: list[str]) -> list[str]:
    """Each file's top subfolder, below any folder that wraps them all; '' for a loose file."""
    folders = [name.split("/")[:-1] for name in names]
    levels = zip(*folders, strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    if any(len(parts) == depth for parts in folders):  # a folder with images is no mere wrapper
        depth = max(depth - 1, 0)
    # macOS spells accents as two code points.
    return [unicodedata.normalize("NFC", "".join(parts[depth : depth + 1])) for parts in folders]
