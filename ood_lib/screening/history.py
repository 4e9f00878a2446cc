"""Several runs' output folders, read as one table.

A kind is known again by its mean features, so only among runs that share a backbone.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_lib.errors import InputError
from ood_lib.images.files import is_path
from ood_lib.screening.kinds import FEWEST_IN_A_KIND, VARIETY, Kinds
from ood_lib.screening.result import FILES, SUMMARY_VERSION
from ood_lib.storage import PathLike, user_path

# Two kinds are the same if their centres are no farther apart than this, in their spreads.
SAME_KIND = 0.12


class Runs(NamedTuple):
    """Each table has a row for each folder, in the order in which they were given."""

    runs: pd.DataFrame  # time, outcome, scored, flagged, flagged_share
    classes: pd.DataFrame  # each known class's share of the images without a flag
    kinds: pd.DataFrame  # the flagged images of each new kind, named after its first run


def read_runs(folders: Iterable[PathLike]) -> Runs:
    paths = [user_path(folder) for folder in ([folders] if is_path(folders) else folders)]  # type: ignore[list-item,arg-type]
    if not paths:
        raise InputError("There is no folder. Give the output folders of some runs of detect.")
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    runs, classes, kinds = [], [], []
    seen: list[tuple[str, str, Kinds]] = []
    for name, path in zip(names, paths, strict=True):
        scores, summary = _scores(path), _record(path / FILES["summary"])
        flagged = scores["flagged"].str.lower() == "true"
        # Release 0.1.0 wrote no summary.
        written = datetime.fromtimestamp((path / FILES["scores"]).stat().st_mtime).astimezone()
        runs.append(
            {
                "time": summary.get("time", written.isoformat(timespec="seconds")),
                "outcome": summary.get("outcome", "flagged" if flagged.any() else "no flags"),
                "scored": len(scores),
                "flagged": flagged.sum(),
                "flagged_share": flagged.mean(),
            }
        )
        classes.append(scores.loc[~flagged, "predicted_class"].value_counts(normalize=True))
        kinds.append(_recognised(_record(path / FILES["kind_features"]), name, seen))
    tables = (
        pd.DataFrame(rows).set_axis(pd.Index(names, name="run")) for rows in (runs, classes, kinds)
    )
    return Runs(*(table.fillna(0) for table in tables))


def _scores(folder: Path) -> pd.DataFrame:
    file, columns = folder / FILES["scores"], ["score", "flagged", "predicted_class"]
    if not file.is_file():
        raise InputError(f"There is no {file}. Give folders that detect wrote with --out.")
    try:
        table = pd.read_csv(file, usecols=columns, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise InputError(f"{file} is not as detect wrote it. Run detect again.") from error
    return table[table["score"] != ""]


def _record(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        record = json.loads(file.read_bytes())
        is_newer = record["format_version"] > SUMMARY_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Delete it, or run detect again.") from error
    if is_newer:
        raise InputError(f"{file} is from a later release. Upgrade ood_lib.")
    return record


def _recognised(
    record: dict[str, Any], run: str, seen: list[tuple[str, str, Kinds]]
) -> dict[str, int]:
    """The size of each kind of this run, under the name of the earlier kind that it repeats."""
    sizes: dict[str, int] = {}
    earlier = [(name, kind) for features, name, kind in seen if features == record.get("features")]
    for number, size in enumerate(record.get("sizes", ())):
        if size < FEWEST_IN_A_KIND:
            continue
        centre, spread = (np.array([record[part][number]]) for part in ("centres", "spreads"))
        kind, name = Kinds(np.empty(0), centre, spread, np.array([size])), f"{run}, kind {number}"
        # Small kinds have uncertain centres, and get more room.
        gaps = [kind.separations(old).item() - 1 / size - 1 / old.sizes[0] for _, old in earlier]
        if gaps and min(gaps) < max(SAME_KIND, VARIETY * record["yardstick"]):
            name = earlier[int(np.argmin(gaps))][0]
        sizes[name] = sizes.get(name, 0) + size
        seen.append((record["features"], name, kind))
    return sizes
