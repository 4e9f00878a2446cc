"""Read a CSV of image paths, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from ood_lib.errors import InputError
from ood_lib.images.files import ImageFile
from ood_lib.images.folders import split_named
from ood_lib.storage import user_path

SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xls", ".xlsx", ".ods")
LARGEST_FILE = 500_000_000  # bytes
DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # rows
# Headings in lower case and without spaces or punctuation. An earlier one wins.
HEADINGS = {
    "path": "path filepath imagepath file filename image imagefile imagename imageindex",
    "label": "label labels class classname category target diagnosis finding findinglabels",
    "split": "split subset set",
    "group": "group groups groupid",
}


class Table(NamedTuple):
    path: Path
    lines: list[int]
    columns: dict[str, list[str]]  # by role
    others: list[str]  # the headings that have no role

    def files(self) -> list[ImageFile]:
        return [_locate(self.path.parent, cell) for cell in self.columns["path"]]

    def filled(self, role: str) -> list[str]:
        if "" in (cells := self.columns[role]):
            line = self.lines[cells.index("")]
            raise InputError(f"Line {line} of {self.path} has no {role}. Fill it in or remove it.")
        return cells

    def labels(self) -> list[str]:
        if "label" in self.columns:
            return self.filled("label")
        if headings := ", ".join(self.others[:10]):
            raise InputError(
                f"{self.path} has no column named label. Rename one of {headings}, or keep only "
                "the paths if the images have no labels."
            )
        return [""] * len(self.lines)

    def splits(self) -> list[str] | None:
        if "split" not in self.columns:
            return None
        known = {cell: split_named(cell) or "" for cell in set(self.filled("split"))}
        for line, cell in zip(self.lines, self.columns["split"], strict=True):
            if not known[cell]:
                raise InputError(
                    f"Line {line} of {self.path} has the split {cell!r}. Write train, val or test."
                )
        return [known[cell] for cell in self.columns["split"]]


def _text(path: Path) -> str:
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a workbook. Save its sheet of paths and labels as CSV.")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise InputError(
                f"{path} has {size:,} bytes, over {LARGEST_FILE:,}. List fewer images."
            )
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    return text.replace("\0", "").rstrip("\x1a")


def _roles(cells: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    return {
        role: plain.index(found[0])
        for role, headings in HEADINGS.items()
        if (found := [heading for heading in headings.split() if heading in plain])
    }


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Line numbers and cells, from the header on. A title may stand above it."""
    lines = io.StringIO(_text(path), newline=None).readlines()
    found = [_roles(re.split(f"[{DELIMITERS}]", line)) for line in lines[:HEADER_WITHIN]]
    counts = [len(roles) if "path" in roles else 0 for roles in found]
    if not any(counts):
        return []
    above = counts.index(max(counts))
    # Other headings may hold any of the separators, so the one beside the path's counts.
    separators = re.findall(f"[{DELIMITERS}]", lines[above]) or [","]
    delimiter = separators[max(found[above]["path"] - 1, 0)]
    reader = csv.reader(lines[above:], delimiter=delimiter, skipinitialspace=True)
    try:
        return [(above + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV file: {error}. Save it again.") from error


def read_table(path: Path) -> Table:
    (_, header), *rows = _rows(path) or [(0, [])]
    if "path" not in (roles := _roles(header)):
        raise InputError(
            f"{path} has no column named path. Start it with the line path,label or "
            "path,label,split."
        )
    rows = [(line, cells) for line, cells in rows if any(cells) and cells not in (header, ["```"])]
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header. Put quotes around a value "
                "that holds the separator."
            )
    columns = {
        role: ["".join(cells[index : index + 1]) for _, cells in rows]
        for role, index in roles.items()
    }
    for role in columns.keys() & {"label", "group"}:
        columns[role] = [_label(cell) for cell in columns[role]]
    others = [cell for index, cell in enumerate(header) if cell and index not in roles.values()]
    table = Table(path, [line for line, _ in rows], columns, others)
    table.filled("path")
    return table


def _label(cell: str) -> str:
    """A spreadsheet may write 1 as 1.0 or 1.00E+00, and macOS spells accents as two code points."""
    is_number = re.fullmatch(r"-?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)", cell)
    if is_number and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return unicodedata.normalize("NFC", cell)


def _locate(folder: Path, cell: str) -> ImageFile:
    name = cell.replace("\\", "/")
    for spelling in (cell, name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        file = ImageFile.at(folder / user_path(spelling))
        if os.path.exists(file.path):
            break
    return file
