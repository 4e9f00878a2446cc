"""The files that a run leaves in its output folder."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np

from ood_lib.images.files import is_path
from ood_lib.screening.causes import CAUSES, nearest_known
from ood_lib.screening.facts import COLUMNS, Facts
from ood_lib.screening.report import render
from ood_lib.screening.verdict import verdict
from ood_lib.support.errors import InputError
from ood_lib.support.storage import (
    PathLike,
    make_folder,
    replace_files,
    to_json,
    user_path,
    write_atomically,
)
from ood_lib.support.tables import looks_like_formula, to_csv

FORMAT_VERSION = 3
# Each file, and what any release wrote into it. A spreadsheet may have changed the separators.
FILES = {
    "scores": ("scores.csv", rb"path\W+score\W+p_value\W+flagged"),
    "report": ("report.html", rb"Made by ood_lib"),
    "kinds": ("kinds.csv", rb"path\W+kind\W+nearest_known"),
    "summary": ("summary.json", rb'"rate_kind"'),
}


def check_output(out: PathLike | None, *sources: Any) -> None:
    """Refuses a folder where the run would replace a user's file, or hide images from itself."""
    if out is None:
        return
    folder = user_path(out)
    for name, signature in FILES.values():
        file = folder / name
        if os.path.lexists(file) and not (
            file.is_file() and re.search(signature, file.read_bytes())
        ):
            raise InputError(f"{file} was not written by ood_lib. Move it, or choose another out.")
    for source in map(user_path, filter(is_path, sources)):
        if source.resolve() in folder.resolve().parents and _holds_images(folder):
            raise InputError(
                f"The output folder {folder} lies in {source} and holds images, perhaps a class, "
                "which would be left out. Choose another out."
            )
    make_folder(folder)


def _holds_images(folder: Path) -> bool:
    """Anything but tables, pages and saved detectors may be one."""
    others = (".csv", ".json", ".html", ".safetensors", ".ipynb")
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return any(file.suffix not in others for file in files)


def write_files(facts: Facts, warnings: list[str], folder: PathLike) -> None:
    check_output(folder)
    _keep_edited_tables(user_path(folder))
    tables = _tables(facts)
    contents = tables | {
        "report": render(facts, warnings),
        "summary": to_json(summary(facts, warnings, folder, tables), indent=2) + "\n",
    }
    replace_files(folder, {FILES[name][0]: content for name, content in contents.items()})


def _tables(facts: Facts) -> dict[str, str]:
    return {"scores": scores_csv(facts), "kinds": _kinds_csv(facts)}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _keep_edited_tables(folder: Path) -> None:
    """Someone may have typed labels into them. Before version 3, that cannot be ruled out."""
    written = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        written = dict(json.loads((folder / "summary.json").read_bytes())["checksums"])
    for file in filter(Path.exists, (folder / "scores.csv", folder / "kinds.csv")):
        if (checksum := _checksum(content := file.read_bytes())) != written.get(file.name):
            write_atomically(copy := folder / "edited" / checksum / file.name, content)
            warn(f"{file} may have been edited, so it is kept as {copy}.", stacklevel=2)


def scores_csv(facts: Facts) -> str:
    rows = facts.table.astype(object).itertuples(index=False)
    return to_csv(COLUMNS, ([_safe(path), *rest] for path, *rest in rows))


def summary(
    facts: Facts,
    warnings: list[str],
    folder: PathLike | None,
    tables: dict[str, str] | None = None,
) -> dict[str, Any]:
    """``tables`` spares making them again for their checksums."""
    stated, causes, batch = facts.stated, facts.causes, facts.batch
    paths = {}
    if folder is not None:
        paths = {name: user_path(folder).absolute() / file for name, (file, _) in FILES.items()}
    return {
        "format_version": FORMAT_VERSION,
        "time": facts.time.isoformat(timespec="seconds"),
        "outcome": facts.outcome,
        "verdict": " ".join(verdict(facts)),
        "flagged": int(np.sum(causes != "")),
        "causes": {cause: int(np.sum(causes == cause)) for cause in CAUSES},
        "scored": facts.readable,
        "skipped": facts.skipped,
        "untested": int(np.sum(batch.known_twin >= 0)),
        "set_apart": int(batch.by_row(facts.decision.set_apart, False).sum()),
        "possible_series": int(batch.by_row(facts.decision.possible_series, False).sum()),
        "strays": [facts.known.images.names[row] for row in facts.strays.rows],
        "kinds": len(facts.findings),
        "groups": [
            {"cause": cause, "images": int(np.sum(facts.kinds == number)), "changes": changes}
            for number, (cause, _, changes) in enumerate(facts.findings)
        ],
        "sensitivity": facts.sensitivity,
        "rate": stated and stated.rate,
        "rate_kind": stated and stated.kind,
        "warnings": warnings,
        "paths": paths,
        "checksums": {
            FILES[name][0]: _checksum(table.encode("utf-8", "backslashreplace"))
            for name, table in (tables or _tables(facts)).items()
        },
    }


def _kinds_csv(facts: Facts) -> str:
    batch, known, causes = facts.batch, facts.known, facts.causes
    rows = np.flatnonzero(facts.kinds >= 0)
    twins = nearest_known(batch.tested.take(batch.index[rows]), known, 1)[:, 0]
    lines = [
        (
            _safe(batch.images.names[row]),
            facts.kinds[row],
            _safe(known.images.names[twin]),
            causes[row],
        )
        for row, twin in zip(rows, twins, strict=True)
    ]
    return to_csv(["path", "kind", "nearest_known", "cause"], lines)


def _safe(path: str) -> str:
    return f"./{path}" if looks_like_formula(path) else path
