"""Our speed as a ratio to a rival's, each from an empty cache. Needs an idle machine.

python benchmarks/training_speed.py [mlp|resnet20|patience ...]
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import torch
from common import RESULTS, save, show
from plain_pytorch import plain_reto
from torch.utils.flop_counter import FlopCounterMode

from ood_lib import RETO, load_setting
from ood_lib.data.settings import Setting
from ood_lib.device import choose_device
from ood_lib.metrics import auroc
from ood_lib.models.networks import NETWORKS
from ood_lib.study.experiment import fit_on

FASHION = ("fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9")


def cold(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as os.environ["OOD_LIB_CACHE"]:
        started = time.perf_counter()
        scores = work()
        return time.perf_counter() - started, scores


def scores_of(detector, setting: Setting) -> Callable[[], np.ndarray]:
    return lambda: fit_on(detector, setting).ood_score(setting.test_images)


def race(case: str, setting: Setting, ours: Callable, rival: Callable, turns: int = 1) -> dict:
    """Each side's best of ``turns``, taken in turn."""
    sides = zip(*((cold(ours), cold(rival)) for _ in range(turns)), strict=True)
    (seconds, scores), (rival_seconds, rival_scores) = (min(s, key=lambda r: r[0]) for s in sides)
    return {
        "case": case,
        "data": repr(setting),
        "seconds": seconds,
        "rival_seconds": rival_seconds,
        "ratio": rival_seconds / seconds,
        "auroc": auroc(setting.is_ood, scores),
        "rival_auroc": auroc(setting.is_ood, rival_scores),
    }


def matrix_rate() -> float:
    """float32 operations a second, at best."""
    matrix, seconds = torch.rand(2048, 2048, device=choose_device()), []
    for _ in range(6):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        seconds.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(seconds)


def against_plain(setting: Setting, model: str, members: int, epochs: int) -> dict:
    ours = RETO(model, members, epochs=epochs)
    case = f"RETO, {model}, {members} members, {epochs} epochs, against plain PyTorch"
    row = race(
        case,
        setting,
        scores_of(ours, setting),
        lambda: plain_reto(setting, model, members, epochs, seed=0),
    )
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = NETWORKS[model](ours.input_shape_, len(ours.classes_))
        network(torch.rand(2, *ours.input_shape_)).sum().backward()
    images = members * epochs * (0.8 * len(setting.train_images) + len(setting.test_images))
    rate, peak = images * counter.get_total_flops() / 2 / row["seconds"], matrix_rate()
    return row | {"gflops": rate / 1e9, "matrix_gflops": peak / 1e9}


def mlp() -> Iterator[dict]:
    yield against_plain(load_setting(*FASHION), "mlp", members=5, epochs=10)


def resnet20() -> Iterator[dict]:
    """An easy OOD set: in so short a training, the class split's AUROC would be noise."""
    setting = load_setting("cifar10:0-4", "photos-skimage", train_size=2000, test_size=600)
    yield against_plain(setting, "resnet20", members=2, epochs=4)


def patience() -> Iterator[dict]:
    setting = load_setting(*FASHION, train_size=6000, test_size=2000)
    patient, full = (scores_of(RETO(epochs=60, patience=p), setting) for p in (10, None))
    yield race("RETO, mlp, a patience of 10, against all 60 epochs", setting, patient, full)


def warm_up() -> None:
    """torch imports much at its first optimiser step, which would fall on whoever ran first."""
    cold(scores_of(RETO(epochs=1), load_setting("digits:0-4", "digits:5-9")))


if __name__ == "__main__":
    parts = {f.__name__: f for f in (mlp, resnet20, patience)}
    file = RESULTS / "training_speed.csv"
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    warm_up()
    for name in sys.argv[1:] or parts:
        fresh = [{"part": name} | row for row in parts[name]()]
        rows = [row for row in rows if row["part"] != name] + fresh
        save("training_speed", rows)
        show(pd.DataFrame(fresh).drop(columns=["part", "data"], errors="ignore"))
