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


def _p_value(differences: np.ndarray) -> float:
    """Two-sided, of a t-test whose variance has both parts, with Satterthwaite's freedom."""
    seeds, gap = len(differences), abs(differences[:, 0].mean())
    of_images = differences[:, 1:].mean(axis=0).var(ddof=1)
    of_seeds = differences[:, 0].var(ddof=1) / seeds if seeds > 1 else 0.0
    if not (variance := of_images + of_seeds):
        return float(gap == 0)
    freedom = (seeds - 1) / (of_seeds / variance) ** 2 if of_seeds > 1e-9 * variance else math.inf
    return float(2 * stats.t.sf(gap / math.sqrt(variance), freedom))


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
    seeds, rows = len(values[names[0]]), []
    luck = random.standard_t(seeds - 1, RESAMPLES) if seeds > 1 else 0.0
    for name in names:
        measured, differences = values[name][:, 0], values[name] - values[names[0]]
        error = stats.sem(measured) if seeds > 1 and np.ptp(measured) else 0.0
        means = values[name][:, 1:].mean(axis=0) + error * luck
        low, high = np.quantile(means, [0.025, 0.975]).clip(0, 1)
        if error and seeds == 2:  # Student's t with one degree of freedom spans nearly everything
            low = high = math.nan
        # The best is picked afterwards, so any of the pairs could have been the one tested.
        p_value = min(1.0, math.comb(len(names), 2) * _p_value(differences))
        row = {"detector": name, metric: measured.mean(), "low": low, "high": high}
        test = {"difference": differences[:, 0].mean(), "p_value": p_value}
        rows.append(row | (test if name != names[0] else dict.fromkeys(test, math.nan)))
    return pd.DataFrame(rows)
