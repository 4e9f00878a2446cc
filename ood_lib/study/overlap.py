"""OOD images that share a class with the training set, against those that do not."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_lib.errors import InputError
from ood_lib.study.experiment import as_list, as_mapping
from ood_lib.study.series import Case
from ood_lib.study.variations import on_the_base_model, pearson, variation_cases

SIDES = ("joint", "disjoint")


def overlap_cases(parameters: Mapping[str, Any]) -> list[Case]:
    """Each of ``pairs`` names a ``joint`` and a ``disjoint`` OOD set."""
    cases = []
    for pair in (as_mapping("Each of pairs", pair) for pair in as_list(parameters["pairs"])):
        if set(pair) != set(SIDES):
            raise InputError(f"Each of pairs needs a joint and a disjoint data name, not {pair}.")
        labels = {"pair": f"{pair['joint']} and {pair['disjoint']}"}
        for side in SIDES:
            found = variation_cases(parameters, {"ood_data": pair[side]})
            cases += [case.changed({}, overlap=side, **labels) for case in found]
    # One variation after another, so that each network's detectors are fitted once.
    order = list(dict.fromkeys(case.labels["variation"] for case in cases))
    return sorted(cases, key=lambda case: order.index(case.labels["variation"]))


def joint_and_disjoint(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each pair, detector and network, with the AUROC on each side."""
    keys = ["pair", "detector", "variation", "model", "seed"]
    return (
        on_the_base_model(results).pivot_table("auroc", keys, "overlap", sort=False).reset_index()
    )


def correlation(results: pd.DataFrame) -> pd.DataFrame:
    """Mean AUROCs and Pearson's r over the variations; r_low and r_high bound its 95% interval."""
    rows = {}
    for key, runs in joint_and_disjoint(results).groupby(["pair", "detector"], sort=False):
        each = runs.groupby("variation")[list(SIDES)].mean()
        rows[key] = {**each.mean(), **pearson(each["joint"], each["disjoint"])}
    return pd.DataFrame(rows).T.rename_axis(["pair", "detector"]).round(3)


def verdict(summary: pd.DataFrame) -> str:
    """From ``correlation``."""
    lines = []
    for pair, rows in summary.groupby("pair", sort=False):
        lines.append(f"{pair}:")
        for (_, detector), row in rows.iterrows():
            r = f"r is {row['r']:.2f} ({row['r_low']:.2f} to {row['r_high']:.2f})"
            if pd.isna(row["r"]):
                r = "r needs three variations that differ"
            elif row["r_low"] <= 0 <= row["r_high"]:
                r += ", and could be 0"
            sides = f"{row['joint']:.3f} on joint and {row['disjoint']:.3f} on disjoint images"
            lines.append(f"  {detector}: {sides}; {r}.")
    return "\n".join(lines)
