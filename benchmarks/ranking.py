"""AUROC of `detect` beside other libraries and its own ablations, all on the same features.

python benchmarks/ranking.py headline|splits

Each draw is kept as it finishes, and a second run does only the missing ones.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import BACKBONE, CIFAR10, CIFAR100, at_best_setting, kept, save, show
from rivals import rival_scores

from ood_lib import RETO, KernelRETO, detect
from ood_lib.detectors.reto import disagreement
from ood_lib.metrics import auroc
from ood_lib.study.draws import Draw, FeatureBank

SEEDS = (0, 1, 2)
BATCHES = {"half": (1000, 0.5), "5%": (2000, 0.05), "1%": (1900, 0.01), "50 images": (50, 0.2)}
ABLATIONS = {
    "detect, without the made-up label": {"rounds": 0},
    "detect, novelty alone": {"rounds": 0, "batch_weight": 0},
}


def our_scores(draw: Draw, seed: int, ablate: bool) -> Iterator[tuple[str, str, np.ndarray]]:
    for name, change in ({"detect": {}} | (ABLATIONS if ablate else {})).items():
        with patch.object(KernelRETO, "constants", replace(KernelRETO.constants, **change)):
            yield name, "", detect(draw.train, draw.batch, labels=draw.labels, seed=seed).scores


def other_scores(draw: Draw, seed: int) -> Iterator[tuple[str, str, np.ndarray]]:
    reto = RETO("mlp", epochs=10, track=True, seed=seed).fit(draw.train, draw.labels, draw.batch)
    yield "RETO", "", reto.ood_score(draw.batch)
    yield "RETO, mean over epochs", "", np.mean(list(map(disagreement, reto.trajectory_)), axis=0)
    yield from rival_scores(draw)


def measure(name: str, split: tuple, train_size: int, side_size: int, batches: dict) -> None:
    bank, rows = FeatureBank.load(*split, BACKBONE, train_size, side_size), kept(name)
    for (batch, (size, share)), seed in product(batches.items(), SEEDS):
        draw = bank.draw(train_size, size, share, seed)
        origin = {"id_data": split[0], "train_size": train_size, "batch": batch, "seed": seed}
        done = {row["method"] for row in rows if origin.items() <= row.items()}
        ours = () if "detect" in done else our_scores(draw, seed, ablate=batches is BATCHES)
        for method, setting, scores in (
            *ours,
            *(() if "RETO" in done else other_scores(draw, seed)),
        ):
            measured = {"method": method, "setting": setting, "auroc": auroc(draw.is_ood, scores)}
            rows.append(origin | measured)
        save(name, rows)


def main(part: str) -> None:
    name = f"ranking_{part}"
    if part == "headline":
        measure(name, CIFAR10, 2000, 2000, {"4,000": (4000, 0.5)})
        measure(name, CIFAR100, 2500, 5000, {"10,000": (10_000, 0.5)})
    else:
        for split in (CIFAR10, CIFAR100):
            measure(name, split, 2000, 2000, BATCHES)
    show(at_best_setting(pd.DataFrame(kept(name)), "id_data" if part == "headline" else "batch"))


if __name__ == "__main__":
    main(sys.argv[1])
