"""The rows of a folder or a zip archive: what its subfolders mean, and what is no image of it."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path, PurePosixPath

import numpy as np

from ood_lib.images import lists
from ood_lib.images.decode import open_picture, survey
from ood_lib.images.files import ImageFile, UnreadableImageError, has_image_suffix, open_archive
from ood_lib.images.npz import reading
from ood_lib.images.rows import MASK_WORD, Rows, counted, some, split_named
from ood_lib.images.scale import sample
from ood_lib.support.errors import InputError

# What systems and tools leave behind. Any other file is the user's, and is accounted for.
CLUTTER = re.compile(
    r"(?i)(^|/)((\.[^/]*|__macosx|@eadir)/|(\._[^/]*|(eh)?thumbs\.db|desktop\.ini|icon\r"
    r"|\.(ds_store|directory|gitkeep|gitignore|localized))$)"
)
ANNOTATION = r"(?i)\.(txt|xml|(geo)?json|csv|ya?ml|mat|np[yz]|xmp|aae|tfw)$"
NOTE = rf"{ANNOTATION}|\.(md|html|log|ini|toml|py|ipynb|safetensors)$|(^|/)(readme|licen[cs]e)$"
NO_LIST = re.compile(r"(review|licen[cs]e|readme)[^/]*$|(^|/)(scores|kinds)\.csv", re.IGNORECASE)
LABEL_FILE = r"(?i)(^|/)[^/]*(labels?\.\w+|(label|meta|annot|truth)[^/]*\.(xlsx?|ods|parquet))$"
MOST_BITS_IN_A_MASK = 2.5
Files = dict[str, ImageFile]  # by their names below the folder


def rows_of_folder(path: Path, skip: Sequence[Path], is_known: bool) -> Rows:
    files, skipped = list_files(path, skip)
    images, others, left_out = sort_files(files, with_masks=not is_known)
    if not images:
        name, reason = next(iter(others.items()))
        raise InputError(f"{path} holds no readable image ({name}: {reason}). Check the path.")
    names = list(images)
    splits, labels = _splits_and_labels(names)
    rows = Rows([*images.values()], names, labels, splits, labels_from="the subfolders")
    listed = _read_lists(names, {name: files[name] for name in others})
    unread = {name: reason for name, reason in others.items() if name not in listed}
    if listed:
        _add_lists(rows, listed, is_known)
        if absent := sum(each.names.count("") for each in listed.values()):
            left_out.append(f"{counted(absent, 'listed image')} not in the folder")
    elif 2 * labels.count("") > len(labels) and any(labels) and not splits:
        left_out.append("the names of the subfolders, since most images lie outside them")
        rows.labels = None
    if is_known and len(set(rows.column("labels"))) == 1:
        _refuse_unread_labels(names, {name: files[name] for name in unread})
    rows.skipped, rows.left_out = skipped | unread, left_out
    return rows


def list_files(path: Path, skip: Sequence[Path] = ()) -> tuple[Files, dict[str, str]]:
    """The files in a folder or a zip archive, sorted, and the subfolders that cannot be listed."""
    if path.is_dir():
        names, problems = _walk(path, skip)
        files = {name: ImageFile(path / name) for name in sorted(names)}
    else:
        with reading(path):
            members, problems = open_archive(*ImageFile(path).version)[1], {}
        files = {n: ImageFile(path, n) for n in sorted(members) if not CLUTTER.search(n)}
    if not files:
        raise InputError(f"{path} holds no files that can be read. Add images to it.")
    return files, problems


def _walk(root: Path, skip: Sequence[Path]) -> tuple[list[str], dict[str, str]]:
    """Links are followed last, so a folder that can be reached without one keeps its own name."""
    names, problems, waiting = [], {}, deque([""])
    seen = {os.path.realpath(folder) for folder in skip} - {os.path.realpath(root)}
    while waiting:
        prefix = waiting.popleft()
        if (real := os.path.realpath(root / prefix)) in seen:
            continue
        seen.add(real)
        try:
            for entry in sorted(os.scandir(root / prefix), key=lambda entry: entry.name):
                name = prefix + entry.name + ("/" if os.path.isdir(entry) else "")
                if CLUTTER.search(name):
                    continue
                if name.endswith("/"):
                    waiting.insert(len(waiting) if entry.is_symlink() else 0, name)
                else:
                    names.append(name)
        except OSError as error:
            problems[prefix[:-1] or "."] = f"cannot be listed ({error.strerror})"
    return names, problems


def sort_files(files: Files, with_masks: bool = False) -> tuple[Files, dict[str, str], list[str]]:
    """The images; why each other file is none; and a count of what only accompanies images.

    A batch is read ``with_masks``: they are known by a guess, which a blank image also fits.
    """
    copies = _find_copies(files)
    left_out = [f"{folder}, a copy of {original or './'}" for folder, original in copies.items()]
    files = {name: file for name, file in files.items() if not name.startswith(tuple(copies))}
    problems = {name: survey(files[name]).problem for name in files if not has_image_suffix(name)}
    images = {name: file for name, file in files.items() if not problems.get(name)}
    stems = {spelling for name in images for spelling in (_stem(name), os.path.basename(name))}
    annotations = {n for n in problems if re.search(ANNOTATION, n) and _stem(n) in stems}
    masks = set() if with_masks else _find_masks(images)
    for names, noun in ((annotations, "annotation file"), (masks, "mask")):
        if names:
            left_out.append(f"{counted(len(names), noun)}, such as {min(names)}")
    others = {name: why for name, why in problems.items() if why and name not in annotations}
    return {name: file for name, file in images.items() if name not in masks}, others, left_out


def _stem(name: str) -> str:
    return PurePosixPath(name).stem


def _content(file: ImageFile) -> bytes:
    with suppress(UnreadableImageError):
        return file.read()
    return os.fsencode(file.address)


def _find_copies(files: Files) -> dict[str, str]:
    """Folders near the top that repeat a folder around or beside them, as unpacking twice does."""
    inside = defaultdict(list)
    for name in files:
        for slash in list(re.finditer("/", name))[:2]:
            inside[name[: slash.end()]].append(name[slash.end() :])

    def repeats(folder: str, original: str) -> bool:
        pairs = ((files[folder + n], files[original + n]) for n in sample(inside[folder], 9))
        has_all = all(original + name in files for name in inside[folder])
        return has_all and all(_content(first) == _content(second) for first, second in pairs)

    copies: dict[str, str] = {}
    siblings: dict[int, str] = {}  # the first folder with these names and this first file
    for folder in sorted(inside, key=len):
        own, names = PurePosixPath(folder), inside[folder]
        originals = [f"{parent}/".removeprefix("./") for parent in own.parents]
        key = hash((own.parent, *names, _content(files[folder + names[0]])))
        twin = siblings.setdefault(key, folder)
        # Two classes or two splits stay apart, even if they hold the same pictures.
        is_class = "/" not in names[0] and PurePosixPath(twin).name not in own.name
        if twin != folder and not (is_class or split_named(own.name)):
            originals.append(twin)
        for original in originals:
            if not folder.startswith(tuple(copies)) and repeats(folder, original):
                copies[folder] = original
    return copies


def _find_masks(images: Files) -> set[str]:
    """Images that are named as masks are, and hold far less than the others do."""
    stems = Counter(os.path.splitext(name)[0] for name in images)
    families, others = defaultdict(list), []  # by the way in which they are named
    for name in images:
        stem, suffix = os.path.splitext(name)
        base, _, addition = stem.rpartition("_")
        if words := re.findall(MASK_WORD, stem):
            families[words[-1].lower(), suffix].append(name)
        elif suffix.lower() in (".png", ".gif") and (stems[stem] > 1 or base in stems):
            families[addition if base in stems else "", suffix].append(name)
        else:
            others.append(name)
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


def _splits_and_labels(names: list[str]) -> tuple[list[str] | None, list[str]]:
    """Folders are splits only where different ones stand side by side: a lone train is a class."""
    paths = [tuple(name.split("/")[:-1]) for name in names]
    inside = defaultdict(set)
    for path in set(paths):
        for depth, folder in enumerate(path):
            inside[path[:depth]].add(folder)
    split_folders: dict[tuple[str, ...], str] = {}
    for parent, children in inside.items():
        named = {(*parent, child): split for child in children if (split := split_named(child))}
        hold_classes = all(folder in inside for folder in named)
        if len(set(named.values())) > 1 and (hold_classes or 2 * len(named) >= len(children)):
            split_folders |= named
    splits, below = [], defaultdict(list)  # each split may have its own wrapping folders
    for path in paths:
        end = next((end for end in range(len(path) + 1) if path[:end] in split_folders), 0)
        splits.append(split_folders.get(path[:end], ""))
        below[splits[-1]].append(path[: end - 1] + path[end:] if end else path)
    labels = {split: iter(class_labels(folders)) for split, folders in below.items()}
    return splits if split_folders else None, [next(labels[split]) for split in splits]


def class_labels(folders: Sequence[Sequence[str]]) -> list[str]:
    """Each file's top subfolder, below any folder that wraps them all; '' for a loose file."""
    levels = zip(*folders, strict=False)
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    if any(len(parts) == depth for parts in folders):  # a folder with images is no mere wrapper
        depth = max(depth - 1, 0)
    # macOS spells accents as two code points.
    return [unicodedata.normalize("NFC", "".join(parts[depth : depth + 1])) for parts in folders]


def _read_lists(names: list[str], others: Files) -> dict[str, Rows]:
    """The lists beside the images that name mostly these images, each by its name in the folder."""
    found = {}
    for name, file in others.items():
        if name.lower().endswith(lists.SUFFIXES) and not NO_LIST.search(name):
            with suppress(InputError):  # most such files are notes
                rows, split = lists.rows_of_list(file), split_named(_stem(name))
                rows.names = lists.match_names(rows.images, names, name)
                rows.splits = [split_named(c) or c or split for c in rows.column("splits")]
                if 2 * rows.names.count("") < len(rows.names):
                    found[name] = rows
    return found


def _add_lists(rows: Rows, listed: dict[str, Rows], is_known: bool) -> None:
    """Lists add splits and groups. They give the labels too, unless the subfolders do."""

    def column(role: str, own: list[str]) -> list[str] | None:
        cells: dict[str, str] = {}
        for each in listed.values():
            for name, cell in zip(each.names, each.column(role), strict=True):
                if name and cell and cells.setdefault(name, cell) != cell and is_known:
                    raise InputError(f"{name} has two {role} in {some(listed)}. Give one list.")
        values = list(map(cells.get, rows.names, own))
        return values if any(values) else None

    blank = [""] * len(rows.names)
    labels = column("labels", blank)
    rows.splits, rows.groups = column("splits", rows.splits or blank), column("groups", blank)
    rows.unused = {key: cells for each in listed.values() for key, cells in each.unused.items()}
    if len({label for label in rows.labels if label and not split_named(label)}) < 2:
        rows.labels, rows.labels_from = labels, some(listed)
    elif labels and is_known:
        pairs = {pair for pair in zip(rows.labels, labels, strict=True) if pair[1]}
        if not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
            raise InputError(
                f"The subfolders and {some(listed)} give different labels. Give the list itself to "
                "use its labels, or move it out of the folder to use the subfolders."
            )


def _refuse_unread_labels(names: list[str], others: Files) -> None:
    """A file looks like labels by its name, or because it names the images."""
    words = [_stem(n) if len(_stem(n)) > 3 else os.path.basename(n) for n in sample(names, 9)]
    for name, file in others.items():
        content = _content(file) if name.lower().endswith(lists.SUFFIXES) else b""
        names_images = 2 * sum(os.fsencode(word) in content for word in words) > len(words)
        if (names_images or re.search(LABEL_FILE, name)) and not NO_LIST.search(name):
            raise InputError(
                f"{name} may hold the labels, but cannot be read as a list. Save it as CSV with "
                "the columns path,label; or move it out of the folder if the images have none."
            )
