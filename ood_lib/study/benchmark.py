"""Tables of all detectors on all settings, beside the published ones."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.study.published import MAIN_TABLES, beside
from ood_lib.study.series import condition_of, over_seeds, with_condition

ORIGIN = ["setting", "id_data", "ood_data", "detector", "model"]
KEY = ["setting", "detector"]
CORRUPTED = r"\+[\w-]+@(?=\d$)"


def with_corruptions_pooled(
    results: pd.DataFrame, by: Sequence[str] = (), fewest: int = 2
) -> pd.DataFrame:
    """Corruptions of one severity become their mean and their worst, as in the paper.

    With under 15, the name says how many, and so matches no published figure.
    """
    pooled = results["ood_data"].str.replace(CORRUPTED, "+mean@", regex=True)
    known = with_condition(results, "id_data")["id_data"]
    counts = results["ood_data"].groupby([known, pooled]).transform("nunique")
    several = counts >= fewest
    names = [
        name if count == len(CORRUPTIONS) else name.replace("+mean@", f"+mean-of-{count}@")
        for name, count in zip(pooled[several], counts[several], strict=True)
    ]
    rows = results[several].assign(ood_data=pd.array(names, results["ood_data"].dtype))
    keys = [*ORIGIN[1:], *by, *condition_of(results), "seed"]
    means = rows.groupby(keys, sort=False, as_index=False, dropna=False).mean(numeric_only=True)
    lowest_first = rows.sort_values("auroc", kind="stable") if "auroc" in rows else rows[:0]
    worst = lowest_first.drop_duplicates(keys).sort_index()
    worst = worst.assign(ood_data=worst["ood_data"].str.replace("+mean", "+worst"))
    both = [t.assign(setting=t["id_data"] + " against " + t["ood_data"]) for t in (means, worst)]
    both = [with_condition(t, "setting") for t in both if len(t)]
    return pd.concat([t for t in (results[~several], *both) if len(t)], ignore_index=True)


def ranking(results: pd.DataFrame, table: int | None = None) -> pd.DataFrame:
    """Each setting's detectors, best first. ``table`` is the paper's to show beside them."""
    metrics = ["auroc", "fpr_at_95_tpr"]
    means = _best_first(over_seeds(results, ORIGIN, [*metrics, "id_accuracy"]))
    means = beside(means, MAIN_TABLES if table is None else [table], metrics)
    return means.drop(columns=["id_data", "ood_data"]).set_index(KEY)


def ranking_with_mean(results: pd.DataFrame) -> pd.DataFrame:
    """``ranking``, with AUPR and with the mean of all settings as a further one."""
    metrics = ["auroc", "aupr", "fpr_at_95_tpr"]
    means = results.groupby(["detector", "model", "seed"], as_index=False)[metrics].mean()
    both = pd.concat([results, means.assign(setting="the mean of all settings")])
    return _best_first(over_seeds(both, ["setting", "detector", "model"], metrics)).set_index(KEY)


def _best_first(means: pd.DataFrame) -> pd.DataFrame:
    means = means.assign(position=means.groupby("setting", sort=False).ngroup())
    return means.sort_values(["position", "auroc"], ascending=[True, False]).drop(
        columns="position"
    )


def cost_of_stopping(results: pd.DataFrame) -> pd.DataFrame:
    """Points of accuracy on the batch's known images that RETO loses against the ensemble."""
    accuracy = 100 * results.pivot_table("id_accuracy", ["setting", "seed"], "detector", sort=False)
    ours = accuracy.filter(["reto", "reto-pretrained"])
    if "ensemble" not in accuracy or ours.empty:
        return pd.DataFrame()
    lost = ours.rsub(accuracy["ensemble"], axis=0).groupby("setting", sort=False)
    return lost.agg(["mean", "std"]).round(1)


def verdict(summary: pd.DataFrame) -> str:
    """From ``ranking``: the best detectors, and those that fall short of the paper."""
    lines = []
    for setting, rows in summary.groupby("setting", sort=False):
        rows = rows.droplevel("setting")
        best = ", ".join(f"{name} {value:.3f}" for name, value in rows["auroc"].head(3).items())
        lines.append(f"{setting}: the best are {best}.")
        if len(failed := rows.index[rows["auroc"] < 0.5]):
            lines.append(f"  Worse than guessing: {', '.join(failed)}.")
        if "published_auroc" in rows and rows["published_auroc"].notna().any():
            short = rows.index[rows["auroc"] < rows["published_auroc"] - 0.05]
            lines.append(f"  More than 0.05 below the paper: {', '.join(short) or 'none'}.")
    return "\n".join(lines)
