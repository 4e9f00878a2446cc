"""Corruptions by kind and severity (Table 5), and outliers of another severity (Table 9)."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from typing import Any

import pandas as pd

from ood_lib.data.corruptions import CORRUPTIONS, find_corruption, find_severity
from ood_lib.errors import InputError
from ood_lib.study.benchmark import ORIGIN, with_corruptions_pooled
from ood_lib.study.experiment import as_list, as_mapping
from ood_lib.study.published import beside
from ood_lib.study.series import Case, cases_of, over_seeds

ORACLE = "outlier-exposure-oracle"


def corruption_cases(parameters: Mapping[str, Any]) -> list[Case]:
    """The oracle trains on the same corruption at the severity furthest from the tested one."""
    given = parameters["corruptions"]
    kinds = CORRUPTIONS if given is None else [find_corruption(str(k)) for k in as_list(given)]
    severities = [find_severity(severity) for severity in as_list(parameters["severities"])]
    has_oracle = ORACLE in as_list(parameters["detectors"])
    if not kinds or len(set(severities)) < 1 + has_oracle:
        raise InputError(f"Give at least one corruption and one severity, or two for {ORACLE}.")
    sources, cases = parameters["id_data"], []
    per_detector = as_mapping("per_detector", parameters["per_detector"])
    sources = sources if isinstance(sources, list) else [sources]
    for source, severity, kind in product(sources, severities, kinds):
        other = max(severities, key=lambda candidate: abs(candidate - severity))
        oracle = as_mapping(ORACLE, per_detector.get(ORACLE))
        entry = {
            "id_data": source,
            "ood_data": f"{source}+{kind}@{severity}",
            "per_detector": per_detector
            | {ORACLE: oracle | {"outliers": f"{source}+{kind}@{other}"}},
        }
        (case,) = cases_of(parameters, entry)
        cases.append(case.changed({}, corruption=kind, severity=severity))
    return cases


def mean_and_worst(results: pd.DataFrame) -> pd.DataFrame:
    """Over the corruptions of each severity, beside Table 1, 3 or 9."""
    means = beside(over_seeds(with_corruptions_pooled(results), ORIGIN), [1, 3, 9])
    return means.drop(columns=["setting", "id_data"]).set_index(["ood_data", "detector"])


def by_corruption(results: pd.DataFrame) -> pd.DataFrame:
    """Table 5."""
    means = beside(over_seeds(results, ORIGIN), [5])
    return means.drop(columns=["setting", "id_data"]).set_index(["ood_data", "detector"])


def verdict(results: pd.DataFrame) -> str:
    lines = []
    for detector, runs in results.groupby("detector", sort=False):
        auroc = runs.groupby("ood_data")["auroc"].mean()
        lines.append(
            f"{detector}: a mean of {auroc.mean():.3f}, and {auroc.min():.3f} at worst "
            f"({auroc.idxmin()}). Below 0.5 on {(auroc < 0.5).sum()} of {len(auroc)}."
        )
    return "\n".join(lines)
