"""review.csv: the images that a person has looked at and named."""

from __future__ import annotations

import csv
import hashlib
import io
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ood_lib.images.files import ImageFile, UnreadableImageError, is_path
from ood_lib.images.lists import STRAY, Sheet, label_key, locate, read_sheet, tidy_label
from ood_lib.images.reading import read_table
from ood_lib.images.rows import counted, find_roles, some, split_named, unlabelled
from ood_lib.images.table import ImageTable, same_place
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path, write_atomically
from ood_lib.support.tables import as_text, from_text

JUNK = "junk"
# What people write for an image that must never pass as known.
REJECTED = r"(?i)junk|reject(ed)?|discard|delete|remove|ignore|skip|trash|not[\W_]+an?[\W_].*"
# Optional columns, which the widget fills: what the file held, and the label that its group got.
CHECKSUM, GROUP_LABEL = "checksum", "group_label"


class Mark(NamedTuple):
    label: str
    is_of_group: bool  # and was not set by itself
    is_stale: bool  # the file holds another picture by now


def label_of(known_class: Any) -> str:
    """A blank label is no mark, so images without a class go by the name "known"."""
    return str(known_class) or "known"


def checksum_of(address: str) -> str:
    with suppress(UnreadableImageError):
        return f"sha256:{hashlib.sha256(ImageFile.at(address).read()).hexdigest()[:16]}"
    return ""


class _Review:
    """The file's cells, and the address of each row's picture."""

    def __init__(self, path: Path, batches: Sequence[ImageTable]) -> None:
        self.path, self.batches = path, batches
        has_content = path.exists() and path.stat().st_size
        self.sheet = read_sheet(ImageFile(path)) if has_content else Sheet(["path", "label"], [])
        if (heading := find_roles(self.sheet.header).get("labels")) is None:
            raise InputError(f"{path} has no column named label. Start it with path,label.")
        self.label_column = self.sheet.header.index(heading)
        self.path_column = self.sheet.path_column
        self.named = {n: b.address(row) for b in batches for row, n in enumerate(b.names)}
        # Earlier days' names are looked for in the folders beside the batch.
        firsts = ((batch.address(0), batch.names[0]) for batch in batches if len(batch))
        parents = {Path(address.removesuffix(name)).parent for address, name in firsts if address}
        beside = (each for parent in parents for each in parent.glob("*/"))
        self.days = [folder for folder in beside if split_named(folder.name) != "train"]
        self.addresses = [self._address(row[self.path_column]) for row in self.sheet.rows]

    def _address(self, cell: str) -> str:
        """A cell is a path from the file's folder, or a name as some batch's report shows it."""
        cell = from_text(cell).strip('"\u201c\u201d')
        if (file := locate(self.path.parent, cell)).path.exists():
            return file.address
        files = (locate(day, cell) for day in self.days)
        found = [*(f.address for f in files if f.path.is_file()), self.named.get(cell)]
        places = sorted({same_place(each): each for each in found if each}.values())
        if len(places) > 1:
            fix = "Put its folder in front of it."
            raise InputError(f"{cell} in {self.path} may be {places[0]} or {places[1]}. {fix}")
        return places[0] if places else file.address

    def marks(self) -> dict[str, Mark]:
        """A typed row is stale if its picture is in a batch, and newer than the review."""
        marks, places = {}, [batch.find(self.addresses) for batch in self.batches]
        for at, (address, row) in enumerate(zip(self.addresses, self.sheet.rows, strict=True)):
            cells, label = dict(zip(self.sheet.header, row, strict=True)), row[self.label_column]
            if not (label and row[self.path_column]):
                continue
            is_stale, picture = False, ImageFile.at(address).path
            if checksum := cells.get(CHECKSUM):
                is_stale = checksum_of(address) not in (checksum.lower(), "")
            elif any(found[at] is not None for found in places) and picture.exists():
                is_stale = picture.stat().st_mtime > self.path.stat().st_mtime
            is_of_group = cells.get(GROUP_LABEL) == label
            marks[address] = Mark(tidy_label(from_text(label)), is_of_group, is_stale)
        return marks


def read_review(path: PathLike, batches: Sequence[ImageTable] = ()) -> dict[str, Mark]:
    """Each image's mark, by its address. A later row overrules an earlier one."""
    if not (path := user_path(path)).exists():
        raise InputError(f"There is no file {path}. Check the path.")
    return _Review(path, batches).marks()


def write_review(
    path: PathLike,
    labels: Mapping[str, str],
    batches: Sequence[ImageTable] = (),
    as_group: bool = False,
) -> None:
    """Set the labels of these addresses, and leave all else in the file as it is.

    ``as_group`` spares the images that were marked by themselves, in the widget or by typing.
    """
    review = _Review(path := user_path(path), batches)
    marks = review.marks() if as_group else {}
    spared = {same_place(a) for a, mark in marks.items() if not (mark.is_of_group or mark.is_stale)}
    added = [heading for heading in (CHECKSUM, GROUP_LABEL) if heading not in review.sheet.header]
    header, rows = review.sheet.header + added, [r + [""] * len(added) for r in review.sheet.rows]
    rows_at, home = defaultdict(list), os.path.abspath(path.parent) + os.sep
    for address, row in zip(review.addresses, rows, strict=True):
        rows_at[same_place(address)].append(row)
    for address, label in labels.items():
        if (place := same_place(address)) in spared:
            continue
        if label and not rows_at[place]:
            rows.append(row := [""] * len(header))
            row[review.path_column] = as_text(address.removeprefix(home))
            rows_at[place].append(row)
        for row in rows_at[place]:
            row[review.label_column] = as_text(label)
            row[header.index(CHECKSUM)] = checksum_of(address)
            row[header.index(GROUP_LABEL)] = as_text(label) if as_group else ""
    table = io.StringIO()
    csv.writer(table, delimiter=review.sheet.delimiter).writerows([header, *rows])
    text = review.sheet.above + table.getvalue()
    # Excel takes a file for UTF-8 only if it starts with the byte order mark.
    write_atomically(path, text if text.isascii() else f"\ufeff{text}")


def read_confirmed(
    confirmed: Any, known: ImageTable, batches: Sequence[ImageTable] = ()
) -> ImageTable | None:
    """The images that reviews add to the known ones, or None if there are none.

    ``confirmed`` is a review file, a list of them, or images with their labels. A review may name
    an image as the report on one of the ``batches`` does. Junk, unlabelled images and replaced
    pictures are left out, and a label is spelt as the known class that it stands for.

    >>> known = read_table(np.eye(2), "train", labels=["cat", "dog"])
    >>> read_confirmed((np.ones((3, 2)), ["Cat.", "junk", "fox"]), known).labels.tolist()
    ['cat', 'fox']
    """
    files = [] if confirmed is None else [confirmed] if is_path(confirmed) else confirmed
    table, cautions = ImageTable([]), []
    if isinstance(files, list | tuple) and all(map(is_path, files)):
        marks = {a: mark for file in files for a, mark in read_review(file, batches).items()}
        if labels := {address: mark.label for address, mark in marks.items() if not mark.is_stale}:
            table = read_table(list(labels), "confirmed", labels=list(labels.values()), known=known)
        if stale := [address for address in marks if address not in labels]:
            cautions.append(
                f"{counted(len(stale), 'confirmed file')}, such as {stale[0]}, changed after the "
                "review, and so are left out. Keep each day's pictures in a folder of their own."
            )
    elif ((table := read_table(confirmed, "confirmed", known=known)).labels == "").all():
        raise InputError("confirmed has no labels. Give review.csv, or (images, labels).")
    if not (kept := _known_spellings(table.labels.tolist(), known)):
        for caution in cautions:
            warnings.warn(caution, stacklevel=2)
        return None
    sizes = some(f"{label_of(each)}: {count:,}" for each, count in Counter(kept.values()).items())
    understood = f"confirmed: {counted(len(kept), 'image')} ({sizes})."
    if dropped := len(table) - len(kept):
        understood += f"\n  Left out: {counted(dropped, 'image')}, rejected or unlabelled."
    table = replace(table.take(list(kept)), labels=np.array(list(kept.values())))
    return replace(table, understood=understood, warnings=table.warnings + cautions)


def _known_spellings(labels: list[Any], known: ImageTable) -> dict[int, Any]:
    """By row, each label that names a class, as the known images or an earlier row spell it."""
    classes = {label_of(each): each for each in known.labels.tolist()}
    spellings, kept = defaultdict(list), {}
    for text, each in classes.items():
        spellings[label_key(text)].append(each)
    for row, label in enumerate(map(str, labels)):
        if label in classes and label != JUNK:
            kept[row] = classes[label]
        elif label_key(label) in spellings.keys() - {JUNK} or _names_a_class(label):
            bare = label.strip(STRAY)
            spelt = label if re.search(r'["(\[]', bare) else bare  # as in: rose (red)
            kept[row], *others = spellings.setdefault(label_key(label), [spelt])
            if others:
                raise InputError(f"The label {label} may be {kept[row]} or {others[0]}. Write one.")
    return kept


def _names_a_class(label: str) -> bool:
    key = label_key(label)
    return bool(key) and not (re.fullmatch(REJECTED, key) or unlabelled([label]))
