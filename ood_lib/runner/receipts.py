"""execution.json: how a run ended, what determined it, and which files it left."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ood_lib.runner.plan import Job, question_of
from ood_lib.storage import digest, to_json, write_atomically

RECEIPT = "execution.json"
VERSION = 1
PACKAGE = Path(__file__).parents[1]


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


def describe(job: Job) -> dict[str, Any]:
    return {
        "format_version": VERSION,
        "notebook": job.notebook.stem,
        "question": question_of(job.source),
        "profile": job.profile,
    }


def write_receipt(job: Job, key: str, error: str, files: Iterable[str]) -> dict[str, Any]:
    receipt = describe(job) | {
        "status": "failed" if error else "finished",
        "error": error,
        "key": key,
        "files": {name: _checksum(job.folder / name) for name in sorted(files)},
    }
    write_atomically(job.folder / RECEIPT, to_json(receipt, indent=2) + "\n")
    return receipt


def read_record(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, damaged or of another version."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and record.get("format_version") == VERSION else {}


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
