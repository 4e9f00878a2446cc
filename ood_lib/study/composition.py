"""How the batch's size and unknown share move a detector (Figures 6 and 11)."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.data.settings import Setting
from ood_lib.detectors.kernel_reto import KernelRETO
from ood_lib.errors import InputError, check_count, check_share
from ood_lib.metrics import all_metrics
from ood_lib.screening.detect import detect
from ood_lib.storage import Arrays
from ood_lib.study.experiment import Experiment, as_list
from ood_lib.study.outcomes import remembered
from ood_lib.study.series import Case, Measured, check, part_of, row_of

FEWEST_UNKNOWN = 5  # as in Figure 11


def measure_composition(
    experiment: Experiment,
    detectors: Sequence[str],
    test_sizes: Sequence[int],
    ood_ratios: Sequence[float],
    detect_model: str,
) -> Measured:
    """Each seed draws its batches from one pool: the experiment's test set.

    Among the ``detectors``, "detect" is ``ood_lib.detect`` with ``detect_model``.
    """
    methods = as_list(detectors)
    case = Case(experiment, [method for method in methods if method != "detect"])
    check([case])
    pool = experiment.setting()
    cells = _cells(pool, as_list(test_sizes), as_list(ood_ratios))
    rows = []
    for seed in experiment.seeds:
        random = np.random.default_rng(seed)
        sides = [random.permutation(np.flatnonzero(side)) for side in (~pool.is_ood, pool.is_ood)]
        for ratio, known, unknown in cells:
            batch = part_of(pool, np.sort(np.r_[sides[0][:known], sides[1][:unknown]]))
            found = [row_of(case, method, seed, batch) for method in case.detectors]
            if "detect" in methods:
                found.append(_detect_row(experiment, batch, detect_model, seed))
            rows += [row | {"ood_ratio": ratio} for row in found]
    return Measured.of(rows, [pool.note])


def _cells(pool: Setting, sizes: list[int], ratios: list[float]) -> list[tuple[float, int, int]]:
    cells, most_unknown = [], int(pool.is_ood.sum())
    for size, ratio in product(sizes, ratios):
        check_count("Each of test_sizes", size)
        check_share("Each of ood_ratios", ratio)
        unknown = round(size * ratio)
        if unknown > most_unknown or size - unknown > len(pool.is_ood) - most_unknown:
            raise InputError(
                f"A batch of {size:,} with {unknown:,} unknown images cannot be drawn from {pool}. "
                "Lower test_sizes, or raise test_size."
            )
        if FEWEST_UNKNOWN <= unknown < size:
            cells.append((ratio, size - unknown, unknown))
    if not cells:
        raise InputError(f"No batch has {FEWEST_UNKNOWN} unknown images. Raise test_sizes.")
    return cells


def _detect_row(experiment: Experiment, batch: Setting, model: str, seed: int) -> dict[str, Any]:
    def compute() -> Arrays:
        known = batch.train_images, batch.train_labels
        with warnings.catch_warnings(action="ignore"):  # they are about flags, and this ranks
            result = detect(known, batch.test_images, model=model, seed=seed, device=twin.device)
        return {"scores": np.asarray(result.scores)}

    twin, started = KernelRETO(model, seed=seed, device=experiment.device), time.perf_counter()
    scores = remembered(twin, batch, "detect", compute)["scores"]
    row = experiment.describe("detect", twin, batch) | all_metrics(batch.is_ood, scores)
    return row | {"id_accuracy": None, "seconds": round(time.perf_counter() - started, 2)}


def by_composition(results: pd.DataFrame) -> pd.DataFrame:
    """Mean AUROC over the seeds."""
    return results.pivot_table("auroc", ["test_size", "ood_ratio"], "detector").round(3)


def verdict(summary: pd.DataFrame) -> str:
    """From ``by_composition``: each detector's worst and best batch."""
    lines = []
    for detector, auroc in summary.items():
        worst, best = (
            f"{auroc[size, share]:.3f} ({size} images, {share:.0%} unknown)"
            for size, share in (auroc.idxmin(), auroc.idxmax())
        )
        lines.append(f"{detector}: from {worst} to {best}.")
        if "ensemble" in summary and detector != "ensemble":
            ahead = (auroc > summary["ensemble"]).sum()
            lines.append(f"  It leads the ensemble on {ahead} of the {len(auroc)} kinds of batch.")
    return "\n".join(lines)
