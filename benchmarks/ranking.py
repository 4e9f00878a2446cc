"""AUROC of `detect` beside other libraries and its own ablations, all on the same features.

python benchmarks/ranking.py headline|splits
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from common import BACKBONE, CIFAR10, CIFAR100, at_best_setting, save, show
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
    def detected() -> np.ndarray:
        return detect(draw.train, draw.batch, labels=draw.labels, seed=seed).scores

    yield "detect", "", detected()
    for name, change in ABLATIONS.items() if ablate else ():
        with patch.object(KernelRETO, "constants", replace(KernelRETO.constants, **change)):
            yield name, "", detected()
    reto = RETO("mlp", epochs=10, track=True, seed=seed).fit(draw.train, draw.labels, draw.batch)
    yield "RETO", "", reto.ood_score(draw.batch)
    yield "RETO, mean over epochs", "", np.mean(list(map(disagreement, reto.trajectory_)), axis=0)


def measure(split, train_size, side_size, batches, ablate) -> Iterator[dict]:
    bank = FeatureBank.load(*split, BACKBONE, train_size, side_size)
    for batch, (size, share) in batches.items():
        for seed in SEEDS:
            draw = bank.draw(train_size, size, share, seed)
            origin = {"id_data": split[0], "train_size": train_size, "batch": batch, "seed": seed}
            for method, setting, scores in (*our_scores(draw, seed, ablate), *rival_scores(draw)):
                yield origin | {
                    "method": method,
                    "setting": setting,
                    "auroc": auroc(draw.is_ood, scores),
                }


def main(part: str) -> None:
    rows: list[dict] = []
    if part == "headline":
        rows += measure(CIFAR10, 2000, 2000, {"4,000": (4000, 0.5)}, ablate=False)
        rows += measure(CIFAR100, 2500, 5000, {"10,000": (10_000, 0.5)}, ablate=False)
        show(at_best_setting(save("ranking_headline", rows), "id_data"))
        return
    for split in (CIFAR10, CIFAR100):
        rows += measure(split, 2000, 2000, BATCHES, ablate=True)
    table = save("ranking_splits", rows)
    show(at_best_setting(table, "batch"))
    for batch, part_of_table in table.groupby("batch", sort=False):
        print(batch)
        show(at_best_setting(part_of_table, "id_data"))


if __name__ == "__main__":
    main(sys.argv[1])
