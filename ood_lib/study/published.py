"""Figures of Tifrea et al. (2020) and Mariani et al., under our names, to show beside ours.

In published.csv, ``+mean@5`` and ``+worst@5`` stand for all corruptions of one severity.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

MAIN_TABLES = (1, 5, 8, 10)  # of the RETO paper; Tables 6 and 7 repeat settings of these


@functools.cache
def _canonical(name: str) -> str:
    """The same for 'cifar10:0-2' and 'cifar10:0,1,2', and for either spelling of a corruption."""
    data, plus, corruption = name.partition("+")
    source, _, classes = data.partition(":")
    if re.fullmatch(r"[\d, -]+", classes):
        spans = re.findall(r"(\d+)(?: *- *(\d+))?", classes)
        labels = {n for low, high in spans for n in range(int(low), int(high or low) + 1)}
        classes = str(sorted(labels))
    return f"{source}:{classes}{plus}{corruption.replace('-', '_')}"


@functools.cache
def published_figures() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv")).fillna({"variant": ""})


def published(id_data: str, ood_data: str, tables: Sequence[int], paper: str) -> list[dict]:
    """The rows for a setting, in the order of ``tables``."""
    figures = published_figures()
    for side, name in (("id_data", id_data), ("ood_data", ood_data)):
        figures = figures[figures[side].map(_canonical) == _canonical(name)]
    rows = figures[figures["paper"] == paper].to_dict("records")
    return [row for table in tables for row in rows if row["table"] == table]


def published_auroc(id_data: str, ood_data: str, model: str) -> dict[str, float]:
    """By detector, of those that the paper ran on this setting with this model, or with none."""
    rows = published(id_data, ood_data, [*MAIN_TABLES, 7], "tifrea2020")
    return {row["detector"]: row["auroc"] for row in rows if row["model"] in (model, "none")}


def beside(
    table: pd.DataFrame,
    tables: Sequence[int] = MAIN_TABLES,
    metrics: Sequence[str] = ("auroc",),
    paper: str = "tifrea2020",
    variant: str | None = None,
) -> pd.DataFrame:
    """``table`` with published figures in columns of their own, and the model behind them.

    ``variant`` names the column that must equal the published variant.
    """
    names = {name: f"published_{name}" for name in (*metrics, "model")}
    added = []
    for row in table.to_dict("records"):
        wanted = row["detector"], row[variant] if variant else ""
        rows = published(row["id_data"], row["ood_data"], tables, paper)
        found = next((r for r in rows if (r["detector"], r["variant"]) == wanted), {})
        added.append({column: found.get(name) for name, column in names.items()})
    return table.join(pd.DataFrame(added, table.index).dropna(axis=1, how="all").infer_objects())
