"""How sure a comparison of detectors is, from their scores on one batch over several seeds.

Chance enters twice. The batch is a sample of images: the bootstrap draws its known and its unknown
images again, the same ones for every detector. The trainings are a sample of seeds: too few to
resample, so their mean follows Student's t. Seeds alone would make any gap between two
deterministic detectors certain, and images alone would take a lucky seed for a better method.
With one seed, the training's noise is left out, and two that differ give no interval.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

RESAMPLES = 1000


def _auroc(known: np.ndarray, unknown: np.ndarray, counts: list[np.ndarray]) -> np.ndarray:
    order = np.argsort(known)
    below = np.pad(counts[0][:, order].cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])
    twice = sum(below[:, np.searchsorted(known[order], unknown, s)] for s in ("left", "right"))
    return (counts[1] * twice).sum(axis=1) / (2 * len(known) * len(unknown))


def _fpr_at_95_tpr(known: np.ndarray, unknown: np.ndarray, counts: list[np.ndarray]) -> np.ndarray:
    order = np.argsort(-unknown)
    enough = counts[1][:, order].cumsum(axis=1) / len(unknown) >= 0.95
    thresholds = unknown[order][enough.argmax(axis=1)]
    return (counts[0] * (known >= thresholds[:, None])).sum(axis=1) / len(known)


# Those of metrics.py, for all resamples at once. ``counts`` says how often each image was drawn.
METRICS = {"auroc": _auroc, "fpr_at_95_tpr": _fpr_at_95_tpr}


def _counts(images: int, random: np.random.Generator) -> np.ndarray:
    """The batch as it is, and then each resample."""
    draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
    rows = [np.ones(images), *(np.bincount(draw, minlength=images) for draw in draws)]
    return np.array(rows, np.int32)


def _freedom(of_images: float, of_seeds: float, seeds: int) -> float:
    """Satterthwaite's, for a variance of which only the seeds' part is an estimate."""
    variance = of_images + of_seeds
    return (seeds - 1) / (of_seeds / variance) ** 2 if of_seeds > 1e-9 * variance else math.inf


def _seeds_variance(values: np.ndarray) -> float:
    """Of their mean."""
    return values.var(ddof=1) / len(values) if len(values) > 1 and np.ptp(values) else 0.0


def _p_value(gap: float, of_images: float, of_seeds: float, seeds: int) -> float:
    """Two-sided, of a t-test whose variance has both parts."""
    if not (variance := of_images + of_seeds):
        return float(gap == 0)
    freedom = _freedom(of_images, of_seeds, seeds)
    return float(2 * stats.t.sf(abs(gap) / math.sqrt(variance), freedom))


def _seeds_part_of_gap(first: pd.Series, second: pd.Series) -> tuple[float, int]:
    """The variance, and the seeds that it rests on. Both are by seed, and paired if they can be."""
    if set(first.index) == set(second.index):
        return _seeds_variance((first - second).to_numpy()), len(first)
    counts = [len(side) for side in (first, second) if len(side) > 1]
    return sum(_seeds_variance(side.to_numpy()) for side in (first, second)), min(counts, default=1)


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The best detector is the first. It was picked afterwards, so any pair might be tested."""
    table = pd.DataFrame(rows)
    table["p_value"] = (math.comb(len(table), 2) * table["p_value"]).clip(upper=1.0)
    table.loc[0, ["difference", "p_value"]] = math.nan
    return table


def intervals(
    scores: Mapping[str, Iterable[np.ndarray]], is_ood: np.ndarray, metric: str
) -> pd.DataFrame:
    """A row for each detector, best first. Its ``scores`` hold an array for each seed."""
    random = np.random.default_rng(0)
    counts = [_counts(int(side.sum()), random) for side in (~is_ood, is_ood)]
    values = {  # (seeds, 1 + resamples)
        name: np.array([METRICS[metric](run[~is_ood], run[is_ood], counts) for run in runs])
        for name, runs in scores.items()
    }
    names = sorted(values, key=lambda name: values[name][:, 0].mean(), reverse=metric == "auroc")
    best, rows = values[names[0]], []
    for name in names:
        measured, means = values[name][:, 0], values[name].mean(axis=0)
        error = math.sqrt(_seeds_variance(measured))
        luck = error * random.standard_t(len(measured) - 1, RESAMPLES) if error else 0.0
        low, high = np.quantile(means[1:] + luck, [0.025, 0.975]).clip(0, 1)
        if error and len(measured) == 2:  # Student's t then spans nearly everything
            low = high = math.nan
        gaps = means - best.mean(axis=0)
        of_seeds = _seeds_part_of_gap(pd.Series(measured), pd.Series(best[:, 0]))
        test = {
            "difference": gaps[0],
            "p_value": _p_value(gaps[0], gaps[1:].var(ddof=1), *of_seeds),
        }
        rows.append({"detector": name, metric: means[0], "low": low, "high": high} | test)
    return _table(rows)


def auroc_variance(rows: pd.DataFrame) -> float:
    """Of one batch's AUROC over draws of its images (Hanley and McNeil, 1982)."""
    area, unknown = rows["auroc"], rows["test_size"] * rows["ood_ratio"]
    known = rows["test_size"] - unknown
    spread = area * (1 - area)
    spread += (unknown - 1) * (area / (2 - area) - area**2)
    spread += (known - 1) * (2 * area**2 / (1 + area) - area**2)
    return float((spread / (known * unknown)).mean())


def intervals_from_rows(results: pd.DataFrame) -> pd.DataFrame:
    """As ``intervals`` for the AUROC, from one setting's rows: one for each detector and seed."""
    runs = {name: rows.set_index("seed") for name, rows in results.groupby("detector", sort=False)}
    names = sorted(runs, key=lambda name: -runs[name]["auroc"].mean())
    best, rows = runs[names[0]], []
    for name in names:
        measured, of_images = runs[name]["auroc"], auroc_variance(runs[name])
        mean, of_seeds = measured.mean(), _seeds_variance(measured.to_numpy())
        reach = stats.t.ppf(0.975, _freedom(of_images, of_seeds, len(measured)))
        reach *= math.nan if of_seeds and len(measured) == 2 else math.sqrt(of_images + of_seeds)
        low, high = np.clip([mean - reach, mean + reach], 0, 1)
        gap, of_both = mean - best["auroc"].mean(), of_images + auroc_variance(best)
        p_value = _p_value(gap, of_both, *_seeds_part_of_gap(measured, best["auroc"]))
        test = {"difference": gap, "p_value": p_value}
        rows.append({"detector": name, "auroc": mean, "low": low, "high": high} | test)
    return _table(rows)
