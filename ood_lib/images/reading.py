"""Read any source of images into a table, and say what was understood."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import regex

from ood_lib.errors import InputError
from ood_lib.images import folders, lists
from ood_lib.images.arrays import as_array, as_batch, as_list, as_pictures, label_list, stack
from ood_lib.images.containers import rows_in_memory, rows_of_array_file
from ood_lib.images.decode import read_values, survey
from ood_lib.images.files import ImageFile, UnreadableImageError, are_files, is_path
from ood_lib.images.rows import Rows, counted, known_rows, some, split_named
from ood_lib.images.scale import Scale, find_scale, sample
from ood_lib.images.table import ImageTable
from ood_lib.storage import user_path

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
    """Read images or feature vectors, in the source's own order.

    Parameters
    ----------
    source : path or container
        A folder, a zip archive, a list, an array file or one image file; or anything in memory
        that docs/images.md names.
    name : str
        What messages call the source, such as "train".
    labels : sequence, optional
        One for each image of a source in memory. They replace its own.
    groups : sequence or str, optional
        One for each image, or a regular expression that finds the group in each name.
    known : ImageTable, optional
        The known images, by whose value scale and feature columns these are read. Without it
        these are the known images, and only the labelled ones of the training split are kept.
    skip : sequence of paths
        Folders that may lie inside this one, and are not part of it.

    Returns
    -------
    ImageTable

    Examples
    --------
    >>> print(read_table({"x": np.eye(3), "y": ["cat", "dog", "?"]}, "train").understood)
    train: 2 vectors of 3 features in 2 classes (cat: 1, dog: 1); labels from the column y.
      Left out: 1 image without a label (?).
    """
    scale = None if known is None else known.scale
    rows = read_rows(source, name, labels, scale, skip)
    images, doubts = as_batch(rows.images, name, scale)
    rows = replace(rows, images=images, warnings=(*rows.warnings, *doubts))
    pattern = groups if isinstance(groups, str) else None
    if groups is not None and pattern is None:
        rows = replace(rows, groups=label_list(groups, len(images), "groups"))
    if known is None:
        rows = known_rows(rows, name)
    elif rows.labels is not None:
        try:
            rows = replace(rows, labels=label_list(rows.labels, len(images)))
        except InputError:  # new images need no labels, so theirs may be masks
            if labels is not None:
                raise
            rows = replace(rows, labels=None)
    if rows.class_names and rows.labels is not None:
        rows = replace(rows, labels=[rows.class_names.get(each, each) for each in rows.labels])
    table = table_of(rows, name, scale)
    if pattern is not None:
        table = replace(table, groups=find_groups(table.names, pattern))
    return replace(table, understood=_understood(table, rows, name, known is None))


def read_rows(
    source: Any, name: str, labels: Any = None, known: Scale | None = None, skip: Sequence[Any] = ()
) -> Rows:
    """All rows of a source, whatever their split or label, with no image opened yet."""
    features = known.features if known else ()
    if not is_path(source):
        rows = rows_in_memory(source, name, features)
    elif labels is None:
        others = [user_path(other) for other in skip if is_path(other)]
        rows = _rows_on_disk(source, name, known is None, others)
    else:
        raise InputError(
            "A folder's labels are its subfolders, and a file holds its own. Leave out labels."
        )
    if not isinstance(rows.images, list) and not np.ndim(rows.images):
        raise InputError(f"{name} is {rows.images!r:.60}. Give images, their paths or a folder.")
    if rows.names is None and are_files(rows.images):
        names = [getattr(path, "address", None) or os.fspath(path) for path in rows.images]
        rows = replace(rows, images=[ImageFile.at(path) for path in names], names=names)
    if labels is not None:
        rows = replace(rows, labels=labels, labels_from="the argument labels")
    return rows


def _rows_on_disk(source: Any, name: str, needs_labels: bool, skip: list[Path]) -> Rows:
    path = user_path(source)
    suffix, file = path.suffix.lower(), ImageFile.at(path)
    if suffix in (".npz", ".npy") and not path.is_dir():
        return rows_of_array_file(path, name)
    if not os.fspath(source) or not file.path.exists():
        raise InputError(f"There is no folder or file {os.fspath(source)!r}. Check the path.")
    if path.is_dir() or suffix == ".zip":
        return folders.rows_of_folder(path, skip, needs_labels)
    if suffix in lists.SUFFIXES:
        rows = lists.rows_of_list(file)
        origin = f"{rows.labels_from} of {path.name}"
        return replace(
            rows, images=_listed(path, rows.images), names=rows.images, labels_from=origin
        )
    if problem := survey(file).problem:
        raise InputError(f"Cannot use {path}: {problem}.")
    return Rows([file], [path.name])


def _listed(path: Path, cells: list[str]) -> list[ImageFile]:
    """Relative to the list; or else found by their ends below it, or in a folder near it."""
    home = path.absolute().parent
    tried = sample(cells, 9)
    if not any(lists.locate(home, cell).path.exists() for cell in tried):
        files = {name: ImageFile(home / name) for name in folders.list_folder(home)[0]}
        images = folders.sort_files(files)[0]
        if any(names := lists.match_names(cells, images, "", split_named(path.stem))):
            return [
                ImageFile(home / (name or cell)) for name, cell in zip(names, cells, strict=True)
            ]
        # OpenOOD keeps data/benchmark_imglist/NAME/LIST.txt, for images in data/images_classic/.
        near = (each for parent in home.parents[:2] for each in (parent, *parent.glob("*/")))
        found = [each for each in near if all(os.path.isfile(each / cell) for cell in tried)]
        if len(found) != 1 or "/" not in tried[0]:
            raise InputError(
                f"The images of {path}, such as {cells[0]}, are not found. Write the paths "
                "relative to its folder, under the heading path."
            )
        home = found[0]
    return [lists.locate(home, cell) for cell in cells]


def table_of(rows: Rows, name: str, known: Scale | None, strict: bool = True) -> ImageTable:
    """Find the rows' value scale. A file of several pages becomes a row for each."""
    pictures = vectors = None
    if are_files(rows.images):
        rows, scale, cautions = _with_pages(rows, name, known)
        pictures = [file.path if file.is_whole_file else file for file in rows.images]
    else:
        is_list = isinstance(rows.images, list) and rows.images
        arrays = as_list(rows.images, name) if is_list else as_array(rows.images, name)
        if arrays[0].ndim == 1:
            vectors = stack(arrays, name) if isinstance(arrays, list) else arrays
            vectors = vectors.astype(np.float32, copy=known is None)
            scale, cautions = Scale(features=rows.features), []
        else:
            pictures, scale, cautions = as_pictures(arrays, name, known, strict)
    return ImageTable(
        rows.names or [str(row) for row in range(len(rows.images))],
        pictures,
        vectors,
        labels=_column(rows.labels),
        groups=_column(rows.groups).astype(str),
        splits=_column(rows.splits).astype(str),
        scale=scale,
        skipped=rows.skipped,
        warnings=[*rows.warnings, *cautions],
    )


def _column(values: Any) -> np.ndarray:
    values = [] if values is None else label_list(values, len(values))
    return np.array(["" if value is None else value for value in values])


def _with_pages(rows: Rows, name: str, known: Scale | None) -> tuple[Rows, Scale, list[str]]:
    assert rows.names is not None
    origins, names, files = [], [], []
    deep: list[int] = []  # the rows whose values may need a scale
    plain: list[int] = []
    remarks: dict[str, list[str]] = {}
    windows: Counter[str] = Counter()
    for row, (own_name, file) in enumerate(zip(rows.names, rows.images, strict=True)):
        contents = survey(file)
        is_stack = file.page is None and len(contents.pages) > 1
        for page in contents.pages if file.page is None else [file.page]:
            # The only page may follow its thumbnail.
            files.append(replace(file, page=page) if is_stack or page else file)
            names.append(f"{own_name}#{page + 1}" if is_stack else own_name)
            origins.append(row)
            (deep if contents.is_deep else plain).append(len(files) - 1)
        if is_stack:
            remark = "several pages or frames, each read as an image of its own"
            remarks.setdefault(remark, []).append(names[-1])
        if contents.unused:
            remarks.setdefault(contents.unused, []).append(own_name)
        if contents.window:
            windows[contents.window] += 1

    scale, cautions = find_scale(_sampled(files, deep, plain), name, known)
    first = next(_readable(files), None)
    window = max(windows, key=windows.__getitem__, default="")
    scale = replace(scale, is_grey=None if first is None else first.shape[2] == 1, window=window)
    for at in deep:
        files[at] = replace(files[at], scale=scale)
    for remark, examples in remarks.items():
        cautions.append(
            f"{len(examples):,} file(s) of {name} hold {remark}, such as {examples[0]}."
        )
    if windows and known and known.window:
        windows[known.window] += 0
    if len(windows) > 1:
        cautions.append(
            f"The DICOM files of {name}{' and the known ones' if known else ''} have different "
            f"windows ({some(windows, 3)}). Each is read by its own, so a window alone can get an "
            "image flagged. Give them one window, or none."
        )
    return replace(rows.take(origins), images=files, names=names), scale, cautions


def _readable(files: Iterable[ImageFile]) -> Iterator[np.ndarray]:
    for file in files:
        with suppress(UnreadableImageError):
            yield read_values(file, side=8)


def _sampled(files: list[ImageFile], deep: list[int], plain: list[int]) -> Iterator[np.ndarray]:
    """Of 8-bit files it only matters that there are some."""
    yield from _readable(files[at] for at in sample(deep))
    yield from islice(_readable(files[at] for at in plain), 1)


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
        raise InputError(
            "groups takes too long to match. Avoid a repetition within another, as in (.*)*."
        ) from error
    if names and not any(found):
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
    if rows.unused:
        left_out.append(f"{counted(len(rows.unused), 'column')} ({some(rows.unused)})")
    if rows.skipped:
        left_out.append(f"{counted(len(rows.skipped), 'other file')} ({some(rows.skipped, 3)})")
    return f"{text}.\n  Left out: {'; '.join(left_out)}." if left_out else f"{text}."
