"""Read any source of images into a table, and say what was understood."""

from __future__ import annotations

import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import regex

from ood_lib.images import folders, lists, npz
from ood_lib.images.arrays import as_array, as_batch, as_list, as_pictures
from ood_lib.images.containers import rows_in_memory
from ood_lib.images.decode import read_values, survey
from ood_lib.images.files import ImageFile, UnreadableImageError, are_files, is_path
from ood_lib.images.rows import Rows, counted, known_rows, some
from ood_lib.images.scale import Scale, find_scale, sample
from ood_lib.images.table import ImageTable
from ood_lib.images.tiff import MORE_FRAMES
from ood_lib.support.errors import InputError
from ood_lib.support.storage import user_path

SECONDS_FOR_A_PATTERN = 5.0
MOST_REPEATS = 10**6  # the product of a pattern's counts, which are unrolled in memory


def read_table(
    source: Any,
    name: str,
    *,
    labels: Any = None,
    groups: Any = None,
    known: ImageTable | None = None,
    skip: Sequence[Any] = (),
) -> ImageTable:
    """Read any source that docs/images.md names, in its own order. Messages call it ``name``.

    Without ``known``, these are the known images, and only the labelled ones of the training split
    are kept. With it, all are kept, and read by its value scale and feature columns. ``labels`` and
    ``groups`` replace the source's own, and ``groups`` may be a regular expression for the names.
    ``skip`` lists folders that may lie inside this one, and are not part of it.

    >>> print(read_table({"x": np.eye(3), "y": ["cat", "dog", "?"]}, "train").understood)
    train: 2 vectors of 3 features in 2 classes (cat: 1, dog: 1); labels from the column y.
      Left out: 1 image without a label (?).
    """
    scale = None if known is None else known.scale
    rows = read_rows(source, name, labels, scale, skip)
    rows.images, doubts = as_batch(rows.images, name, scale)
    rows.warnings += doubts
    if groups is not None and not isinstance(groups, str):
        rows.groups = groups
    if known is None:
        known_rows(rows, name)
    try:
        rows.labels = [rows.class_names.get(label, label) for label in rows.column("labels")]
    except InputError:  # new images need no labels, so theirs may be masks
        if labels is not None:
            raise
        rows.labels = None
    table = table_of(rows, name, scale)
    if isinstance(groups, str):
        table = replace(table, groups=find_groups(table.names, groups))
    return replace(table, understood=_understood(table, rows, name, known is None))


def read_rows(
    source: Any, name: str, labels: Any = None, known: Scale | None = None, skip: Sequence[Any] = ()
) -> Rows:
    """All rows of a source, whatever their split or label, with no image opened yet."""
    if is_path(source):
        if labels is not None:
            raise InputError("A folder or a file holds its own labels. Leave out labels.")
        return _rows_on_disk(source, name, known is None, [*map(user_path, filter(is_path, skip))])
    rows = rows_in_memory(source, name, known.features if known else ())
    if not isinstance(rows.images, list) and not np.ndim(rows.images):
        raise InputError(f"{name} is {rows.images!r:.60}. Give images, their paths or a folder.")
    if isinstance(rows.images, list) and {*map(type, rows.images)} == {bytes}:
        rows.images = [ImageFile(Path(str(at)), upload=each) for at, each in enumerate(rows.images)]
    if are_files(rows.images):
        rows.names = [os.fspath(each) if is_path(each) else each.address for each in rows.images]
        rows.images = list(map(ImageFile.at, rows.images))
    if labels is not None:
        rows.labels, rows.labels_from, rows.class_names = labels, "the argument labels", {}
    return rows


def _rows_on_disk(source: Any, name: str, is_known: bool, skip: list[Path]) -> Rows:
    path, file = user_path(source), ImageFile.at(source)
    if npz.is_array_file(path):
        return npz.rows_of_array_file(path, name)
    if not os.fspath(source) or not file.path.exists():
        raise InputError(f"There is no folder or file {os.fspath(source)!r}. Check the path.")
    if path.is_dir() or path.suffix.lower() == ".zip":
        return folders.rows_of_folder(path, skip, is_known)
    if path.suffix.lower() in lists.SUFFIXES:
        rows = lists.rows_of_list(file)
        rows.names, rows.images = rows.images, _listed_files(path, rows.images)
        rows.labels_from += f" of {path.name}"
        return rows
    if problem := survey(file).problem:
        raise InputError(f"Cannot use {path}: {problem}.")
    return Rows([file], [path.name])


def _listed_files(path: Path, cells: list[str]) -> list[ImageFile]:
    """Relative to the list; or else found by their ends below it, or in a folder near it."""
    home, tried = path.absolute().parent, sample(cells, 9)
    if any(lists.locate(home, cell).path.exists() for cell in tried):
        return [lists.locate(home, cell) for cell in cells]
    images = folders.sort_files(folders.list_files(home)[0])[0]
    if any(names := lists.match_names(cells, images, path.name)):
        return [ImageFile(home / (name or cell)) for name, cell in zip(names, cells, strict=True)]
    # OpenOOD keeps data/benchmark_imglist/NAME/LIST.txt, for images in data/images_classic/.
    near = (each for parent in home.parents[:2] for each in (parent, *parent.glob("*/")))
    found = [each for each in near if all(os.path.isfile(each / cell) for cell in tried)]
    if len(found) != 1 or "/" not in tried[0]:
        raise InputError(
            f"The images of {path}, such as {cells[0]}, are not found. Write the paths relative to "
            "its folder, under the heading path. If it holds features, pass pandas.read_csv(path)."
        )
    return [lists.locate(found[0], cell) for cell in cells]


def table_of(rows: Rows, name: str, known: Scale | None, strict: bool = True) -> ImageTable:
    """Find the rows' value scale. A file of several pages becomes a row for each."""
    pictures = vectors = None
    if are_files(rows.images):
        scale, cautions = _survey_files(rows, name, known)
        pictures = rows.images
    else:
        is_list = isinstance(rows.images, list) and rows.images
        arrays = as_list(rows.images, name) if is_list else as_array(rows.images, name)
        if arrays[0].ndim == 1:
            vectors = as_array(arrays, name).astype(np.float32, copy=known is None)
            scale, cautions = Scale(features=rows.features), []
        else:
            pictures, scale, cautions = as_pictures(arrays, name, known, strict)
    names = rows.names or list(map(str, range(len(rows.images))))
    groups, splits = (np.array(rows.column(role), str) for role in ("groups", "splits"))
    columns = names, pictures, vectors, np.array(rows.column("labels")), groups, splits
    told: dict[str, Any] = {"warnings": rows.warnings + cautions, "partly_read": rows.partly_read}
    return ImageTable(*columns, scale, rows.skipped, "", **told)


def _survey_files(rows: Rows, name: str, known: Scale | None) -> tuple[Scale, list[str]]:
    """Give each page a row, and each file that has more than 8 bits the scale of them all."""
    origins, names, files, is_deep = [], [], [], []
    remarks, windows = defaultdict(list), Counter[str]()
    for row, (own_name, file) in enumerate(zip(rows.names, rows.images, strict=True)):
        contents = survey(file)
        pages = contents.pages if file.page is None else [file.page]
        for page in pages:  # the only one may follow its thumbnail
            files.append(replace(file, page=page) if page or len(pages) > 1 else file)
            names.append(f"{own_name}#{page + 1}" if len(pages) > 1 else own_name)
            origins.append(row)
            is_deep.append(contents.is_deep)
        if len(pages) > 1:
            remarks["several pages or frames, each read as an image of its own"].append(names[-1])
        if contents.unused:
            remarks[contents.unused].append(own_name)
        if contents.window:
            windows[contents.window] += 1

    deep = _readable(files[at] for at in sample(np.flatnonzero(is_deep)))
    plain = _readable(files[at] for at in np.flatnonzero(np.logical_not(is_deep)))
    scale, cautions = find_scale(chain(deep, islice(plain, 1)), name, known)
    scale = replace(scale, window=max(windows, key=windows.__getitem__, default=""))
    rows.keep(origins)
    rows.names, rows.partly_read = names, remarks.get(MORE_FRAMES, [])
    rows.images = [replace(f, scale=scale) if is_deep[at] else f for at, f in enumerate(files)]
    for remark, found in remarks.items():
        cautions.append(f"{len(found):,} file(s) of {name} hold {remark}, such as {found[0]}.")
    if windows and known and known.window:
        windows[known.window] += 1
    if len(windows) > 1:
        cautions.append(
            f"The DICOM files of {name}{' and the known ones' if known else ''} have different "
            f"windows ({some(windows, 3)}). Each is read by its own, so a window alone can get an "
            "image flagged. Give them one window, or none."
        )
    return scale, cautions


def _readable(files: Iterable[ImageFile]) -> Iterator[np.ndarray]:
    for file in files:
        with suppress(UnreadableImageError):
            yield read_values(file, side=8)


def find_groups(names: list[str], pattern: str) -> np.ndarray:
    """What the pattern's first parentheses, or else all of it, match in each name."""
    counts = regex.findall(r"\{(\d{1,30})", pattern)
    if math.prod(max(int(count), 1) for count in counts) > MOST_REPEATS:
        raise InputError("groups repeats its parts too often. Write + in place of a large count.")
    deadline = time.process_time() + SECONDS_FOR_A_PATTERN + len(names) / 10_000
    try:
        search = regex.compile(pattern).search
        found = [search(name, timeout=max(deadline - time.process_time(), 0)) for name in names]
    except (regex.error, OverflowError, RecursionError) as error:
        raise InputError(f"groups is not a regular expression: {error}. Mend it.") from error
    except TimeoutError as error:
        raise InputError("groups takes too long. Avoid nested repeats, as in (.*)*.") from error
    if not any(found):
        raise InputError(f"groups matches no name, such as {names[0]}. Mend the expression.")
    return np.array([(match and match[min(1, match.re.groups)]) or "" for match in found], str)


def _understood(table: ImageTable, rows: Rows, name: str, is_known: bool) -> str:
    text = f"{name}: {counted(len(table), 'image')}"
    if table.vectors is not None:
        text = f"{name}: {counted(len(table), 'vector')} of {table.vectors.shape[1]:,} features"
    if is_known and (table.labels != "").any():
        classes, counts = np.unique(table.labels, return_counts=True)
        sizes = some((f"{each}: {n:,}" for each, n in zip(classes, counts, strict=True)), 10)
        text += f" in {counted(len(classes), 'class')} ({sizes}); labels from {rows.labels_from}"
    elif is_known:
        text += " without labels"
    if groups := set(table.groups) - {""}:
        text += f"; {counted(len(groups), 'group')}"
    left_out = list(rows.left_out)
    for names, noun in ((rows.unused, "column"), (rows.skipped, "other file")):
        if names:
            left_out.append(f"{counted(len(names), noun)} ({some(names)})")
    return f"{text}.\n  Left out: {'; '.join(left_out)}." if left_out else f"{text}."
