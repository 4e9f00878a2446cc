"""What erasing and MixUp do in a long training on a whole data set, with paired seeds.

python benchmarks/long_training.py KNOWN VARIATION ... [--seeds 0 1 2] [--epochs 40]

It follows the recipe of Mariani et al., who have a larger network and 200 epochs. Each network's
rows are kept as it finishes, and a stopped training resumes. It needs all of the known CIFAR set,
and the test images of the other one and of Tiny ImageNet.
"""

import argparse
from itertools import product
from operator import itemgetter

import pandas as pd
from common import kept, require_whole, save, show
from second_paper import read, rows_of

from ood_lib.data.splits import hold_out
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on

NAME = "long_training"
OTHER_CIFAR = {"cifar10": "cifar100", "cifar100": "cifar10"}
BASE = Experiment(
    model="quicknet",
    resize="bilinear",
    batch_size=128,
    validation_share=0.02,
    recipe={"weight_decay": 0.0005, "shift": 0.125, "padding": "zeros"},
)
VARIATIONS = {"base": {}, "erase": {"augmentation": "erase"}, "mixup": {"mixup": 1.0}}
RECIPE_COLUMNS = ["id_data", "epochs", "variation"]


def measure_network(known: str, epochs: int, variation: str, seed: int) -> list[dict]:
    experiment = BASE.changed({"id_data": known, "epochs": epochs, "recipe": VARIATIONS[variation]})
    settings = [
        experiment.changed({"ood_data": unknown}).setting(seed)
        for unknown in (OTHER_CIFAR[known], "tiny-imagenet")
    ]
    first = settings[0]
    require_whole(first)
    (network,) = fit_on(experiment.detector("msp", seed), first).networks_
    trained_on, _ = hold_out(first.train_labels, BASE.validation_share, seed)
    train, labels = read(network, first.train_images[trained_on]), first.train_labels[trained_on]
    columns = {"model": BASE.model, "epochs": epochs, "variation": variation, "seed": seed}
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
    parser.add_argument("--epochs", type=int, default=40)
    asked = parser.parse_args()
    for seed, variation in product(asked.seeds, asked.variations):
        network = (asked.known, asked.epochs, variation, seed)
        if network not in map(itemgetter(*RECIPE_COLUMNS, "seed"), kept(NAME)):
            rows = measure_network(*network)
            save(NAME, [*kept(NAME), *rows])
    table = pd.DataFrame(kept(NAME))
    show(table.pivot_table("auroc", ["detector", "ood_data"], RECIPE_COLUMNS, sort=False))
    show(table.groupby(RECIPE_COLUMNS)[["train_accuracy", "id_accuracy"]].mean())
