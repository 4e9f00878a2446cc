"""`detect` on many feature vectors: its cost, and its ranking as the known images grow.

python benchmarks/large_sets.py cost|ranking

Each row is kept as it finishes, and a second run does only the missing ones.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import kept, save, show

from ood_lib import detect
from ood_lib.metrics import auroc
from ood_lib.study.draws import FeatureBank, flag_rates

# Known vectors, new ones, and known classes.
SIZES = [
    (2000, 1000, 5),
    (20_000, 10_000, 5),
]
FASHION = ("fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9")


def one_size(known: int, new: int, classes: int) -> dict:
    """Made-up vectors of DINOv2-small's length: normal clouds, of which the last is unknown."""
    warnings.simplefilter("ignore")
    random, labels = np.random.default_rng(0), np.arange(known + new) % classes
    labels[-new // 20 :] = classes
    centres = random.standard_normal((classes + 1, 384), np.float32)
    vectors = random.standard_normal((known + new, 384), np.float32)
    for label, centre in enumerate(centres):
        vectors[labels == label] += centre
    wall, cpu = time.perf_counter(), time.process_time()
    with tempfile.TemporaryDirectory() as out:
        result = detect(vectors[:known], vectors[known:], labels=labels[:known], out=out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
        "peak_gb": peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024),
        **flag_rates(result.flagged, labels[known:] == classes),
    }


def cost() -> None:
    rows = kept("large_cost")
    for known, new, classes in SIZES:
        case = {"known": known, "new": new, "classes": classes}
        if not any(case.items() <= row.items() for row in rows):
            # A fresh server's child, because a process inherits its parent's peak memory.
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                rows.append(case | pool.apply(one_size, (known, new, classes)))
            save("large_cost", rows)
    show(pd.DataFrame(rows))


def ranking() -> None:
    """Each seed has one batch, and its smaller sets of known images lie in its larger ones."""
    bank, rows = FeatureBank.load(*FASHION, "pixels@14", 30_000, 5000), kept("large_ranking")
    for seed, share, known in product([0, 1], [0.05], (2500, 25_000)):
        case = {"seed": seed, "share": share, "known": known}
        if not any(case.items() <= row.items() for row in rows):
            draw = bank.draw(25_000, 2000, share, seed, pooled=True)
            result = detect(draw.train[:known], draw.batch, labels=draw.labels[:known], seed=seed)
            rates = flag_rates(result.flagged, draw.is_ood)
            rows.append(case | {"auroc": auroc(draw.is_ood, result.scores)} | rates)
            save("large_ranking", rows)
    show(pd.DataFrame(rows).drop(columns="seed").groupby(["share", "known"]).mean())


if __name__ == "__main__":
    {"cost": cost, "ranking": ranking}[sys.argv[1]]()
