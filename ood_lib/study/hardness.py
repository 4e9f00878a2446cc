"""How hard a setting is: how slowly a classifier that is told the truth learns to part it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.data.settings import Setting
from ood_lib.detectors.base import Detector
from ood_lib.storage import Arrays
from ood_lib.study.benchmark import with_corruptions_pooled
from ood_lib.study.experiment import Experiment, as_mapping
from ood_lib.study.outcomes import fit_on, remembered
from ood_lib.study.published import beside
from ood_lib.study.series import Case, Measured, each_setting, over_seeds

SETTING = ["setting", "id_data", "ood_data"]


def measure_hardness(cases: Sequence[Case], classifier: Mapping[str, Any]) -> Measured:
    """An oracle: one ``classifier`` for all cases learns ID against OOD on the test images.

    ``hardness`` is the area under its training loss (Appendix C), here the mean over all steps.
    ``two_sample_accuracy`` is on the fifth of the images that it did not see (Appendix H).
    """
    changes, rows, notes = as_mapping("classifier", classifier), [], []
    alike = []
    for case in cases:
        old = case.experiment
        fresh = Experiment(old.id_data, old.ood_data, device=old.device, max_steps=old.max_steps)
        data = {"ood_ratio": 0.5, "image_size": old.image_size, "train_size": old.train_size}
        alike.append(Case(fresh.changed(data | changes), ["msp"], case.labels))
    for case, seed, setting in each_setting(alike):
        told = replace(setting, train_images=setting.test_images, train_labels=setting.is_ood)
        detector = case.experiment.detector("msp", seed)
        origin = case.experiment.describe("hardness", detector, told)
        rows.append({**case.labels, **origin, **_curve_summary(detector, told)})
        notes.append(setting.note)
    return Measured.of(rows, notes)


def _curve_summary(detector: Detector, told: Setting) -> dict[str, float]:
    def compute() -> Arrays:
        history = fit_on(detector, told).history_
        return {
            "hardness": np.array(history["train_loss"].mean()),
            "two_sample_accuracy": np.array(history["validation_accuracy"].iloc[-1]),
        }

    values = remembered(detector, told, "hardness", compute)
    return {name: float(values[name]) for name in ("hardness", "two_sample_accuracy")}


def pooled(results: pd.DataFrame) -> pd.DataFrame:
    """All corruptions of one severity count as one setting, their mean."""
    rows = with_corruptions_pooled(results, fewest=len(CORRUPTIONS))
    return rows[~rows["ood_data"].str.contains("+worst@", regex=False)]


def hardness_table(hardness: pd.DataFrame, detection: pd.DataFrame) -> pd.DataFrame:
    """Easiest first, with the published hardness and each detector's mean AUROC."""
    metrics = ["hardness", "two_sample_accuracy"]
    table = beside(over_seeds(pooled(hardness), [*SETTING, "detector"], metrics), [2], metrics[:1])
    table = table.drop(columns=["detector", *SETTING[1:]]).set_index("setting")
    auroc = pooled(detection).pivot_table("auroc", "setting", "detector", sort=False)
    return table.join(auroc.round(3)).sort_values("hardness")


def with_hardness(detection: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """For Figure 1: the detectors' rows, each with its setting's mean hardness."""
    return pooled(detection).join(table["hardness"], on="setting")


def verdict(table: pd.DataFrame, detectors: Iterable[str]) -> str:
    """From ``hardness_table``: each detector at both ends of it."""
    easy, hard = table.iloc[0], table.iloc[-1]
    lines = [
        f"Easiest: {easy.name}, with a hardness of {easy['hardness']:.3f}.",
        f"Hardest: {hard.name}, with {hard['hardness']:.3f}.",
    ]
    lines += [
        f"  {name} has an AUROC of {easy[name]:.3f} on the first, and {hard[name]:.3f} on the last."
        for name in detectors
        if easy.notna()[name] and hard.notna()[name]
    ]
    return "\n".join(lines)
