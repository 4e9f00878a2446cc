"""What erasing and MixUp do in a long training on a whole data set, with paired seeds.

python benchmarks/long_training.py KNOWN VARIATION ... [--seeds 0 1 2]

It follows the recipe of Mariani et al., with a smaller network and a fifth of their epochs. Each
network's rows are kept as it finishes, and a stopped training resumes. It needs all of the known
CIFAR set, and the test images of the other one and of Tiny ImageNet.
"""

import argparse
import sys
from itertools import product

import pandas as pd
from common import kept, save, show
from second_paper import read, rows_of

from ood_lib.data.splits import hold_out
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on

NAME = "long_training"
OTHER_CIFAR = {"cifar10": "cifar100", "cifar100": "cifar10"}
BASE = Experiment(
    model="quicknet",
    resize="bilinear",
    epochs=40,
    batch_size=128,
    validation_share=0.02,
    recipe={"weight_decay": 0.0005, "shift": 0.125, "padding": "zeros"},
)
VARIATIONS = {"base": {}, "erase": {"augmentation": "erase"}, "mixup": {"mixup": 1.0}}


def measure_network(known: str, variation: str, seed: int) -> list[dict]:
    experiment = BASE.changed({"id_data": known, "recipe": VARIATIONS[variation]})
    settings = [
        experiment.changed({"ood_data": unknown}).setting(seed)
        for unknown in (OTHER_CIFAR[known], "tiny-imagenet")
    ]
    first = settings[0]
    if "partial" in first.note:
        sys.exit(f"error: {first.note}. This run needs the whole data set.")
    (network,) = fit_on(experiment.detector("msp", seed), first).networks_
    trained_on, _ = hold_out(first.train_labels, BASE.validation_share, seed)
    train, labels = read(network, first.train_images[trained_on]), first.train_labels[trained_on]
    columns = {"model": BASE.model, "epochs": BASE.epochs, "variation": variation, "seed": seed}
    columns["train_accuracy"] = (train[-1].argmax(axis=1) == labels).mean()
    return [
        row
        for setting in settings
        for row in rows_of(train, labels, read(network, setting.test_images), setting, **columns)
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("known", choices=OTHER_CIFAR)
    parser.add_argument("variations", nargs="+", choices=VARIATIONS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    asked = parser.parse_args()
    for seed, variation in product(asked.seeds, asked.variations):
        done = [(row["id_data"], row["variation"], row["seed"]) for row in kept(NAME)]
        if (asked.known, variation, seed) not in done:
            rows = measure_network(asked.known, variation, seed)
            save(NAME, [*kept(NAME), *rows])
    table = pd.DataFrame(kept(NAME))
    show(table.pivot_table("auroc", "detector", ["id_data", "ood_data", "variation"], sort=False))
    show(table.groupby(["id_data", "variation"])[["train_accuracy", "id_accuracy"]].mean())
