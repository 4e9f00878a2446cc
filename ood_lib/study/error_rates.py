"""Promised against observed error, over many random draws."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.calibration import benjamini_hochberg, conformal_p_values
from ood_lib.data.settings import Setting
from ood_lib.detectors.reto import RETO
from ood_lib.errors import check_count, check_share
from ood_lib.progress import progress_bar
from ood_lib.screening.detect import detect
from ood_lib.storage import Arrays
from ood_lib.study.draws import Draw, FeatureBank
from ood_lib.study.outcomes import remembered

RATES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
METHODS = ("RETO, validation images", "RETO, images mixed into the batch", "detect")


def flag_rates(flagged: np.ndarray, is_ood: np.ndarray) -> dict[str, float]:
    return {
        "false_discoveries": float(np.sum(flagged & ~is_ood) / max(flagged.sum(), 1)),
        "false_positives": float(flagged[~is_ood].mean()),
        "found": float(flagged[is_ood].mean()) if is_ood.any() else np.nan,
    }


def _p_values(draw: Draw, seed: int, **reto_settings: Any) -> dict[str, np.ndarray]:
    """One RETO training, calibrated in two ways by a quarter of the known images each."""
    reto = RETO("mlp", seed=seed, **reto_settings)

    def compute() -> Arrays:
        quarter = len(draw.train) // 4
        mixed_in, validation, train = np.split(draw.train, [quarter, 2 * quarter])
        reto.fit(train, draw.labels[2 * quarter :], np.concatenate([mixed_in, draw.batch]))
        scores = reto.ood_score(draw.batch)
        found = [conformal_p_values(reto.ood_score(x), scores) for x in (validation, mixed_in)]
        with warnings.catch_warnings(action="ignore"):  # about one rate's flags, and this has many
            found.append(detect(draw.train, draw.batch, labels=draw.labels, seed=seed).p_values)
        return {"p_values": np.stack(found)}

    setting = Setting("", "", draw.train, draw.labels, draw.batch, draw.is_ood, draw.is_ood, "")
    return dict(zip(METHODS, remembered(reto, setting, METHODS, compute)["p_values"], strict=True))


def promised_and_observed(
    bank: FeatureBank, train_size: int, test_size: int, ood_ratio: float, draws: int, **reto: Any
) -> pd.DataFrame:
    """One row for each draw, way of calibrating, kind of promise and rate."""
    check_count("draws", draws)
    check_share("ood_ratio", ood_ratio)
    rows = []
    with progress_bar("calibration", draws, "draw") as bar:
        for seed in range(draws):
            draw = bank.draw(train_size, test_size, ood_ratio, seed, pooled=True)
            for method, p_values in _p_values(draw, seed, **reto).items():
                for rate in RATES:
                    flags = {"fpr": p_values <= rate, "fdr": benjamini_hochberg(p_values, rate)}
                    for promise, flagged in flags.items():
                        row = {"seed": seed, "method": method, "promise": promise, "rate": rate}
                        rows.append(row | flag_rates(flagged, draw.is_ood))
            bar.update()
    return pd.DataFrame(rows)


def promise_summary(rates: pd.DataFrame) -> pd.DataFrame:
    """Means over the draws, for a false positive rate of 0.05 and a false discovery rate of 0.1."""
    fpr = rates.query("promise == 'fpr' and rate == 0.05").groupby("method", sort=False)
    fdr = rates.query("promise == 'fdr' and rate == 0.1").groupby("method", sort=False)
    columns = {
        "false_positives_at_fpr_0.05": fpr["false_positives"].mean(),
        "false_discoveries_at_fdr_0.1": fdr["false_discoveries"].mean(),
        "found_at_fdr_0.1": fdr["found"].mean(),
    }
    return pd.DataFrame(columns).round(3)


def promises_in_words(rates: pd.DataFrame) -> str:
    """The summary's two promises, each judged against the noise of the draws."""
    lines = []
    for name, rate, column in [("fpr", 0.05, "false_positives"), ("fdr", 0.1, "false_discoveries")]:
        lines.append(f"Promised {name.upper()} of {rate:.0%}, in this run:")
        rows = rates[(rates["promise"] == name) & (rates["rate"] == rate)]
        for method, observed in rows.groupby("method", sort=False)[column]:
            mean, margin = observed.mean(), 2 * observed.sem()
            verdict = "kept" if mean <= rate else "above it, by less than two standard errors"
            if mean - margin > rate:
                verdict = "broken, by more than two standard errors"
            lines.append(f"  {method}: {mean:.1%}, {verdict}")
    return "\n".join(lines)
