"""One change to the training at a time, and what it does to detection (Mariani et al.)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ood_lib.data.settings import Setting, with_all_known
from ood_lib.detectors.base import Detector
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.errors import InputError
from ood_lib.study.experiment import as_mapping
from ood_lib.study.outcomes import classes_of
from ood_lib.study.published import beside
from ood_lib.study.series import (
    Case,
    Measured,
    cases_of,
    condition_of,
    each_setting,
    over_seeds,
    quiet_about_partial_data,
    row_of,
    with_condition,
)

BASE = "base"
METRICS = ["auroc", "detection_accuracy", "tnr_at_95_tpr_id_positive"]
CONFIDENCE = 0.95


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


def measure_variations(cases: Sequence[Case]) -> Measured:
    """With ``test_accuracy``: a batch holds too few known images to rank networks by accuracy."""
    rows, notes = [], []
    for case, seed, setting in each_setting(cases):
        classifier = case.experiment.detector("msp", seed)
        found = [row_of(case, method, seed, setting) for method in case.detectors]
        if on_its_network := [row for row in found if row["model"] == classifier.model]:
            accuracy = _test_accuracy(classifier, setting, case.experiment.drawing_seed(seed))
            for row in on_its_network:
                row["test_accuracy"] = accuracy
        rows += found
        notes.append(setting.note)
    return Measured.of(rows, notes)


def _test_accuracy(classifier: Detector, setting: Setting, data_seed: int) -> float:
    """Of the network before any fine-tuning, on the whole known test split."""
    assert isinstance(classifier, ClassifierDetector)
    with quiet_about_partial_data():
        known = with_all_known(setting, data_seed)
    return float(np.mean(classes_of(classifier, known) == known.test_labels))


def over_ood_sets(results: pd.DataFrame) -> pd.DataFrame:
    """One row for each network and detector. ``accuracy`` is that of the network itself."""
    results = with_condition(results, "id_data")
    network = ["id_data", "variation", "model", "seed"]
    means = results.groupby([*network, "detector"], sort=False)[METRICS].mean().reset_index()
    if "test_accuracy" in results:
        results = results.assign(
            id_accuracy=results["test_accuracy"].fillna(results["id_accuracy"])
        )
    unchanged = results[~results["detector"].str.startswith("reto")]
    accuracy = (unchanged if len(unchanged) else results).groupby(network)["id_accuracy"].mean()
    return means.join(accuracy.rename("accuracy"), on=network)


def effects(results: pd.DataFrame, metric: str = "auroc") -> pd.DataFrame:
    """Each variation less the base. ``noise`` is half the width of its 95% interval."""
    rows = []
    groups = over_ood_sets(results).groupby(["id_data", "detector"], sort=False)
    for (data, detector), runs in groups:
        each = runs.groupby("variation", sort=False)[metric].agg(["mean", "count"])
        deviation, freedom = _spread_over_seeds(on_the_base_model(runs), metric)
        reach = stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * deviation
        base = each.reindex([BASE]).iloc[0]
        for name, varied in each[each.index != BASE].iterrows():
            effect = varied["mean"] - base["mean"]
            noise = reach * np.sqrt(1 / base["count"] + 1 / varied["count"])
            rows.append((data, name, detector, effect, noise, _direction(effect, noise)))
    columns = ["id_data", "variation", "detector", "effect", "noise", "verdict"]
    return pd.DataFrame(rows, columns=columns).round(3)


def _spread_over_seeds(runs: pd.DataFrame, metric: str) -> tuple[float, int]:
    """The standard deviation, pooled over the variations, and its degrees of freedom."""
    deviations = runs[metric] - runs.groupby("variation")[metric].transform("mean")
    freedom = len(runs) - runs["variation"].nunique()
    return (np.sqrt((deviations**2).sum() / freedom) if freedom else np.nan), freedom


def effect_table(results: pd.DataFrame) -> pd.DataFrame:
    """The effects on the accuracy and on each detector's AUROC, with a star beyond the noise."""
    accuracy = effects(results, "accuracy").assign(detector="accuracy")
    both = pd.concat([accuracy.drop_duplicates(["id_data", "variation"]), effects(results)])
    both["text"] = [
        f"{row.effect:+.3f}"
        + ("" if np.isnan(row.noise) else f" ± {row.noise:.3f}")
        + (" *" if row.verdict in ("higher", "lower") else "")
        for row in both.itertuples()
    ]
    keys = ["id_data", "variation"]
    table = both.pivot_table("text", keys, "detector", aggfunc="first", sort=False)
    return table.rename_axis(columns=None)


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


def without_the_weakest(results: pd.DataFrame) -> pd.DataFrame:
    """Without the least accurate variation, which alone can make a correlation."""
    means = on_the_base_model(over_ood_sets(results))
    accuracy = means[means["variation"] != BASE].groupby("variation")["accuracy"].mean()
    return results[~results["variation"].isin(accuracy.nsmallest(1).index)]


def pearson(first: Sequence[float], second: Sequence[float]) -> dict[str, float]:
    if len(first) < 3 or not np.ptp(first) or not np.ptp(second):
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


def verdict(results: pd.DataFrame) -> str:
    found, lines = effects(results), []
    for (data, detector), row in fragility(results).iterrows():
        own = found[(found["id_data"] == data) & (found["detector"] == detector)]
        moved = own[own["verdict"].isin(["higher", "lower"])]
        named = ", ".join(f"{each.variation} ({each.effect:+.3f})" for each in moved.itertuples())
        beyond = f"Beyond the noise: {named or 'none'}."
        lines.append(
            f"{detector} on {data}: from {row['lowest']:.3f} to {row['highest']:.3f} "
            "with the base's kind of network. "
            + (beyond if own["noise"].notna().any() else "The noise is unknown: add seeds.")
        )
    return "\n".join(lines)


def table_2(results: pd.DataFrame) -> pd.DataFrame:
    """The base and erasing, beside the paper's Table 2 where it has the setting."""
    keys = ["id_data", "ood_data", *condition_of(results), "detector", "variation"]
    means = over_seeds(results[results["variation"].isin([BASE, "erase"])], keys, METRICS)
    table = beside(means, [2], METRICS, paper="mariani", variant="variation")
    return table.set_index(keys).sort_index()
