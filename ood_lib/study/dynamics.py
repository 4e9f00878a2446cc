"""How RETO changes with the epoch (Figure 5) and with the number of members (Figure 10)."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.data.settings import Setting
from ood_lib.detectors.ensemble import uncertainty
from ood_lib.detectors.reto import disagreement
from ood_lib.metrics import auroc, fpr_at_95_tpr
from ood_lib.models.inference import probabilities
from ood_lib.study.experiment import Experiment, fit_on

MOST_SUBSETS = 20


def member_probabilities(detector: Any, images: np.ndarray) -> np.ndarray:
    """(members, N, classes), of a fitted detector that trains classifiers."""
    return probabilities(detector.networks_, detector._inputs(images))


def fitted_for_inspection(
    experiment: Experiment, methods: Iterable[str], setting: Setting
) -> tuple[str, Any]:
    """Of methods that have just run, the one whose members tell most; the cache has its models."""
    method = min(methods, key=lambda name: (not name.startswith("reto"), "ensemble" not in name))
    return method, fit_on(experiment.detector(method, experiment.seeds[0]), setting)


@dataclass(frozen=True)
class TrackedRun:
    """``curves`` covers all seeds. ``scores`` are the first seed's, as (epochs, batch)."""

    curves: pd.DataFrame
    scores: np.ndarray
    is_ood: np.ndarray


def tracked_run(experiment: Experiment) -> TrackedRun:
    """``curves`` has one row for each seed, member and epoch.

    ``test_id`` and ``test_ood`` are the shares of the batch's known and unknown images that get
    the member's made-up label. ``auroc`` is that of all members, stopped at the row's epoch.
    """
    tables, batches = [], []
    for seed in experiment.seeds:
        setting = experiment.setting(seed)
        reto = fit_on(experiment.detector("reto", seed, track=True), setting)
        predicted = reto.classes_[reto.trajectory_.argmax(axis=3)]
        takes_label = predicted == reto.artificial_labels_[:, None]
        scores = np.stack([disagreement(epoch) for epoch in reto.trajectory_])
        by_epoch = [auroc(setting.is_ood, epoch) for epoch in scores]
        table = reto.history_.assign(
            test_id=takes_label[..., ~setting.is_ood].mean(axis=2).T.ravel(),
            test_ood=takes_label[..., setting.is_ood].mean(axis=2).T.ravel(),
            auroc=np.tile(by_epoch, len(reto.networks_)),
            auroc_stopped=auroc(setting.is_ood, reto.ood_score(setting.test_images)),
        )
        origin = experiment.describe("reto", reto, setting)
        tables.append(table.assign(**origin)[[*origin, *table]])
        batches.append((scores, setting.is_ood))
    return TrackedRun(pd.concat(tables, ignore_index=True), *batches[0])


def stopping_summary(curves: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds and members, at the stopping point and at the last epoch."""
    columns = ["epoch", "train_accuracy", "validation_accuracy", "test_id", "test_ood", "auroc"]
    stopped = curves[curves["chosen"]].assign(auroc=lambda rows: rows["auroc_stopped"])
    last = curves[curves["epoch"] == curves["epoch"].max()]
    means = {"stopped early": stopped[columns].mean(), "last epoch": last[columns].mean()}
    return pd.DataFrame(means).T.round(3)


def ensemble_sizes(experiment: Experiment) -> pd.DataFrame:
    """Members train independently, so the subsets of one ensemble serve as the smaller ones."""
    methods: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]]
    methods = {"reto": (disagreement, 2), "ensemble": (uncertainty, 1)}
    rows = []
    for seed in experiment.seeds:
        setting = experiment.setting(seed)
        for method, (statistic, smallest) in methods.items():
            detector = fit_on(experiment.detector(method, seed), setting)
            outputs = member_probabilities(detector, setting.test_images)
            for size in range(smallest, len(outputs) + 1):
                subsets = islice(combinations(range(len(outputs)), size), MOST_SUBSETS)
                scores = [statistic(outputs[list(subset)]) for subset in subsets]
                measured = {
                    metric.__name__: np.mean([metric(setting.is_ood, s) for s in scores])
                    for metric in (auroc, fpr_at_95_tpr)
                }
                origin = experiment.describe(method, detector, setting)
                rows.append(origin | {"members": size} | measured)
    return pd.DataFrame(rows)


def size_summary(sizes: pd.DataFrame) -> pd.DataFrame:
    """Mean AUROC over the seeds."""
    return sizes.pivot_table(index="members", columns="detector", values="auroc").round(3)
