"""Several runs' output folders, read as one table."""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ood_lib.images.files import ImageFile, is_path
from ood_lib.images.lists import read_sheet
from ood_lib.screening.causes import CAUSES
from ood_lib.screening.facts import COLUMNS, SET_APART
from ood_lib.screening.files import FORMAT_VERSION
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path

HEADERS = {"scores.csv": COLUMNS, "kinds.csv": ["path"]}


class Runs(NamedTuple):
    """Each table has a row for each folder, in the order in which they were given."""

    runs: pd.DataFrame  # time, outcome, scored, flagged, set_apart, flagged_share
    classes: pd.DataFrame  # each known class's share of the images without a flag
    causes: pd.DataFrame  # the number of flags with each cause


def read_runs(folders: Iterable[PathLike]) -> Runs:
    paths = [user_path(folder) for folder in ([folders] if is_path(folders) else folders)]  # type: ignore[list-item,arg-type]
    if not paths:
        raise InputError("There is no folder. Give the output folders of some runs of detect.")
    paths = list({path.resolve(): path for path in paths}.values())
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    runs, classes, causes = [], [], []
    for path in paths:
        scores, summary = _table(path / "scores.csv"), _record(path / "summary.json")
        scores = scores[scores["score"] != ""]
        flagged, set_apart = _flagged(scores, path), scores["status"] == SET_APART
        # The first release wrote no summary.
        written = datetime.fromtimestamp((path / "scores.csv").stat().st_mtime).astimezone()
        runs.append(
            {
                "time": summary.get("time", written.isoformat(timespec="seconds")),
                "outcome": summary.get("outcome", "flagged" if flagged.any() else "no flags"),
                "scored": len(scores),
                "flagged": flagged.sum(),
                "set_apart": summary.get("set_apart", 0),
                "flagged_share": flagged.mean(),
            }
        )
        classes.append(
            scores.loc[~flagged & ~set_apart, "predicted_class"].value_counts(normalize=True)
        )
        # Before version 2, no cause was told.
        counts = summary.get("causes", {"unclear": flagged.sum()})
        causes.append({cause: counts.get(cause, 0) for cause in CAUSES})
    tables = (
        pd.DataFrame(rows).set_axis(pd.Index(names, name="run")) for rows in (runs, classes, causes)
    )
    return Runs(*(table.fillna(0) for table in tables))


def _table(file: Path) -> pd.DataFrame:
    """As detect wrote it, or as a spreadsheet saved it again."""
    if not file.is_file():
        raise InputError(f"There is no {file}. Give folders that detect wrote with --out.")
    sheet = read_sheet(ImageFile(file))
    if not set(HEADERS[file.name]) <= set(sheet.header):
        raise InputError(f"{file} is not as detect wrote it. Run detect again.")
    return pd.DataFrame(sheet.rows, columns=sheet.header)


def _flagged(scores: pd.DataFrame, folder: Path) -> pd.Series:
    """A spreadsheet saves true in its own language. kinds.csv lists the flags without a word."""
    if (folder / "kinds.csv").exists():
        return scores["path"].isin(_table(folder / "kinds.csv")["path"])
    words = scores["flagged"].str.lower()
    if words.nunique() < 2:
        return words == "true"
    return words == words[pd.to_numeric(scores["score"].str.replace(",", ".")).idxmax()]


def _record(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        record = json.loads(file.read_bytes())
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Delete it, or run detect again.") from error
    if is_newer:
        raise InputError(f"{file} is from a later release. Upgrade ood_lib.")
    return record
