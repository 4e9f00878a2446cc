"""What a sweep leaves beside its runs' folders: sweep.json, and the combined tables.

sweep.json has notebook, question, profile and runs: each with folder, point, error and a status of
finished, failed or pending. The tables have a column for each axis, or grid_NAME if NAME is taken.
"""

from __future__ import annotations

import csv
import io
import re
from collections import UserString
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ood_lib.errors import InputError
from ood_lib.runner.grid import as_text
from ood_lib.runner.plan import Job
from ood_lib.runner.receipts import describe
from ood_lib.storage import to_json, write_atomically
from ood_lib.tables import to_csv

RECORD = "sweep.json"
TABLES = ("results.csv", "summary.csv")
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)")
Receipts = Mapping[Path, Mapping[str, Any]]  # by a run's folder; none for a run still to do


def write_record(jobs: Sequence[Job], receipts: Receipts) -> None:
    runs = [
        {
            "folder": job.folder.name,
            "point": job.point,
            "status": receipts.get(job.folder, {}).get("status", "pending"),
            "error": receipts.get(job.folder, {}).get("error", ""),
        }
        for job in jobs
    ]
    record = describe(jobs[0]) | {"runs": runs}
    write_atomically(jobs[0].home / RECORD, to_json(record, indent=2) + "\n")


def write_tables(jobs: Sequence[Job], receipts: Receipts) -> None:
    """The rows of the finished runs in the grid's order, behind the grid's columns."""
    finished = [job for job in jobs if receipts.get(job.folder, {}).get("status") == "finished"]
    for name in TABLES:
        having = [job for job in finished if name in receipts[job.folder]["files"]]
        if having:
            write_atomically(jobs[0].home / name, _combine(having, name))
        else:
            (jobs[0].home / name).unlink(missing_ok=True)


def read_table(path: Path) -> tuple[list[str], list[list[str]]]:
    """As text, so that 007 and NA come through as they were written."""
    text = path.read_bytes().decode("utf-8-sig", "backslashreplace")
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Save it with Run.save.") from error
    return rows[0] if rows else [], rows[1:]


def _combine(jobs: Sequence[Job], name: str) -> str:
    tables = [read_table(job.folder / name) for job in jobs]
    columns = list(dict.fromkeys(key for header, _ in tables for key in _numbered(header)))
    names = [name for name, _ in columns]
    axes = [_free_name(axis, names) for axis in jobs[0].point]
    rows = []
    for job, (header, own_rows) in zip(jobs, tables, strict=True):
        point = [as_text(value) for value in job.point.values()]
        for row in own_rows:
            cells = dict(zip(_numbered(header), row, strict=False))
            rows.append([*point, *(cells.get(column, "") for column in columns)])
    return to_csv([*axes, *names], (map(_spare_numbers, row) for row in rows))


def _numbered(header: list[str]) -> list[tuple[str, int]]:
    """Two columns may have one name, as under a header of two levels."""
    return [(name, header[:position].count(name)) for position, name in enumerate(header)]


def _free_name(axis: str, taken: list[str]) -> str:
    return _free_name(f"grid_{axis}", taken) if axis in taken else axis


def _spare_numbers(cell: str) -> object:
    """``to_csv`` would take the text -0.5 for a formula."""
    return UserString(cell) if NUMBER.fullmatch(cell) else cell
