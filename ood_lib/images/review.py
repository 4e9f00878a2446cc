"""review.csv: the images that a person has looked at and named."""

from __future__ import annotations

import csv
import hashlib
import io
import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ood_lib.errors import InputError
from ood_lib.images.files import ImageFile, UnreadableImageError, is_path
from ood_lib.images.lists import STRAY, Sheet, label_key, locate, read_sheet, tidy_label
from ood_lib.images.reading import read_table
from ood_lib.images.rows import counted, find_roles, some, unlabelled
from ood_lib.images.table import ImageTable, same_place
from ood_lib.storage import PathLike, user_path, write_atomically
from ood_lib.tables import as_text, from_text

JUNK = "junk"
# Optional columns, which the widget fills: what the file held, and the label that its group got.
CHECKSUM, GROUP_LABEL = "checksum", "group_label"


class Mark(NamedTuple):
    label: str
    is_of_group: bool  # and was not set by itself
    is_stale: bool  # the file holds another picture by now


def label_of(known_class: Any) -> str:
    """A blank label is no mark, so images without a class go by the name "known"."""
    return str(known_class) or "known"


def _checksum(address: str) -> str:
    with suppress(UnreadableImageError), ImageFile.at(address).open() as content:
        return f"sha256:{hashlib.sha256(content.read()).hexdigest()[:16]}"
    return ""


def _open(path: Path) -> tuple[Sheet, int]:
    """Also the position of the labels."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    sheet = read_sheet(ImageFile(path))
    if (heading := find_roles(sheet.header).get("labels")) is None:
        raise InputError(f"{path} has no column named label. Start it with the line path,label.")
    return sheet, sheet.header.index(heading)


def _addresses(path: Path, cells: list[str], batches: Sequence[ImageTable]) -> list[str]:
    """A cell is a path from the file's folder, or a name as the report of some batch shows it."""
    homes = {
        Path(address.removesuffix(batch.names[0]))
        for batch in batches
        if len(batch) and (address := batch.address(0))
    }
    homes |= {sibling for home in homes for sibling in home.parent.glob("*/")}

    def address_of(cell: str) -> str:
        cell = from_text(cell).strip('"\u201c\u201d')
        if (file := locate(path.parent, cell)).path.exists():
            return file.address
        files = (locate(home, cell) for home in homes)
        found = {same_place(each.address): each.address for each in files if _is_there(each)}
        if len(found) > 1:
            first, second, *_ = sorted(found.values())
            raise InputError(
                f"{cell} in {path} may be {first} or {second}. Put its folder in front of it."
            )
        return next(iter(found.values()), file.address)

    return [address_of(cell) for cell in cells]


def _is_there(file: ImageFile) -> bool:
    return bool(_checksum(file.address)) if file.member else os.path.isfile(file.path)


def read_review(path: PathLike, batches: Sequence[ImageTable] = ()) -> dict[str, Mark]:
    """Each image's mark, by its address. A later row overrules an earlier one.

    A row without a checksum is stale if its picture lies in a batch and is newer than the review.
    """
    path = user_path(path)
    sheet, label_column = _open(path)
    path_column = sheet.path_column
    rows = [row for row in sheet.rows if row[path_column] and row[label_column]]
    addresses = _addresses(path, [row[path_column] for row in rows], batches)
    places = [batch.find(addresses) for batch in batches]
    marks = {}
    for at, (address, row) in enumerate(zip(addresses, rows, strict=True)):
        cells, label = dict(zip(sheet.header, row, strict=True)), row[label_column]
        if checksum := cells.get(CHECKSUM):
            is_stale = _checksum(address) not in (checksum.lower(), "")
        else:
            is_stale = any(found[at] is not None for found in places) and (
                ImageFile.at(address).path.stat().st_mtime > path.stat().st_mtime
            )
        marks[address] = Mark(
            tidy_label(from_text(label)), cells.get(GROUP_LABEL) == label, is_stale
        )
    return marks


def write_review(
    path: PathLike,
    labels: Mapping[str, str],
    batches: Sequence[ImageTable] = (),
    as_group: bool = False,
) -> None:
    """Set the labels of these addresses, and leave all else in the file as it is.

    ``as_group`` spares the images that were marked by themselves, in the widget or by typing.
    """
    path = user_path(path)
    sheet, label_column, marks = Sheet(["path", "label"], []), 1, {}
    if path.exists() and path.stat().st_size:
        (sheet, label_column), marks = _open(path), read_review(path, batches)
    single = {same_place(a) for a, mark in marks.items() if not (mark.is_of_group or mark.is_stale)}
    path_column = sheet.path_column
    added = [heading for heading in (CHECKSUM, GROUP_LABEL) if heading not in sheet.header]
    header, rows = sheet.header + added, [row + [""] * len(added) for row in sheet.rows]
    addresses = _addresses(path, [row[path_column] for row in rows], batches)
    rows_of: dict[str, list[list[str]]] = {}
    for address, row in zip(addresses, rows, strict=True):
        rows_of.setdefault(same_place(address), []).append(row)
    for address, label in labels.items():
        place = same_place(address)
        if as_group and place in single:
            continue
        if place not in rows_of and label:
            rows.append(row := [""] * len(header))
            row[path_column] = as_text(address.removeprefix(f"{path.absolute().parent}{os.sep}"))
            rows_of[place] = [row]
        for row in rows_of.get(place, []):
            row[label_column] = as_text(label)
            row[header.index(CHECKSUM)] = _checksum(address)
            row[header.index(GROUP_LABEL)] = as_text(label) if as_group else ""
    text = io.StringIO()
    text.write(sheet.above)
    csv.writer(text, delimiter=sheet.delimiter).writerows([header, *rows])
    target = path.resolve()
    mode = target.stat().st_mode if target.exists() else None
    # Excel takes a file for UTF-8 only if it starts with the byte order mark.
    write_atomically(
        target,
        text.getvalue().encode(
            "utf-8" if text.getvalue().isascii() else "utf-8-sig", "backslashreplace"
        ),
    )
    if mode is not None:
        target.chmod(mode)


def read_confirmed(
    confirmed: Any, known: ImageTable, batches: Sequence[Any] = ()
) -> ImageTable | None:
    """Read the images that a review adds to the known ones.

    Parameters
    ----------
    confirmed : path, list of paths or container
        None, a review file, a list of them, or images with their labels.
    known : ImageTable
        The known images. A label that differs from one of theirs only in letter case or stray
        punctuation becomes that one.
    batches : sequence of ImageTable or path
        Tables or folders of new images, whose names a review may use in place of paths.

    Returns
    -------
    ImageTable or None
        Without junk, unlabelled images and replaced pictures. None if nothing is left.

    Examples
    --------
    >>> known = read_table(np.eye(2), "train", labels=["cat", "dog"])
    >>> read_confirmed((np.ones((3, 2)), ["Cat.", "junk", "fox"]), known).labels.tolist()
    ['cat', 'fox']
    """
    files = [confirmed] if is_path(confirmed) else confirmed
    if files is None:
        return None
    stale: list[str] = []
    if isinstance(files, list | tuple) and all(map(is_path, files)):
        tables = [read_table(b, "new", known=known) if is_path(b) else b for b in batches]
        marks = {a: mark for file in files for a, mark in read_review(file, tables).items()}
        stale = [address for address, mark in marks.items() if mark.is_stale]
        labels = {address: mark.label for address, mark in marks.items() if not mark.is_stale}
        table = ImageTable([])
        if labels:
            table = read_table(list(labels), "confirmed", labels=list(labels.values()), known=known)
    else:
        table = read_table(confirmed, "confirmed", known=known)
        if (table.labels == "").all():
            raise InputError("confirmed has no labels. Give review.csv, or (images, labels).")
    labels_found = _as_known(table.labels.tolist(), known)
    kept = [row for row, label in enumerate(labels_found) if label is not None]
    cautions = [
        f"{counted(len(stale), 'confirmed file')}, such as {address}, changed after the review, "
        "and so are left out. Keep each day's pictures in a folder of their own."
        for address in stale[:1]
    ]
    if not kept:
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return None
    column = np.array([labels_found[row] for row in kept])
    sizes = some(f"{label_of(each)}: {count:,}" for each, count in Counter(column.tolist()).items())
    understood = f"confirmed: {counted(len(kept), 'image')} ({sizes})."
    if len(kept) < len(table):
        understood += (
            f"\n  Left out: {counted(len(table) - len(kept), 'image')}, junk or unlabelled."
        )
    table = table.take(kept)
    return replace(table, labels=column, understood=understood, warnings=table.warnings + cautions)


def _as_known(labels: list[Any], known: ImageTable) -> list[Any]:
    """Each label as a known class or an earlier row spells it; None for what is left out."""
    classes = {label_of(each): each for each in known.labels.tolist()}
    spellings: dict[str, list[Any]] = {}
    for text, each in classes.items():
        spellings.setdefault(label_key(text), []).append(each)

    def matched(label: str) -> Any:
        if label in classes and label != JUNK:
            return classes[label]
        if label_key(label) in (JUNK, "") or unlabelled([label]):
            return None
        bare = label.strip(STRAY)
        is_part = re.search(r'["(\[]', bare)  # as in: rose (red)
        first, *others = spellings.setdefault(label_key(label), [label if is_part else bare])
        if others:
            raise InputError(
                f"The confirmed label {label} may be {first} or {others[0]}. Write one."
            )
        return first

    return [matched(str(label)) for label in labels]
