"""The RETO paper's headline row, CIFAR-10 0-4 against 5-9, by the length of the training.

python benchmarks/training_budget.py EPOCHS...

The paper's recipe from scratch, with its steps of the rate at the same shares of each training, on
all the images at hand. Each point is kept as it finishes, and a stopped training resumes.
"""

import sys

import numpy as np
import pandas as pd
from common import CIFAR10, kept, save, show

from ood_lib import RETO, load_setting
from ood_lib.detectors.reto import disagreement
from ood_lib.metrics import auroc
from ood_lib.study.measuring import fit_on
from ood_lib.support.device import choose_device, precision_name

MEMBERS, SEED = 2, 0


def measure(epochs: int) -> dict:
    setting = load_setting(*CIFAR10, seed=SEED)
    reto = fit_on(RETO("resnet20", MEMBERS, epochs=epochs, seed=SEED), setting)
    outputs, is_ood = reto.member_probabilities(setting.test_images), setting.is_ood
    takes_label = reto.classes_[outputs.argmax(2)] == reto.artificial_labels_[:, None]
    chosen = reto.history_[reto.history_["chosen"]]
    return {
        "epochs": epochs,
        "members": MEMBERS,
        "seed": SEED,
        "precision": precision_name(choose_device()),
        "labelled": len(setting.train_images),
        "batch": len(is_ood),
        "auroc": auroc(is_ood, disagreement(outputs)),
        "stopped_at": chosen["epoch"].mean(),
        "validation_accuracy": chosen["validation_accuracy"].mean(),
        "unknown_take_label": takes_label[:, is_ood].mean(),
        "known_take_label": takes_label[:, ~is_ood].mean(),
        "known_accuracy": np.mean(
            (reto.classes_[outputs.mean(0).argmax(1)] == setting.test_labels)[~is_ood]
        ),
    }


if __name__ == "__main__":
    for epochs in map(int, sys.argv[1:]):
        if all(row["epochs"] != epochs for row in kept("training_budget")):
            row = measure(epochs)
            save("training_budget", [*kept("training_budget"), row])
    show(pd.DataFrame(kept("training_budget")))
