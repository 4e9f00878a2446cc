"""The records in an output folder, by which a sweep resumes and its index is written.

execution.json, a run's receipt, says how it ended, what determined it and which files it left.
sweep.json has notebook, question, profile and runs: each with folder, point, error and a status
of finished, failed or pending. The tables beside it hold the rows of all finished runs, with a
column for each axis of the grid, or grid_NAME if NAME is taken. Since version 2, both records
hold the parameters that were given.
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

from ood_lib.runner.earlier import EARLIER
from ood_lib.runner.grid import as_text
from ood_lib.runner.plan import Job, question_of, texts_of
from ood_lib.support.errors import InputError
from ood_lib.support.storage import digest, replace_files, to_json, write_atomically
from ood_lib.support.tables import to_csv

RECEIPT, SWEEP = "execution.json", "sweep.json"
TABLES = ("results.csv", "summary.csv")
VERSION = 2
PACKAGE = Path(__file__).parents[1]
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|inf)")


def library_digest() -> str:
    """Equal for a checkout and a wheel of the same code, whatever the line endings."""
    names = sorted(path.relative_to(PACKAGE).as_posix() for path in PACKAGE.rglob("[!.]*.py"))
    bundled = ("docs/", "notebooks/")  # in a wheel alone
    names = [name for name in names if "/." not in f"/{name}" and not name.startswith(bundled)]
    return digest([(PACKAGE / name).read_text("utf-8") for name in names])


def parameters_of(job: Job) -> dict[str, Any]:
    return {name: value for name, value in job.parameters.items() if name != "out_dir"}


def key_of(job: Job, library: str) -> str:
    """Saved outputs and the output folder's place do not change a run."""
    parameters = sorted(parameters_of(job).items())
    own_code = {name: hashlib.sha256(text).hexdigest() for name, text in job.own_code.items()}
    cells = texts_of(job.source, "code") + texts_of(job.source, "markdown")
    return digest(cells, to_json(parameters), job.pdf, library, own_code)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_record(path: Path, job: Job, **facts: Any) -> None:
    about = {"notebook": job.notebook.stem, "question": question_of(job.source)}
    about["profile"] = job.profile
    record = {"format_version": VERSION, **about, "parameters": parameters_of(job), **facts}
    write_atomically(path, to_json(record, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of a later version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    is_ours = isinstance(record, dict) and record.get("format_version") in range(1, VERSION + 1)
    return record if is_ours else {}


def receipt_of(job: Job) -> dict[str, Any]:
    return {"status": "pending", "error": "", "files": {}} | read_record(job.folder / RECEIPT)


def is_intact(folder: Path) -> bool:
    """Whether the folder holds a finished run, with its files as that run left them."""
    receipt = read_record(folder / RECEIPT)
    files = {folder / name: checksum for name, checksum in receipt.get("files", {}).items()}
    is_unchanged = all(path.is_file() and _checksum(path) == files[path] for path in files)
    return receipt.get("status") == "finished" and is_unchanged


def is_finished(job: Job, library: str) -> bool:
    """Whether this very point of a sweep has run to its end, and its files are unchanged."""
    is_this_run = receipt_of(job).get("key") == key_of(job, library)
    return bool(job.point) and is_this_run and is_intact(job.folder)


def own_names(job: Job) -> list[str]:
    """The files that the runner and ``Run.save`` write. The records come first."""
    figures = [path.name for path in job.folder.glob("figure-[0-9][0-9].pdf")]
    pages = [job.page.name, job.page.with_suffix(".ipynb").name]
    return [RECEIPT, SWEEP, *TABLES, "run.json", *pages, *figures]


def files_of(job: Job) -> list[str]:
    """All that is in the folder as a result of a run."""
    if job.folder == job.root:  # which the user named, and may use for more
        paths = [job.folder / name for name in own_names(job)]
    else:
        paths = sorted(job.folder.rglob("[!.]*") if job.point else job.folder.glob("[!.]*"))
    names = (path.relative_to(job.folder).as_posix() for path in paths if path.is_file())
    return [name for name in names if not name.startswith(f"{EARLIER}/")]


def write_receipt(job: Job, library: str, error: str) -> None:
    files = {} if error else {name: _checksum(job.folder / name) for name in files_of(job)}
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
    tables = {}
    for name in TABLES:
        if not (having := [job for job in jobs if name in receipt_of(job)["files"]]):
            continue
        joined = pd.concat({k: _read_table(job.folder / name) for k, job in enumerate(having)})
        axes = [f"grid_{axis}" if axis in joined else axis for axis in jobs[0].point]
        rows = []
        for (k, _), *cells in joined.fillna("").itertuples():
            texts = [*map(as_text, having[k].point.values()), *cells]
            # to_csv would take the str "-0.5" for a formula.
            rows.append([UserString(text) if NUMBER.fullmatch(text) else text for text in texts])
        tables[name] = to_csv([*axes, *joined], rows)
    replace_files(jobs[0].home, tables)
