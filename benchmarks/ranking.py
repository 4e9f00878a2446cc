"""`detect` on CIFAR-10 beside other libraries. All get DINOv2's class token.

python benchmarks/ranking.py

Half of the classes are known. Each draw is kept as it finishes.
"""

from collections.abc import Iterator
from itertools import product

import pandas as pd
from common import BACKBONE, CIFAR10, at_best_setting, kept, save, show
from rivals import rival_scores

from ood_lib import RETO, detect
from ood_lib.metrics import auroc
from ood_lib.study.draws import Draw, FeatureBank, flag_rates

SEEDS, KNOWN, SIDE = (0, 1, 2), 2000, 2000
BATCHES = {"half": (1000, 0.5), "5%": (2000, 0.05), "1%": (1900, 0.01), "50 images": (50, 0.2)}


def ours(draw: Draw, seed: int) -> Iterator[dict]:
    result = detect(draw.train, draw.batch, labels=draw.labels, seed=seed)
    row = {"method": "detect", "setting": "", "auroc": auroc(draw.is_ood, result.scores)}
    yield row | flag_rates(result.flagged, draw.is_ood)


def others(draw: Draw, seed: int) -> Iterator[dict]:
    reto = RETO("mlp", epochs=10, seed=seed).fit(draw.train, draw.labels, draw.batch)
    found = [("RETO", "", reto.ood_score(draw.batch))]
    for method, setting, scores in (*found, *rival_scores(draw)):
        yield {"method": method, "setting": setting, "auroc": auroc(draw.is_ood, scores)}


if __name__ == "__main__":
    rows = kept("ranking_splits")
    bank = FeatureBank.load(*CIFAR10, BACKBONE, KNOWN, SIDE)
    for (batch, (size, share)), seed in product(BATCHES.items(), SEEDS):
        draw = bank.draw(KNOWN, size, share, seed)
        origin = {"id_data": CIFAR10[0], "train_size": KNOWN, "batch": batch, "seed": seed}
        done = {row["method"] for row in rows if origin.items() <= row.items()}
        for method, measure in (("detect", ours), ("RETO", others)):
            if method not in done:
                rows += [origin | row for row in measure(draw, seed)]
                save("ranking_splits", rows)
    show(at_best_setting(pd.DataFrame(rows), "batch"))
