"""From rows of results to the tables that several notebooks show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from ood_lib.data.corruptions import CORRUPTIONS

ORIGIN = ["setting", "id_data", "ood_data", "detector", "model"]
CORRUPTION = r"\+[\w-]+@(?=\d\b)"  # "+fog@" in "cifar10+fog@2"


def over_seeds(
    results: pd.DataFrame, by: Sequence[str], metrics: Sequence[str] = ("auroc",)
) -> pd.DataFrame:
    """Means, with the first metric's standard deviation and the number of seeds."""
    groups = results.groupby(list(by), sort=False, dropna=False)
    table = groups[list(metrics)].mean()
    table.insert(1, f"{metrics[0]}_sd", groups[metrics[0]].std())
    return table.assign(seeds=groups["seed"].nunique()).round(3).reset_index()


def best_first(means: pd.DataFrame) -> pd.DataFrame:
    """Each setting's rows by falling AUROC, indexed by setting and detector."""
    ranked = [
        rows.sort_values("auroc", ascending=False, kind="stable")
        for _, rows in means.groupby("setting", sort=False)
    ]
    return pd.concat(ranked).set_index(["setting", "detector"])


def with_condition(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """For a table that names its rows by ``column``, which then holds any condition too."""
    if "condition" not in results:
        return results
    names = results[column] + ", " + results["condition"].fillna("")
    return results.assign(**{column: names.str.removesuffix(", ")})


def with_corruptions_pooled(
    results: pd.DataFrame, by: Sequence[str] = (), fewest: int = 2
) -> pd.DataFrame:
    """``fewest`` or more corruptions of one severity become their mean and their worst.

    With fewer than the paper's 15, the name says how many, and so matches no published figure.
    """
    pools = results["setting"].str.replace(CORRUPTION, "@", regex=True)
    keys = [*ORIGIN, *by, "seed"]
    parts = []
    for _, rows in results.groupby(pools, sort=False):
        count = rows["ood_data"].nunique()
        if count < fewest:
            parts.append(rows)
            continue
        of_count = "" if count == len(CORRUPTIONS) else f"-of-{count}"
        groups = _renamed(rows, f"+mean{of_count}@").groupby(keys, sort=False, dropna=False)
        parts.append(groups.mean(numeric_only=True).reset_index())
        if "auroc" in rows:
            lowest_first = _renamed(rows, f"+worst{of_count}@").sort_values("auroc", kind="stable")
            parts.append(lowest_first.drop_duplicates(keys).sort_index())
    return pd.concat(parts, ignore_index=True)


def _renamed(rows: pd.DataFrame, corruption: str) -> pd.DataFrame:
    return rows.replace({"setting": CORRUPTION, "ood_data": CORRUPTION}, corruption, regex=True)


def on_the_base_model(table: pd.DataFrame) -> pd.DataFrame:
    """Without the variations that use another network, which change more than the training."""
    return table[table["model"].isin(table.loc[table["variation"] == "base", "model"])]


def pearson(first: Sequence[float], second: Sequence[float]) -> dict[str, float]:
    """The correlation ``r``, between the ends ``r_low`` and ``r_high`` of its 95% interval."""
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
        return dict.fromkeys(("r", "r_low", "r_high"), np.nan)
    result = stats.pearsonr(first, second)
    low, high = result.confidence_interval()
    return {"r": result.statistic, "r_low": low, "r_high": high}
