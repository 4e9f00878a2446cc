"""The records in an output folder, by which a sweep resumes and the book is bound.

execution.json, a run's receipt, says how it ended, what determined it and which files it left.
sweep.json has notebook, question, profile and runs: each with folder, point, error and a status
of finished, failed or pending. The tables beside it hold the rows of all finished runs, with a
column for each axis of the grid, or grid_NAME if NAME is taken.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import UserString
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from ood_lib.errors import InputError
from ood_lib.runner.params import as_text
from ood_lib.runner.plan import Job, question_of, texts_of
from ood_lib.storage import digest, is_partial, make_folder, to_json, write_atomically
from ood_lib.tables import to_csv

RECEIPT, SWEEP = "execution.json", "sweep.json"
TABLES = ("results.csv", "summary.csv")
VERSION = 1
PACKAGE = Path(__file__).parents[1]
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)")


def library_digest() -> str:
    """Equal for a checkout and a wheel of the same code, whatever the line endings."""
    names = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("[!.]*.py"))
    return digest([(PACKAGE / name).read_text("utf-8") for name in names if "/." not in f"/{name}"])


def key_of(job: Job, library: str) -> str:
    """Saved outputs and the output folder's place do not change a run."""
    parameters = sorted(item for item in job.parameters.items() if item[0] != "out_dir")
    own_code = {name: hashlib.sha256(text).hexdigest() for name, text in job.own_code.items()}
    cells = texts_of(job.source, "code") + texts_of(job.source, "markdown")
    return digest(cells, to_json(parameters), job.pdf, library, own_code)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_record(path: Path, job: Job, **facts: Any) -> None:
    about = {"notebook": job.notebook.stem, "question": question_of(job.source)}
    record = {"format_version": VERSION, **about, "profile": job.profile, **facts}
    write_atomically(path, to_json(record, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of another version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format_version") == VERSION else {}


def receipt_of(job: Job) -> dict[str, Any]:
    return {"status": "pending", "error": "", "files": {}} | read_record(job.folder / RECEIPT)


def is_finished(job: Job, library: str) -> bool:
    """Whether this very point of a sweep has run to its end, and its files are unchanged."""
    receipt = receipt_of(job)
    if not job.point or receipt["status"] != "finished" or not job.page.exists():
        return False
    files = {job.folder / name: checksum for name, checksum in receipt["files"].items()}
    is_intact = all(path.is_file() and _checksum(path) == files[path] for path in files)
    return is_intact and receipt.get("key") == key_of(job, library)


def prepare(job: Job) -> None:
    """Make the run's folder, and remove what could be taken for the coming run's."""
    make_folder(job.folder)
    stale = [job.failed_page, job.failed_page.with_suffix(".ipynb")]
    if job.point:
        stale += [job.home / RECEIPT, *(job.folder / name for name in (RECEIPT, *TABLES))]
    for path in stale:
        path.unlink(missing_ok=True)


def write_receipt(job: Job, library: str, error: str) -> None:
    if job.point:  # the page is left out, as its links change with later runs
        paths = set(job.folder.rglob("*")) - {job.page}
    else:  # the folder may be any of the user's
        paths = {job.folder / name for name in TABLES}
        (job.folder / SWEEP).unlink(missing_ok=True)
    files = {
        path.relative_to(job.folder).as_posix(): _checksum(path)
        for path in sorted(paths)
        if path.is_file() and not is_partial(path) and not error
    }
    outcome = {"status": "failed" if error else "finished", "error": error}
    _write_record(job.folder / RECEIPT, job, **outcome, key=key_of(job, library), files=files)


def write_sweep(jobs: Sequence[Job]) -> None:
    runs = []
    for job in jobs:
        receipt = receipt_of(job)
        outcome = {"status": receipt["status"], "error": receipt["error"]}
        runs.append({"folder": job.folder.name, "point": job.point, **outcome})
    _write_record(jobs[0].home / SWEEP, jobs[0], runs=runs)


def _read_table(path: Path) -> pd.DataFrame:
    """As text, so that 007 and NA come through as they were written. Empty without a table."""
    try:
        return pd.read_csv(path, dtype=str, na_filter=False, encoding_errors="backslashreplace")
    except (FileNotFoundError, pd.errors.EmptyDataError):
        return pd.DataFrame()
    except pd.errors.ParserError as error:
        raise InputError(f"{path} is not a table: {error}. Save it with Run.save.") from error


def summary_in(folder: Path) -> pd.DataFrame:
    return _read_table(folder / "summary.csv").replace("", "-")


def write_tables(jobs: Sequence[Job]) -> None:
    """The rows of the finished runs in the grid's order, behind the grid's columns."""
    for name in TABLES:
        having = [job for job in jobs if name in receipt_of(job)["files"]]
        if not having:
            (jobs[0].home / name).unlink(missing_ok=True)
            continue
        joined = pd.concat({k: _read_table(job.folder / name) for k, job in enumerate(having)})
        axes = [f"grid_{axis}" if axis in joined else axis for axis in jobs[0].point]
        rows = []
        for (k, _), *cells in joined.fillna("").itertuples():
            texts = [*map(as_text, having[k].point.values()), *cells]
            # to_csv would take the str "-0.5" for a formula.
            rows.append([UserString(text) if NUMBER.fullmatch(text) else text for text in texts])
        write_atomically(jobs[0].home / name, to_csv([*axes, *joined], rows))
