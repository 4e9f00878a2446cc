"""Several detectors on one setting, over several seeds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ood_lib.data.settings import Setting
from ood_lib.detectors.reto import RETO
from ood_lib.errors import InputError
from ood_lib.study.experiment import Experiment, as_list
from ood_lib.study.published import published_auroc


@dataclass(frozen=True)
class Comparison:
    """``setting`` and ``scores`` are those of the first seed, for plots."""

    results: pd.DataFrame
    setting: Setting
    scores: dict[str, np.ndarray]
    published: dict[str, float]

    def summary(self) -> pd.DataFrame:
        """Means over the seeds, best first."""
        table = self.results.groupby("detector").agg(
            auroc=("auroc", "mean"),
            auroc_sd=("auroc", "std"),
            fpr_at_95_tpr=("fpr_at_95_tpr", "mean"),
            id_accuracy=("id_accuracy", "mean"),
        )
        table["published_auroc"] = pd.Series(self.published, dtype=float)
        return table.sort_values("auroc", ascending=False).dropna(axis=1, how="all").round(3)

    def verdict(self) -> str:
        auroc = self.results.groupby("detector")["auroc"].mean().sort_values(ascending=False)
        ours = auroc.index.str.startswith("reto")
        if ours.all() or not ours.any():
            return f"In this run {auroc.index[0]} is best, with an AUROC of {auroc.iloc[0]:.3f}."
        reto, rival = auroc[ours], auroc[~ours]
        return (
            f"In this run {reto.index[0]} reaches an AUROC of {reto.iloc[0]:.3f}, which is "
            f"{'above' if reto.iloc[0] > rival.iloc[0] else 'not above'} the best of the other "
            f"detectors ({rival.index[0]}, {rival.iloc[0]:.3f})."
        )


def compare(experiment: Experiment, detectors: Sequence[str]) -> Comparison:
    methods = list(dict.fromkeys(as_list(detectors)))
    if not methods:
        raise InputError("detectors is empty. Name at least one, as in [reto, knn].")
    first = experiment.setting()
    for method in methods:  # refuse a wrong setting before anything trains
        if isinstance(detector := experiment.detector(method, experiment.seeds[0]), RETO):
            detector._member_count(len(np.unique(first.train_labels)))
    rows, first_scores = [], {}
    for position, seed in enumerate(experiment.seeds):
        setting = experiment.setting(seed) if position else first
        for method in methods:
            row, scores = experiment.evaluate(method, experiment.detector(method, seed), setting)
            rows.append(row)
            if not position:
                first_scores[method] = scores
    published = published_auroc(experiment.id_data, experiment.ood_data, experiment.model or "mlp")
    results = pd.DataFrame(rows).astype({"id_accuracy": float})
    return Comparison(results, first, first_scores, published)
