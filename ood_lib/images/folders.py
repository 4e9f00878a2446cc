"""The rows of a folder or a zip archive: what its subfolders mean, and what is no image of it."""

from __future__ import annotations

import os
import re
import unicodedata
import zipfile
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ood_lib.errors import InputError
from ood_lib.images import lists
from ood_lib.images.decode import open_picture, survey
from ood_lib.images.files import ImageFile, UnreadableImageError, has_image_suffix, members_of
from ood_lib.images.rows import NO_SPLIT, Rows, counted, some, split_named, with_meaning
from ood_lib.images.scale import sample

SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
SYSTEM_NAMES |= {".ds_store", ".directory", ".gitkeep", ".gitignore", ".localized"}
ANNOTATIONS = (".txt", ".xml", ".json", ".csv", ".yaml", ".yml", ".mat", ".xmp", ".aae", ".tfw")
MASK_WORD = re.compile(
    r"(?<![a-z])(mask|seg|segmentation[a-z]*|gt|ground.?truth|label|anno|annotation|trimap)s?"
    r"(?![a-z])",
    re.IGNORECASE,
)
OURS = re.compile(r"review[^/]*$|(^|/)(scores|kinds)\.csv")
MOST_BITS_IN_A_MASK = 2.5
Files = dict[str, ImageFile]  # by their names below the folder


def rows_of_folder(path: Path, skip: Sequence[Path], needs_labels: bool) -> Rows:
    if path.is_dir():
        names, skipped = list_folder(path, skip)
        files = {name: ImageFile(path / name) for name in names}
    else:
        files, skipped = {name: ImageFile(path, name) for name in list_archive(path)}, {}
    images, others, left_out = sort_files(files)
    if not images:
        name, reason = next(iter(others.items()))
        raise InputError(f"{path} holds no readable image ({name}: {reason}). Check the path.")
    names = list(images)
    splits, class_paths = find_splits(names) or (None, names)
    labels = np.empty(len(names), object)
    for split in set(splits or [""]):  # each may have its own wrapping folders
        inside = [row for row in range(len(names)) if not splits or splits[row] == split]
        labels[inside] = class_labels([class_paths[row] for row in inside])
    rows = Rows([*images.values()], names, list(labels), splits, labels_from="the subfolders")
    listed = _read_lists(names, {name: files[name] for name in others})
    skipped |= {name: reason for name, reason in others.items() if name not in listed}
    if 2 * rows.labels.count("") > len(labels) and any(labels) and not (splits or listed):
        left_out.append("the names of the subfolders, since most images lie outside them")
        rows = replace(rows, labels=[""] * len(names))
    rows = _with_lists(rows, listed, needs_labels)
    if needs_labels and len(set(rows.labels)) == 1:
        _refuse_unread_labels(names, {name: files[name] for name in others if name not in listed})
    if rows.splits is not None:  # an image beside the splits may be anything
        rows = replace(rows, splits=[split or NO_SPLIT for split in rows.splits])
    return replace(rows, skipped=skipped, left_out=tuple(left_out))


def sort_files(files: Files) -> tuple[Files, dict[str, str], list[str]]:
    """The images; why each other file is none; and a count of what only accompanies images."""
    copies = _find_copies(files)
    left_out = [f"{folder}, a copy of {original or './'}" for folder, original in copies.items()]
    images, others = {}, {}
    for name, file in files.items():
        if name.startswith(tuple(copies)):
            continue
        if not has_image_suffix(name) and (problem := survey(file).problem):
            others[name] = problem
        else:
            images[name] = file
    stems = {spelling for name in images for spelling in (_stem(name), os.path.basename(name))}
    annotations = {n for n in others if n.lower().endswith(ANNOTATIONS) and _stem(n) in stems}
    masks = _find_masks(images)
    for names, noun in ((annotations, "annotation file"), (masks, "mask")):
        if names:
            left_out.append(f"{counted(len(names), noun)}, such as {min(names)}")
    images = {name: file for name, file in images.items() if name not in masks}
    return images, {n: why for n, why in others.items() if n not in annotations}, left_out


def _stem(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0]


def _content(file: ImageFile) -> bytes:
    with suppress(UnreadableImageError), file.open() as content:
        return content.read()
    return os.fsencode(file.address)


def _find_copies(files: Files) -> dict[str, str]:
    """Folders near the top that repeat a folder around or beside them, as unpacking twice does."""
    inside = defaultdict(list)
    for name in files:
        for slash in list(re.finditer("/", name))[:2]:
            inside[name[: slash.end()]].append(name[slash.end() :])
    copies: dict[str, str] = {}
    first_with: dict[int, str] = {}
    for folder in sorted(inside, key=len):
        names, own = inside[folder], PurePosixPath(folder)
        originals = [f"{parent}/".removeprefix("./") for parent in own.parents]
        twin = first_with.setdefault(hash((*names, _content(files[folder + names[0]]))), folder)
        is_namesake = PurePosixPath(twin).name in own.name and twin.count("/") == folder.count("/")
        # Two classes or two splits stay apart, even if they hold the same pictures.
        if twin != folder and not split_named(own.name) and (is_namesake or "/" in names[0]):
            originals += [twin] if PurePosixPath(twin).parent == own.parent else []
        for original in originals:
            if (
                not folder.startswith(tuple(copies))
                and all(original + name in files for name in names)
                and all(
                    _content(files[original + name]) == _content(files[folder + name])
                    for name in sample(names, 9)
                )
            ):
                copies[folder] = original
    return copies


def _find_masks(images: Files) -> set[str]:
    """Images that are named as masks are, and hold far less than the others do."""
    not_png = {os.path.splitext(name)[0] for name in images if not name.lower().endswith(".png")}
    families = defaultdict(list)  # by the way in which they are named
    for name in images:
        stem, suffix = os.path.splitext(name)
        if words := MASK_WORD.findall(stem):
            families[words[-1].lower(), suffix].append(name)
        elif suffix.lower() == ".png" and stem in not_png:
            families["", suffix].append(name)
    others = sorted(images.keys() - {name for family in families.values() for name in family})
    if not families or not others:
        return set()

    def entropy(names: list[str]) -> float:
        return float(np.median([_entropy(images[name]) for name in sample(names, 9)]))

    most = min(0.6 * entropy(others), MOST_BITS_IN_A_MASK)
    return {name for family in families.values() if entropy(family) < most for name in family}


def _entropy(file: ImageFile) -> float:
    """In bits a pixel, of grey levels too coarse to show the ringing of a JPEG."""
    with suppress(UnreadableImageError):
        return abs(open_picture(file).convert("L").point(lambda level: level // 8).entropy())
    return 0.0


def _read_lists(names: list[str], others: Files) -> dict[str, Rows]:
    """The lists beside the images that name mostly these images, each by its name in the folder."""
    found = {}
    for name, file in others.items():
        if name.lower().endswith(lists.SUFFIXES) and not OURS.search(name):
            with suppress(InputError):  # most such files are notes
                rows, split = lists.rows_of_list(file), split_named(_stem(name))
                home = name.removesuffix(os.path.basename(name))
                matched = lists.match_names(rows.images, names, home, split)
                if 2 * matched.count("") < len(matched):
                    splits = rows.splits or ([split] * len(matched) if split else None)
                    found[name] = replace(rows, names=matched, splits=splits)
    return found


def _with_lists(rows: Rows, listed: dict[str, Rows], needs_labels: bool) -> Rows:
    """Lists add splits and groups. They give the labels too, unless the subfolders do."""
    names, own = rows.names or [], rows.labels
    has_classes = len({label for label in own if label and not split_named(label)}) > 1
    columns: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, each in listed.items():
        if needs_labels:
            each = with_meaning(replace(each, unused={}) if has_classes else each, name)
        for role in ("labels", "splits", "groups"):
            cells = zip(each.names or (), getattr(each, role) or (), strict=False)
            for image, cell in cells:
                is_taken = cell and columns[role].setdefault(image, cell) != cell
                if is_taken and image and needs_labels and role == "labels":
                    raise InputError(f"{image} has two labels in {some(listed)}. Give one list.")
    labels = columns["labels"]
    if has_classes:
        pairs = {(folder, labels[n]) for n, folder in zip(names, own, strict=True) if n in labels}
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
        if needs_labels and not is_one_to_one:
            raise InputError(
                f"The subfolders and {some(listed)} give different labels. Give the list itself to "
                "use its labels, or move it out of the folder to use the subfolders."
            )
    elif labels:
        rows = replace(rows, labels=[labels.get(n, "") for n in names], labels_from=some(listed))
    if splits := columns["splits"]:
        pairs_ = zip(names, rows.splits or [""] * len(names), strict=True)
        rows = replace(rows, splits=[splits.get(name, split) for name, split in pairs_])
    groups = [columns["groups"].get(name, "") for name in names]
    unused = {key: None for each in listed.values() for key in each.unused}
    return replace(rows, groups=groups, unused=unused)


def _refuse_unread_labels(names: list[str], others: Files) -> None:
    stems = [os.fsencode(_stem(name)) for name in sample(names, 9)]
    for name, file in others.items():
        is_likely = re.search(r"label|meta|annot|truth|\.csv$", os.path.basename(name), re.I)
        is_workbook = name.lower().endswith((".xls", ".xlsx", ".ods", ".parquet"))
        names_images = is_likely and any(stem in _content(file) for stem in stems)
        if (is_workbook and is_likely) or (names_images and not OURS.search(name)):
            raise InputError(
                f"{name} may hold the labels, but cannot be read as a list. Save it as CSV with "
                "the columns path,label; or move it out of the folder if the images have none."
            )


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
