"""The same OOD images under each resize method (Figures 1 and 2 of Mariani et al.)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.errors import check_choice
from ood_lib.images.resizing import METHODS, high_frequency_energy
from ood_lib.study.experiment import as_list
from ood_lib.study.series import (
    Case,
    Measured,
    cases_of,
    each_setting,
    row_of,
    with_condition,
)

AS_DISTRIBUTED = "as distributed"
KNOWN_IMAGES = "the known images"
PICTURES = 64


def resize_cases(parameters: Mapping[str, Any]) -> list[Case]:
    """Each setting under each of ``methods``, and then the ``resized_copies`` as they are."""
    methods = METHODS if parameters["methods"] is None else as_list(parameters["methods"])
    for method in methods:
        check_choice("resize method", method, METHODS)
    plain = cases_of(parameters)
    cases = [case.changed({"resize": m}, resize=m) for case, m in product(plain, methods)]
    for name in as_list(parameters["resized_copies"] or []):
        label = f"{plain[0].experiment.id_data} against {name}"
        cases.append(plain[0].changed({"ood_data": name}, resize=AS_DISTRIBUTED, setting=label))
    return cases


def measure_resizing(cases: Sequence[Case]) -> tuple[Measured, dict[str, np.ndarray]]:
    """Also returns some of the first setting's OOD images, by method."""
    rows, notes = [], []
    pictures: dict[str, np.ndarray] = {}
    for case, seed, setting in each_setting(cases):
        unknown = setting.test_images[setting.is_ood]
        energy = {"high_frequency_energy": float(high_frequency_energy(unknown).mean())}
        rows += [row_of(case, method, seed, setting) | energy for method in case.detectors]
        notes.append(setting.note)
        pictures.setdefault(case.labels["resize"], unknown[:PICTURES])
    return Measured.of(rows, notes), pictures


def _named_by_ood_data(results: pd.DataFrame) -> pd.DataFrame:
    """``ood_data`` says as much more as it takes to keep the settings apart."""
    if results["id_data"].nunique() > 1:
        results = results.assign(ood_data=results["id_data"] + " against " + results["ood_data"])
    return with_condition(results, "ood_data")


def by_method(results: pd.DataFrame) -> pd.DataFrame:
    """Mean AUROC over the seeds, smoothest method first."""
    results, keys = _named_by_ood_data(results), ["ood_data", "resize"]
    energy = results.groupby(keys)[["high_frequency_energy"]].mean().round(4)
    table = energy.join(results.pivot_table("auroc", keys, "detector", sort=False).round(3))
    return table.sort_values(["ood_data", "high_frequency_energy"])


def inflation(results: pd.DataFrame, smooth: str = "bilinear") -> pd.DataFrame:
    """What the noisiest method adds to each detector's AUROC, paired by seed."""
    results, rows = _named_by_ood_data(results), []
    for (data, detector), runs in results.groupby(["ood_data", "detector"], sort=False):
        energy = runs.groupby("resize", sort=False)["high_frequency_energy"].mean()
        clean, noisy = smooth if smooth in energy else energy.idxmin(), energy.idxmax()
        auroc = runs.pivot_table("auroc", "seed", "resize")
        gain = auroc[noisy] - auroc[clean]
        if clean != noisy:
            rows.append((data, detector, clean, noisy, gain.mean(), gain.std()))
    columns = ["ood_data", "detector", "from", "to", "auroc_gain", "auroc_gain_sd"]
    return pd.DataFrame(rows, columns=columns).set_index(columns[:2]).round(3)


def verdict(results: pd.DataFrame) -> str:
    auroc, lines = by_method(results), []
    for (data, detector), row in inflation(results).iterrows():
        before, after = (auroc.loc[(data, row[end]), detector] for end in ("from", "to"))
        spread = "" if np.isnan(sd := row["auroc_gain_sd"]) else f", sd over the seeds {sd:.3f}"
        lines.append(
            f"{detector} on {data}: {before:.3f} with {row['from']} and {after:.3f} with "
            f"{row['to']} ({row['auroc_gain']:+.3f}{spread})."
        )
    return "\n".join(lines) or "No method is noisier than another. Add nearest to methods."


def with_known(pictures: Mapping[str, np.ndarray], case: Case) -> dict[str, np.ndarray]:
    setting = case.setting()
    return {KNOWN_IMAGES: setting.test_images[~setting.is_ood][:PICTURES], **pictures}


def energies(pictures: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {name: float(high_frequency_energy(images).mean()) for name, images in pictures.items()}
