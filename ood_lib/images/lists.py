"""Lists of images, as spreadsheets save them and as data sets ship them."""

from __future__ import annotations

import csv
import json
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ood_lib.images.files import IMAGE_SUFFIX, ImageFile
from ood_lib.images.rows import MASK_WORD, Rows, find_roles, plain, rows_of_columns, split_named
from ood_lib.support.errors import InputError
from ood_lib.support.storage import user_path
from ood_lib.support.text import OF_LISTS, decoded

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".lst", ".list")
DELIMITER = "[,;\t|]"
HEADER_WITHIN = 30  # lines
STRAY = " .,;:!?\"'`*()[]\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb\u3002"
_has_file = re.compile(rf"{IMAGE_SUFFIX}\b").search
_is_id_heading = re.compile(r"(image|img|file|photo|sample)?(id|ids|idcode|name)").fullmatch


@dataclass
class Sheet:
    """The cells of a list. Each row is as long as the header."""

    header: list[str]
    rows: list[list[str]]
    delimiter: str = ","
    above: str = ""  # a title

    @property
    def path_column(self) -> int:
        """By its heading, else by its cells, else the column of ids."""
        if heading := find_roles(self.header).get("images"):
            return self.header.index(heading)
        masks = [at for at, heading in enumerate(self.header) if re.search(MASK_WORD, heading)]
        files = [at for row in self.rows[:9] for at, cell in enumerate(row) if _has_file(cell)]
        ids = (at for at, cell in enumerate(self.header) if _is_id_heading(plain(cell)))
        return min(files, key=masks.__contains__, default=next(ids, 0))


def read_sheet(file: ImageFile) -> Sheet:
    try:
        text = decoded(file.read(), OF_LISTS)
        if unseen := re.search(r"[\0\x1a]", text):  # which would make another label of a label
            raise ValueError(f"it holds the control character {unseen[0]!r}")
        lines = re.split(r"\r\n?|\n", text)
        is_json = file.address.lower().endswith((".json", ".jsonl"))
        sheet = _of_json(lines) if is_json else _of_lines(lines)
    except (csv.Error, ValueError, AttributeError, TypeError) as error:
        raise InputError(f"{file.address} is no valid list: {error}. Save it as CSV.") from error
    width = len(sheet.header)
    if row := next((row for row in sheet.rows if any(row[width:])), None):
        raise InputError(
            f"The row {sheet.delimiter.join(row)[:80]!r} of {file.address} has more cells than "
            "the header. Put quotes around a value that holds the separator."
        )
    rows = (row for row in sheet.rows if any(row) and row != sheet.header)
    sheet.rows = [(row + [""] * width)[:width] for row in rows]
    return sheet


def _of_json(lines: list[str]) -> Sheet:
    """An array of records, or a record on each line."""
    text = "".join(lines).strip()
    records = json.loads(text if text[:1] == "[" else f"[{','.join(filter(str.strip, lines))}]")
    header = list({key: None for record in records for key in record})
    rows = [["" if each.get(key) is None else str(each[key]) for key in header] for each in records]
    return Sheet(header, rows)


def _of_lines(lines: list[str]) -> Sheet:
    start, has_header = _find_start(lines)
    above, lines = "".join(f"{line}\n" for line in lines[:start]), lines[start:]
    # Other headings may hold any of the separators, so the one beside the path's counts.
    cells, separators = re.split(DELIMITER, lines[0]), re.findall(DELIMITER, lines[0])
    column = Sheet(cells, [cells]).path_column
    delimiter = separators[max(column - 1, 0)] if separators else ","
    is_spaced = re.search(rf"{IMAGE_SUFFIX} +-?\w", next(filter(str.strip, lines[has_header:]), ""))
    if not is_spaced and (separators or (has_header and find_roles(cells))):
        rows = _cells(lines, delimiter)
    else:
        rows = [_split_at_spaces(line.strip()) for line in lines]
        if has_header:
            rows[0] = re.sub(DELIMITER, " ", lines[0]).split()
    if has_header:
        return Sheet(rows[0], rows[1:], delimiter, above)
    header = ["label"] * 2 if len(rows[0]) < 3 else [f"column {n + 1}" for n in range(len(rows[0]))]
    header[column] = "path"
    return Sheet(header, rows, delimiter)


def _split_at_spaces(line: str) -> list[str]:
    """Both the path and a label in words may hold spaces themselves."""
    path, rest = re.findall(rf"(.*{IMAGE_SUFFIX}|\S*)\s*(.*)", line)[0]
    return [path, *(rest.split() if re.fullmatch(r"[-\d.\s]+", rest) else [rest])]


def _find_start(lines: list[str]) -> tuple[int, bool]:
    """The line on which the table starts, below any title, and whether that is a header."""
    top = lines[:HEADER_WITHIN]
    first_file = next((at for at, line in enumerate(top) if _has_file(line)), None)
    filled = [at for at, line in enumerate(top[:first_file]) if plain(line)]

    def usual_headings(at: int) -> int:
        cells = re.split(DELIMITER, top[at])
        if len(cells) == 1 and not find_roles(cells) and len(top[at].split()) <= 3:
            cells = top[at].split()
        return len(find_roles(cells)) + any(_is_id_heading(plain(cell)) for cell in cells)

    best = max(reversed(filled), key=usual_headings, default=None)
    if best is not None and (usual_headings(best) or first_file is not None):
        return best, True
    return (filled[0] if filled else first_file or 0), False


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    """A cell may span lines, but a quote that is never closed ends with its line."""

    def read(text: Iterable[str], strict: bool) -> list[list[str]]:
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)
        return [[cell.strip() for cell in row] for row in reader]

    with suppress(csv.Error):
        rows = read((f"{line}\n" for line in lines), strict=True)
        if not any(_has_file(cell.partition("\n")[2]) for row in rows for cell in row):
            return rows
    return [row for line in lines for row in read([line], strict=False)]


def tidy_label(cell: str) -> str:
    """A spreadsheet may write 1 as 1.0 or 1.00E+00, and macOS spells accents as two code points."""
    is_number = re.fullmatch(r"-?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)", cell)
    is_thousand = re.fullmatch(r"-?[1-9]\d{0,2}[.,]000", cell)
    if is_number and not is_thousand and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return " ".join(unicodedata.normalize("NFC", cell).replace("\N{MINUS SIGN}", "-").split())


def label_key(label: str) -> str:
    """Equal for labels that differ only in letter case, spacing or stray punctuation."""
    text = unicodedata.normalize("NFKC", label).strip(STRAY)
    return re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", " ", text).casefold()


def _spelt_alike(labels: list[str]) -> list[str]:
    """Each in its commonest spelling. In a letter or two, as in A and a, the case is the label."""
    by_key: dict[str, str] = {}
    spellings = {}
    for label, _ in Counter(labels).most_common():
        key = label_key(label)
        is_exact = len(key) < 3 and not key.isdecimal()
        spellings[label] = label if is_exact else by_key.setdefault(key, label)
    return [spellings[label] for label in labels]


def rows_of_list(file: ImageFile) -> Rows:
    """Its images are still the cells as they were typed."""
    sheet = read_sheet(file)
    path_column = sheet.path_column
    if not (filled := [row for row in sheet.rows if row[path_column]]):
        raise InputError(f"{file.address} lists no images. Add a row for each, below path,label.")
    columns = dict(enumerate(zip(*filled, strict=True)))
    paths = list(columns.pop(path_column))
    others = {sheet.header[at]: list(map(tidy_label, cells)) for at, cells in columns.items()}
    rows = rows_of_columns(others | {"image": paths}, file.address)
    rows.labels = rows.labels and _spelt_alike(rows.labels)
    return rows


def locate(folder: Path, cell: str) -> ImageFile:
    name = cell.replace("\\", "/")
    for spelling in (cell, name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        file = ImageFile.at(folder / user_path(spelling))
        if os.path.exists(file.path):
            break
    return file


def match_names(cells: list[str], names: Iterable[str], list_name: str) -> list[str]:
    """The name that each cell stands for, or "". A cell may have more folders in front, or lack
    its folders, its suffix and its leading zeros.

    Where several fit, those in the list's folder are meant, and then those in its split.
    """

    def ends(path: str) -> list[str]:
        parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
        return ["/".join(parts[at:]) for at in range(len(parts))]

    home = list_name.removesuffix(os.path.basename(list_name))
    split, by_end, whole = split_named(Path(list_name).stem), defaultdict(list), {}
    for name in names:
        whole[ends(name)[0]] = name
        for end in ends(name):
            stem = os.path.splitext(end)[0]
            for spelling in {end, stem, stem.lstrip("0") or "0"}:
                by_end[spelling].append(name)

    def match(cell: str) -> str:
        end = ends(cell)[0].removeprefix("./").lstrip("/")
        found = by_end.get(end) or [next(filter(None, map(whole.get, ends(cell))), "")]
        for pattern in (re.escape(home + end) + r"(\.\w+)?$", re.escape(home), f".*{split}.*/"):
            if len(found) > 1:
                found = [name for name in found if re.match(pattern, name, re.I)] or found
        if len(found) > 1:
            raise InputError(f"The listed {cell} may be {found[0]} or {found[1]}. Write its path.")
        return found[0]

    return [match(cell) for cell in cells]
