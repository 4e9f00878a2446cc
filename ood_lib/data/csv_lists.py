"""Read a CSV of image paths and labels, as a spreadsheet saves it."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
import unicodedata
from pathlib import Path

from ood_lib.data.own_files import FileList
from ood_lib.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
LARGEST_FILE = 500_000_000  # bytes
DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # rows
# Headings in lower case and without spaces or punctuation. An earlier one wins.
HEADINGS = {
    "path": "path filepath imagepath file filename image imagefile imagename imageindex",
    "label": "label labels class classname category target diagnosis finding findinglabels",
    "split": "split subset set",
}
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), "val")
Row = tuple[int, list[str]]  # the line number, and the cells


def _text(path: Path) -> str:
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
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:  # Excel's plain "CSV" on Windows
        return content.decode("cp1252", "replace")


def _rows(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path} is not a valid CSV file: {error}. Save it again.") from error
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(cells: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    return {
        role: plain.index(found[0])
        for role, headings in HEADINGS.items()
        if (found := [heading for heading in headings.split() if heading in plain])
    }


def _table(path: Path) -> tuple[dict[str, int], list[str], list[Row]]:
    """The columns by role, the header, and the rows below it. A title may stand above it."""
    text = _text(path).replace("\0", "").rstrip("\x1a")
    start = "\n".join(text[:100_000].splitlines()[:HEADER_WITHIN])
    headers = [
        (len(columns), -line, delimiter, columns, cells)
        for delimiter in DELIMITERS
        for line, cells in _rows(path, start, delimiter)
        if "path" in (columns := _columns(cells))
    ]
    if not headers:
        raise InputError(
            f"{path} has no column named path. Start it with the line path,label or "
            "path,label,split."
        )
    _, above, delimiter, columns, header = max(headers, key=lambda found: found[:2])
    rows = [row for row in _rows(path, text, delimiter) if row[0] > -above and row[1] != header]
    return columns, header, rows


def _label(cell: str) -> str:
    """A spreadsheet may write 1 as 1.0 or 1.00E+00, and macOS spells accents as two code points."""
    is_number = re.fullmatch(r"-?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)", cell)
    if is_number and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return unicodedata.normalize("NFC", cell)


def _name(folder: Path, cell: str) -> str:
    name = cell.replace("\\", "/")
    spellings = (cell, name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
    return next((each for each in spellings if os.path.exists(folder / each)), name)


def csv_lists(path: Path) -> list[FileList]:
    """One list, or a training and a test list. Validation rows serve if there are no test rows."""
    columns, header, rows = _table(path)
    others = [cell for index, cell in enumerate(header) if cell and index not in columns.values()]
    if "label" not in columns and others:
        raise InputError(
            f"{path} has no column named label. Rename one of {', '.join(others[:10])}, or keep "
            "only the paths if the images have no labels."
        )
    splits: dict[str, list[tuple[str, str]]] = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header. Put quotes around a value "
                "that holds the separator."
            )
        value = {role: "".join(cells[index : index + 1]) for role, index in columns.items()}
        if empty := [role for role, cell in value.items() if not cell]:
            raise InputError(f"Line {line} of {path} has no {empty[0]}. Fill it in or remove it.")
        if (split := SPLITS.get(value.get("split", "train").lower())) is None:
            raise InputError(
                f"Line {line} of {path} has the split {value['split']!r}. Write train, val or test."
            )
        entry = _name(path.parent, value["path"]), _label(value.get("label", ""))
        splits.setdefault(split, []).append(entry)
    parts = [
        part for part in (splits.get("train"), splits.get("test") or splits.get("val")) if part
    ]
    if not parts:
        raise InputError(f"{path} lists no images. Add a row for each.")
    return [
        FileList(path, [name for name, _ in part], path.parent, [label for _, label in part])
        for part in parts
    ]
