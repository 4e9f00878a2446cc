"""Result tables of earlier runs, read without any data set or model."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ood_lib.errors import InputError
from ood_lib.runner.plan import bundled
from ood_lib.storage import PathLike, user_path
from ood_lib.study.record import RESULTS_VERSION

OURS = ("reto", "reto-pretrained", "detect")
SPLIT = ["id_data", "ood_data"]
COLUMNS = [*SPLIT, "detector", "model", "train_size", "seed", "auroc"]
HEADLINE = "benchmarks/ranking_headline.csv"  # of class splits, so id_data names the split


@dataclass(frozen=True)
class KeptRun:
    folder: Path  # PROFILE/NOTEBOOK

    @property
    def name(self) -> str:
        return f"{self.folder.name} ({self.folder.parent.name})"

    def _damaged(self, file: str) -> InputError:
        return InputError(
            f"{self.folder / file} is missing or is not as its notebook wrote it. Run that again."
        )

    def record(self) -> dict[str, Any]:
        try:
            record = json.loads((self.folder / "run.json").read_bytes())
            version = int(record["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged("run.json") from error
        if version > RESULTS_VERSION:
            raise InputError(
                f"{self.folder} has format version {version}, and this release reads up to "
                f"{RESULTS_VERSION}. Upgrade ood_lib."
            )
        return record

    def table(self, name: str) -> pd.DataFrame:
        """``name`` is "results" or "summary"."""
        try:
            table = pd.read_csv(self.folder / f"{name}.csv", keep_default_na=False, na_values=[""])
        except (OSError, ValueError) as error:
            raise self._damaged(f"{name}.csv") from error
        if table.shape[1] < 2:
            raise self._damaged(f"{name}.csv")
        return table


def across_runs(runs: Sequence[KeptRun]) -> pd.DataFrame:
    """RETO and ``detect`` on the splits that were measured with several models.

    Each detector's name says what else differs, as these figures are easily mistaken for another.
    """
    parts = []
    for run in runs:
        table = run.table("results")
        if not {*COLUMNS, "test_size", "ood_ratio"} <= set(table) or "variation" in table:
            continue
        table = table[table["detector"].isin(OURS) & (table["ood_ratio"].round(1) == 0.5)]
        table = table[table["test_size"] == table.groupby(SPLIT)["test_size"].transform("max")]
        if not table.duplicated([*SPLIT, "detector", "seed"]).any():  # else it varies the method
            parts.append(table[COLUMNS].assign(run=run.name))
    table = pd.concat(parts or [pd.DataFrame(columns=[*COLUMNS, "run"])])
    table = table[table.groupby(SPLIT)["model"].transform("nunique") > 1]
    if (headline := runs[0].folder.parents[1] / HEADLINE).is_file():
        rows = pd.read_csv(headline).rename(columns={"method": "detector"})
        rows = rows[rows["detector"] == "detect"].merge(table[SPLIT].drop_duplicates())
        source = {"model": "its default backbone", "run": "benchmarks/ranking.py headline"}
        table = pd.concat([table, rows.assign(**source)])
    names = [
        f"{row.detector} ({row.model}, {row.train_size:,.0f} labelled), in {row.run}"
        for row in table.itertuples()
    ]
    return table.assign(detector=names)[[*SPLIT, "detector", "seed", "auroc"]]


def training_budget() -> pd.DataFrame:
    """The paper's headline row by the number of epochs, from benchmarks/training_budget.py."""
    table = pd.read_csv(bundled("results") / "benchmarks/training_budget.csv")
    return table.set_index("epochs").sort_index()


def kept_runs(folder: PathLike | None = None) -> list[KeptRun]:
    """The runs in ``folder``; by default, those that come with ood_lib."""
    root = bundled("results") if folder is None else user_path(folder)
    folders = [file.parent for file in root.glob("*/*/run.json")]
    if not folders:
        raise InputError(
            f"There are no results in {root}. Name a folder that holds PROFILE/NOTEBOOK/run.json, "
            "such as runs."
        )
    return [KeptRun(found) for found in sorted(folders, key=lambda f: (f.name, f.parent.name))]
