"""The records in an output folder, by which a sweep resumes and the book is bound.

execution.json, in each run's folder, says how the run ended, what determined it and which files it
left. sweep.json has notebook, question, profile and runs: each with folder, point, error and a
status of finished, failed or pending. The tables beside it hold the rows of all finished runs,
with a column for each axis of the grid, or grid_NAME if NAME is taken.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import UserString
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ood_lib.errors import InputError
from ood_lib.runner.params import as_text
from ood_lib.runner.plan import Job, question_of
from ood_lib.storage import digest, to_json, write_atomically
from ood_lib.tables import to_csv

RECEIPT, SWEEP = "execution.json", "sweep.json"
TABLES = ("results.csv", "summary.csv")
VERSION = 1
PACKAGE = Path(__file__).parents[1]
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)")
Receipts = Mapping[Path, Mapping[str, Any]]  # by a run's folder; none for a run still to do


def library_digest() -> str:
    """Equal for a checkout and a wheel of the same code, whatever the line endings."""
    names = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("[!.]*.py"))
    names = [name for name in names if "/." not in f"/{name}"]
    return digest(names, [(PACKAGE / name).read_text("utf-8") for name in names])


def key_of(job: Job, library: str) -> str:
    """Saved outputs and the output folder's place do not change a run."""
    cells = [
        (cell["cell_type"], "".join(cell["source"]), cell["metadata"].get("tags", []))
        for cell in json.loads(job.source)["cells"]
    ]
    parameters = sorted(item for item in job.parameters.items() if item[0] != "out_dir")
    own_code = {name: hashlib.sha256(text).hexdigest() for name, text in job.own_code.items()}
    return digest(cells, to_json(parameters), library, own_code)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_record(path: Path, job: Job, **facts: Any) -> dict[str, Any]:
    record = {
        "format_version": VERSION,
        "notebook": job.notebook.stem,
        "question": question_of(job.source),
        "profile": job.profile,
        **facts,
    }
    write_atomically(path, to_json(record, indent=2) + "\n")
    return record


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of another version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format_version") == VERSION else {}


def write_receipt(job: Job, key: str, error: str, files: Iterable[str]) -> dict[str, Any]:
    checksums = {name: _checksum(job.folder / name) for name in sorted(files)}
    facts = {"status": "failed" if error else "finished", "error": error, "key": key}
    return _write_record(job.folder / RECEIPT, job, **facts, files=checksums)


def intact_receipt(job: Job, key: str) -> dict[str, Any]:
    """The receipt of this very run, if it finished and its files are unchanged; or empty."""
    receipt = read_record(job.folder / RECEIPT)
    if (receipt.get("key"), receipt.get("status")) != (key, "finished") or not job.page.exists():
        return {}
    try:
        files = receipt["files"].items()
        return receipt if all(_checksum(job.folder / name) == sha for name, sha in files) else {}
    except (OSError, KeyError, AttributeError):
        return {}


def write_sweep(jobs: Sequence[Job], receipts: Receipts) -> None:
    runs = [
        {
            "folder": job.folder.name,
            "point": job.point,
            "status": receipts.get(job.folder, {}).get("status", "pending"),
            "error": receipts.get(job.folder, {}).get("error", ""),
        }
        for job in jobs
    ]
    _write_record(jobs[0].home / SWEEP, jobs[0], runs=runs)


def read_table(path: Path) -> pd.DataFrame:
    """As text, so that 007 and NA come through as they were written."""
    try:
        cells = pd.read_csv(path, dtype=str, na_filter=False, encoding_errors="backslashreplace")
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    except pd.errors.ParserError as error:
        raise InputError(f"{path} is not a table: {error}. Save it with Run.save.") from error
    return cells


def write_tables(jobs: Sequence[Job], receipts: Receipts) -> None:
    """The rows of the finished runs in the grid's order, behind the grid's columns."""
    for name in TABLES:
        having = [job for job in jobs if name in receipts.get(job.folder, {}).get("files", ())]
        if not having:
            (jobs[0].home / name).unlink(missing_ok=True)
            continue
        tables = [read_table(job.folder / name) for job in having]
        joined = pd.concat(tables).fillna("")
        axes = [f"grid_{axis}" if axis in joined else axis for axis in jobs[0].point]
        points = [job.point for job, table in zip(having, tables, strict=True) for _ in table.index]
        rows = (
            map(_spare_numbers, [*map(as_text, point.values()), *cells])
            for point, cells in zip(points, joined.to_numpy(), strict=True)
        )
        write_atomically(jobs[0].home / name, to_csv([*axes, *joined], rows))


def _spare_numbers(cell: str) -> object:
    """``to_csv`` would take the text -0.5 for a formula."""
    return UserString(cell) if NUMBER.fullmatch(cell) else cell
