"""RETO with one part changed. Every table has an ``ablation`` and a ``variant`` column."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from ood_lib.data.settings import Setting
from ood_lib.data.splits import hold_out
from ood_lib.detectors.ensemble import uncertainty
from ood_lib.detectors.reto import disagreement
from ood_lib.errors import as_number
from ood_lib.metrics import all_metrics
from ood_lib.storage import Arrays
from ood_lib.study.benchmark import ORIGIN, with_corruptions_pooled
from ood_lib.study.dynamics import member_probabilities
from ood_lib.study.experiment import Experiment, as_list
from ood_lib.study.outcomes import fit_on, remembered
from ood_lib.study.published import beside
from ood_lib.study.series import Case, Measured, each_setting, measure, over_seeds, part_of

STATISTICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "disagreement": disagreement,
    "entropy": uncertainty,
    "max-probability": partial(uncertainty, statistic="max-probability"),
}


def _member_outputs(
    experiment: Experiment, method: str, seed: int, setting: Setting, images: np.ndarray
) -> np.ndarray:
    """(members, images, classes), after fitting on the setting."""
    detector = experiment.detector(method, seed)

    def compute() -> Arrays:
        return {"outputs": member_probabilities(fit_on(detector, setting), images)}

    return remembered(detector, setting, images, compute)["outputs"]


def _row(case: Case, method: str, seed: int, setting: Setting, scores: np.ndarray) -> dict:
    origin = case.experiment.describe(method, case.experiment.detector(method, seed), setting)
    return {**case.labels, **origin, **all_metrics(setting.is_ood, scores)}


def held_out(cases: Sequence[Case], method: str = "reto-pretrained") -> Measured:
    """Table 3: half of the test set is the batch, and the other half is only scored."""
    rows, notes = [], []
    for case, seed, setting in each_setting([replace(c, detectors=[method]) for c in cases]):
        halves = hold_out(setting.is_ood, 0.5, seed)
        batch = part_of(setting, halves[0])
        outputs = _member_outputs(case.experiment, method, seed, batch, setting.test_images)
        for variant, half in zip(("in the batch", "held out"), halves, strict=True):
            row = _row(case, method, seed, part_of(setting, half), disagreement(outputs[:, half]))
            rows.append(row | {"ablation": "held-out images", "variant": variant})
        notes.append(setting.note)
    return Measured.of(rows, notes)


def discriminator(cases: Sequence[Case]) -> Measured:
    """Table 4, beside the cases' own detectors."""
    labels = {"ablation": "discriminator", "variant": ""}
    return measure(
        [Case(c.experiment, [*c.detectors, "discriminator"], {**c.labels, **labels}) for c in cases]
    )


def rate_and_batch_size(case: Case, rates: Sequence[float], sizes: Sequence[int]) -> Measured:
    """Figure 12."""
    cases = []
    for rate, size in product(map(as_number, as_list(rates)), as_list(sizes)):
        changes = {"learning_rate": rate, "batch_size": size}
        labels = {"ablation": "rate and batch size", "variant": f"{rate}, {size}", **changes}
        cases.append(replace(case, detectors=["reto"]).changed(changes, **labels))
    return measure(cases)


def stopping_and_statistic(case: Case, epochs: int) -> tuple[Measured, pd.DataFrame]:
    """Figures 17 and 18: each statistic on each kind of ensemble, all trained for ``epochs``.

    Also returns each member's confidence in each image, for the first seed.
    """
    ensembles = {
        "vanilla ensemble": ("ensemble", {}),
        "RETO, stopped early": ("reto", {}),
        "RETO, last epoch": ("reto", {"stop_on": "last"}),
    }
    rows, notes, confidence = [], [], []
    for _, seed, setting in each_setting([replace(case, detectors=["reto", "ensemble"])]):
        for ablation, (method, changes) in ensembles.items():
            experiment = case.experiment.changed({"epochs": epochs, "patience": None, **changes})
            outputs = _member_outputs(experiment, method, seed, setting, setting.test_images)
            for variant, statistic in STATISTICS.items():
                row = _row(case, method, seed, setting, statistic(outputs))
                rows.append(row | {"ablation": ablation, "variant": variant})
            if seed == experiment.seeds[0]:
                is_ood = np.tile(setting.is_ood, len(outputs))
                table = pd.DataFrame({"confidence": outputs.max(2).ravel(), "is_ood": is_ood})
                confidence.append(table.assign(ensemble=ablation))
        notes.append(setting.note)
    return Measured.of(rows, notes), pd.concat(confidence, ignore_index=True)


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds, beside Tables 3 and 4."""
    kind = ["ablation", "variant"]
    means = over_seeds(with_corruptions_pooled(results, kind), [*kind, *ORIGIN])
    means["as_published"] = means["variant"].replace("in the batch", "")
    parts = []
    for ablation, rows in means.groupby("ablation", sort=False):
        tables = {"held-out images": [3], "discriminator": [4, 1, 8]}.get(str(ablation), [])
        parts.append(beside(rows, tables, variant="as_published"))
    table = pd.concat(parts).drop(columns=["as_published", "id_data", "ood_data"])
    return table.set_index([*kind, "setting", "detector"])


def verdict(results: pd.DataFrame) -> str:
    """What each part is worth in AUROC, as the mean over the settings and the seeds."""
    means = results.groupby(["ablation", "variant"])["auroc"].mean()
    whole = means["RETO, stopped early", "disagreement"]
    halves, grid = means["held-out images"], means["rate and batch size"]
    rivals = results[results["ablation"] == "discriminator"].groupby("detector")["auroc"].mean()
    worth = {
        "Training on the batch, against the vanilla ensemble's entropy": (
            whole - means["vanilla ensemble", "entropy"]
        ),
        "Stopping early": whole - means["RETO, last epoch", "disagreement"],
        "Disagreement, against entropy": whole - means["RETO, stopped early", "entropy"],
        "Being in the batch, against being held out": halves["in the batch"] - halves["held out"],
        **{
            f"{name}, against the discriminator": value - rivals["discriminator"]
            for name, value in rivals.drop("discriminator").items()
        },
        "The best learning rate and batch size, against the worst": grid.max() - grid.min(),
    }
    return "\n".join(f"{value:+.3f} AUROC  {part}" for part, value in worth.items())
