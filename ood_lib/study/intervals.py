"""How sure a comparison of detectors is, from their scores on one batch over several seeds.

Chance enters twice. The batch is a sample of images: the bootstrap draws its known and its unknown
images again, the same ones for every detector. The trainings are a sample of seeds: too few to
resample, so their mean follows Student's t. Seeds alone would make any gap between two
deterministic detectors certain, and images alone would take a lucky seed for a better method.
With one seed, the training's noise is left out, and two that differ give no interval.

Every interval is mean ± sqrt(z² the images' variance + t² the seeds' variance).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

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


def _seeds_variance(values: np.ndarray) -> float:
    """Of their mean."""
    return values.var(ddof=1) / len(values) if len(values) > 1 and np.ptp(values) else 0.0


def _interval(values: pd.Series, of_images: float) -> tuple[float, float]:
    """Around the mean over the seeds."""
    of_seeds = _seeds_variance(values.to_numpy())
    if of_seeds and len(values) == 2:  # Student's t then spans nearly everything
        return math.nan, math.nan
    z, t = stats.norm.ppf(0.975), stats.t.ppf(0.975, max(len(values) - 1, 1))
    reach = math.sqrt(z**2 * of_images + t**2 * of_seeds)
    return max(values.mean() - reach, 0.0), min(values.mean() + reach, 1.0)


def _p_value(gap: float, of_images: float, of_seeds: float, seeds: int) -> float:
    """Two-sided, of a t-test whose variance has both parts."""
    if not (variance := of_images + of_seeds):
        return float(gap == 0)
    # Satterthwaite's, for a variance of which only the seeds' part is an estimate.
    freedom = (seeds - 1) / (of_seeds / variance) ** 2 if of_seeds > 1e-9 * variance else math.inf
    return float(2 * stats.t.sf(abs(gap) / math.sqrt(variance), freedom))


def _seeds_part_of_gap(first: pd.Series, second: pd.Series) -> tuple[float, int]:
    """The variance, and the seeds that it rests on. Both are by seed, and paired if they can be."""
    if set(first.index) == set(second.index):
        return _seeds_variance((first - second).to_numpy()), len(first)
    counts = [len(side) for side in (first, second) if len(side) > 1]
    return sum(_seeds_variance(side.to_numpy()) for side in (first, second)), min(counts, default=1)


def _table(metric: str, by_seed: Mapping[str, pd.Series], of_images: pd.DataFrame) -> pd.DataFrame:
    """Best first. ``of_images`` is the covariance of the detectors' means over draws of images."""
    names = sorted(by_seed, key=lambda name: by_seed[name].mean(), reverse=metric == "auroc")
    best, rows = names[0], []
    for name in names:
        own, mean = of_images[name], by_seed[name].mean()
        low, high = _interval(by_seed[name], own[name])
        gap = mean - by_seed[best].mean()
        of_gap = max(own[name] + of_images[best][best] - 2 * own[best], 0)
        p_value = _p_value(gap, of_gap, *_seeds_part_of_gap(by_seed[name], by_seed[best]))
        rows.append((name, mean, low, high, gap, p_value))
    table = pd.DataFrame(rows, columns=["detector", metric, "low", "high", "difference", "p_value"])
    # The best was picked afterwards, so any pair might have been tested.
    table["p_value"] = (math.comb(len(table), 2) * table["p_value"]).clip(upper=1.0)
    table.loc[0, ["difference", "p_value"]] = math.nan
    return table


def intervals(
    scores: Mapping[str, Iterable[np.ndarray]], is_ood: np.ndarray, metric: str
) -> pd.DataFrame:
    """A row for each detector. Its ``scores`` hold an array for each seed."""
    random = np.random.default_rng(0)
    counts = [_counts(int(side.sum()), random) for side in (~is_ood, is_ood)]
    by_seed, resampled = {}, {}
    for name, runs in scores.items():
        values = np.array([METRICS[metric](run[~is_ood], run[is_ood], counts) for run in runs])
        by_seed[name], resampled[name] = pd.Series(values[:, 0]), values[:, 1:].mean(axis=0)
    return _table(metric, by_seed, pd.DataFrame(resampled).cov())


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
    unpaired = np.diag([auroc_variance(rows) for rows in runs.values()])
    by_seed = {name: rows["auroc"] for name, rows in runs.items()}
    return _table("auroc", by_seed, pd.DataFrame(unpaired, list(runs), list(runs)))
