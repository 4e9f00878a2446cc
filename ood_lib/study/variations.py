"""One change to the training at a time, and what it does to detection (Mariani et al.)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ood_lib.errors import InputError
from ood_lib.study.experiment import as_mapping
from ood_lib.study.published import beside
from ood_lib.study.series import Case, cases_of, over_seeds

BASE = "base"
METRICS = ["auroc", "detection_accuracy", "tnr_at_95_tpr_id_positive"]
NOISE_MARGIN = 2  # standard errors


def variation_cases(parameters: Mapping[str, Any], settings: Any = None) -> list[Case]:
    """Each setting under each of ``variations``, a mapping from a name to changed parameters."""
    variations = as_mapping("variations", parameters["variations"])
    if BASE not in variations:
        raise InputError(f"variations lacks the one to compare with. Add '{BASE}: {{}}'.")
    plain, cases = cases_of(parameters, settings), []
    for name, entry in variations.items():
        changes = as_mapping(f"The variation {name}", entry)
        for case in plain:
            cases.append(case.changed(_for_data(changes, case), variation=str(name)))
    return cases


def _for_data(changes: dict[str, Any], case: Case) -> dict[str, Any]:
    """A checkpoint is for one data set, so ``{id_data}`` in its path stands for that name."""
    given = changes.get("checkpoint")
    if given is None:
        return changes
    entries = dict(given) if isinstance(given, Mapping) else {"path": given}
    path = str(entries.get("path")).replace("{id_data}", case.experiment.id_data)
    return changes | {"checkpoint": entries | {"path": path}}


def over_ood_sets(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each network and detector. ``accuracy`` is that of the network itself."""
    network = ["id_data", "variation", "model", "seed"]
    means = results.groupby([*network, "detector"], sort=False)[METRICS].mean().reset_index()
    unchanged = results[~results["detector"].str.startswith("reto")]
    accuracy = (unchanged if len(unchanged) else results).groupby(network)["id_accuracy"].mean()
    return means.join(accuracy.rename("accuracy"), on=network)


def effects(results: pd.DataFrame, metric: str = "auroc") -> pd.DataFrame:
    """Each variation less the base. ``noise`` is two standard errors, from the base's seeds."""
    rows = []
    for (data, detector), runs in over_ood_sets(results).groupby(
        ["id_data", "detector"], sort=False
    ):
        base = runs.loc[runs["variation"] == BASE, metric]
        for name, values in runs[runs["variation"] != BASE].groupby("variation", sort=False)[
            metric
        ]:
            effect = values.mean() - base.mean()
            noise = NOISE_MARGIN * base.std() * np.sqrt(1 / len(base) + 1 / len(values))
            rows.append((data, name, detector, effect, noise, _direction(effect, noise)))
    columns = ["id_data", "variation", "detector", "effect", "noise", "verdict"]
    return pd.DataFrame(rows, columns=columns).round(3)


def _direction(effect: float, noise: float) -> str:
    if np.isnan(noise):
        return "one seed: noise unknown"
    return "within noise" if abs(effect) <= noise else "higher" if effect > 0 else "lower"


def by_variation(results: pd.DataFrame) -> pd.DataFrame:
    """Accuracy, and each detector's AUROC as the mean over OOD sets and seeds."""
    means, keys = over_ood_sets(results), ["id_data", "variation", "model"]
    table = means.groupby(keys, sort=False).agg(
        seeds=("seed", "nunique"), accuracy=("accuracy", "mean")
    )
    return table.join(means.pivot_table("auroc", keys, "detector", sort=False)).round(3)


def on_the_base_model(table: pd.DataFrame) -> pd.DataFrame:
    """Without the variations that use another network, which change more than the training."""
    return table[table["model"].isin(table.loc[table["variation"] == BASE, "model"])]


def pearson(first: Sequence[float], second: Sequence[float]) -> dict[str, float]:
    if len(first) < 4 or not np.ptp(first) or not np.ptp(second):
        return dict.fromkeys(("r", "r_low", "r_high"), np.nan)
    result = stats.pearsonr(first, second)
    low, high = result.confidence_interval()
    return {"r": result.statistic, "r_low": low, "r_high": high}


def fragility(results: pd.DataFrame) -> pd.DataFrame:
    """How far the variations move each detector, and Pearson's r of accuracy and AUROC.

    ``r_low`` and ``r_high`` bound its 95% interval.
    """
    rows = {}
    means = on_the_base_model(over_ood_sets(results))
    for key, runs in means.groupby(["id_data", "detector"], sort=False):
        each = runs.groupby("variation")[["accuracy", "auroc"]].mean()
        rows[key] = {
            "lowest": each["auroc"].min(),
            "highest": each["auroc"].max(),
            "sd_over_variations": each["auroc"].std(),
            "sd_over_base_seeds": runs.loc[runs["variation"] == BASE, "auroc"].std(),
            **pearson(each["accuracy"], each["auroc"]),
        }
    return pd.DataFrame(rows).T.rename_axis(["id_data", "detector"]).round(3)


def table_2(results: pd.DataFrame) -> pd.DataFrame:
    """The base and erasing, beside the paper's Table 2 where it has the setting."""
    keys = ["id_data", "ood_data", "detector", "variation"]
    means = over_seeds(results[results["variation"].isin([BASE, "erase"])], keys, METRICS)
    table = beside(means, [2], METRICS, paper="mariani", variant="variation")
    return table.set_index(keys).sort_index()
