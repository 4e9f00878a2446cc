"""`detect` on the tuned features against float32 ones, with the same draws.

python benchmarks/precision.py

It takes every second file of each real set, and 1,400 CIFAR-10 images. Each set is kept as it
finishes.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from common import BACKBONE, kept, save, show
from real_sets import classes_of, collection

from ood_lib import detect, frozen
from ood_lib.data.sources import load_source
from ood_lib.features.extraction import extract_features
from ood_lib.metrics import auroc
from ood_lib.study.draws import first_of_each_class, flag_rates

DRAWS, KNOWN, BATCH, UNKNOWN = 100, 300, 100, 10


def images_of(name: str) -> tuple[list, np.ndarray, list[list]]:
    """Also which classes are unknown, in turn."""
    if name == "cifar10":
        images, labels = first_of_each_class(load_source(name).test, 1400)
        return list(images), labels, [[5, 6, 7, 8, 9]]
    files = collection(name)[::2]
    labels = classes_of(files)
    classes = np.unique(labels)
    return list(files), labels, [classes[classes != "free"]] if name == "tile" else classes[:, None]


def measure(name: str) -> Iterator[dict]:
    images, labels, unknown_classes = images_of(name)
    for precision in ("float32", "int8"):
        backbone = replace(frozen(BACKBONE), precision=precision)
        vectors = extract_features(images, backbone, torch.device("cpu")).vectors
        for seed in range(DRAWS):
            order = np.random.default_rng(seed).permutation(len(labels))
            is_unknown = np.isin(labels[order], unknown_classes[seed % len(unknown_classes)])
            train, rest = np.split(order[~is_unknown], [KNOWN])
            batch = np.r_[order[is_unknown][:UNKNOWN], rest[: BATCH - UNKNOWN]]
            result = detect(vectors[train], vectors[batch], labels=labels[train], seed=seed)
            is_ood = np.arange(BATCH) < UNKNOWN
            row = {"data": name, "precision": precision, "seed": seed}
            yield row | {"auroc": auroc(is_ood, result.scores)} | flag_rates(result.flagged, is_ood)


def main() -> None:
    warnings.simplefilter("ignore")
    rows = kept("precision")
    for name in ("flowers", "tile", "steel", "mri", "cifar10"):
        if name not in {row["data"] for row in rows}:
            rows += measure(name)
            save("precision", rows)
    columns = ["auroc", "false_discoveries", "found"]
    table = pd.DataFrame(rows).pivot(index=["data", "seed"], columns="precision", values=columns)
    change = (table["auroc", "int8"] - table["auroc", "float32"]).groupby("data")
    show(table.groupby("data").mean().assign(change=change.mean(), standard_error=change.sem()))


if __name__ == "__main__":
    main()
