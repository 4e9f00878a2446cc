"""The files that a notebook's run leaves, read without any data set or model."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ood_lib.runner.plan import bundled
from ood_lib.runner.records import SWEEP, read_record
from ood_lib.support.errors import InputError
from ood_lib.support.storage import PathLike, user_path

RESULTS_VERSION = 2
# Too long for a line, or named by the table itself.
NOT_IN_A_CAPTION = {"settings", "detectors", "per_detector", "variations", "pairs"}
# A table has rows or columns for these anyway.
NO_AXES = {"seeds", "detectors", "settings", "id_data", "ood_data"}


class KeptRun(NamedTuple):
    record: dict[str, Any]
    results: pd.DataFrame
    summary: pd.DataFrame


def read_run(folder: Path) -> KeptRun:
    try:
        record = json.loads((folder / "run.json").read_bytes())
        version = int(record["format_version"])
        results, summary = (
            pd.read_csv(folder / name, keep_default_na=False, na_values=[""])
            for name in ("results.csv", "summary.csv")
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no whole result ({error}). Run it again.") from error
    if version > RESULTS_VERSION:
        raise InputError(f"{folder} is of a later format, version {version}. Upgrade ood_lib.")
    return KeptRun(record, results, summary)


def caption(parameters: Mapping[str, Any], data_note: str) -> str:
    """The parameters that are set and hold for the whole run, and the data of its settings."""
    settings = parameters.get("settings") or []
    entries = settings if isinstance(settings, list) else [settings]
    entries = [entry for entry in entries if isinstance(entry, Mapping)]
    hidden = NOT_IN_A_CAPTION.union({"params_version", "out_dir"}, *entries)
    if "variations" in parameters:  # each may have its own
        hidden.add("seeds")
    parts = [
        f"{name}: {value}".replace("'", "")
        for name, value in parameters.items()
        if name not in hidden and value is not None and value is not False
    ]
    sides = [entry.get(side) for entry in entries for side in ("id_data", "ood_data")]
    names = [name for side in sides for name in (side if isinstance(side, list) else [side])]
    if sources := dict.fromkeys(re.split(r"[:+]", str(name))[0] for name in names if name):
        parts.append(f"data: {', '.join(sources)}")
    return "; ".join(parts) + (f". Note: {data_note.rstrip('.')}." if data_note else ".")


def joined_notes(notes: Iterable[str]) -> str:
    """Each remark on the data once, in the order in which they came."""
    return "; ".join(dict.fromkeys(part for note in notes for part in note.split("; ") if part))


def kept_benchmark(name: str) -> pd.DataFrame:
    """The table that ``benchmarks/NAME.py`` has made."""
    return pd.read_csv(bundled("results") / "benchmarks" / f"{name}.csv")


def cifar10_comparison() -> KeptRun:
    """Every detector on the whole CIFAR-10 split. Fine-tuned RETO has the paper's settings."""
    whole = kept_benchmark("cifar10_split").query("train_size == 25000")
    others = whole.query("detector != 'reto-pretrained' or part == 'fine-tuned-as-published'")
    from_scratch = kept_benchmark("headline").query("members == 5")
    shared = from_scratch[["id_data", "ood_data", "model", "train_size", "test_size"]].iloc[0]
    unstopped = kept_benchmark("discriminator_stop").tail(1)
    unstopped = unstopped.assign(detector="discriminator (last epoch)")
    results = pd.concat([from_scratch, others, unstopped], ignore_index=True)
    results = results[["detector", "seed", "auroc"]].assign(
        setting=f"{shared['id_data']} against {shared['ood_data']}", **shared.to_dict()
    )
    record = json.loads((bundled("results") / "benchmarks/cifar10_split.json").read_bytes())
    training = {"epochs": 100, "fine_tune_epochs": 10, "members": 5, "ensemble": {"members": 3}}
    record["parameters"] = shared.to_dict() | training
    record["data_note"] = ""
    return KeptRun(record, results, results[["detector", "auroc"]])


def read_results(path: PathLike) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The rows of a run or a sweep, the columns of the sweep's axes, and the notes on the data."""
    file = user_path(path) / "results.csv" if user_path(path).is_dir() else user_path(path)
    try:
        results = pd.read_csv(file, keep_default_na=False, na_values=[""])
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} ({error}). Name the folder of a run.") from error
    runs = read_record(file.with_name(SWEEP)).get("runs", [])
    if unfinished := sum(run["status"] != "finished" for run in runs):
        warnings.warn(f"{unfinished} of the sweep's {len(runs)} runs are missing.", stacklevel=3)
    swept = [name for run in runs[:1] for name in run["point"] if name not in NO_AXES]
    axes = [f"grid_{name}" if f"grid_{name}" in results else name for name in swept]
    folders = [file.parent / run["folder"] for run in runs] or [file.parent]
    return results, axes, [read_record(f / "run.json").get("data_note", "") for f in folders]
