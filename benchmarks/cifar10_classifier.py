"""Fine-tuned RETO and its rivals on one long-trained ResNet-20: CIFAR-10 0-4 against 5-9.

python benchmarks/cifar10_classifier.py EPOCHS [PART ...]      the paper has 100 epochs

Each row is kept as it finishes, and a stopped training resumes. Without PART, all parts run.
"""

import sys

import pandas as pd
from common import CIFAR10, kept, save, show

from ood_lib.models.inference import running_each_image_once
from ood_lib.storage import cache_dir
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on, measure

NAME, SEED = "cifar10_classifier", 0
READERS = ["msp", "maxlogit", "energy", "gen", "react", "ash", "scale", "dice", "she", "nnguide"]
READERS += ["vim", "feature-knn", "mahalanobis", "relative-mahalanobis"]
SHORT = {"members": 2, "fine_tune_epochs": 3}  # the paper's members stop after 3 on average
PARTS = {
    "readers": (READERS, {}),
    # With half of the paper's labelled images, half of its batch keeps their proportion.
    "half-batch": (["reto-pretrained", "msp"], SHORT | {"test_size": 5000}),
    "whole-batch": (["reto-pretrained"], SHORT),
    "slow-readers": (["odin", "gram", "mahalanobis-transductive", "mahalanobis-oracle"], {}),
    "five-members": (["reto-pretrained"], {}),
    "fine-tuned-rivals": (["mcd", "outlier-exposure"], {"outliers": "cifar100"}),
    "from-scratch": (["ensemble", "reto"], {"checkpoint": None}),
}

if __name__ == "__main__":
    epochs, parts = int(sys.argv[1]), sys.argv[2:] or PARTS
    base = Experiment(*CIFAR10, "resnet20", epochs=epochs)
    file = cache_dir() / f"{NAME}-{epochs}.safetensors"
    if not file.exists():
        fit_on(base.detector("msp", SEED), base.setting(SEED)).save(file)
    with running_each_image_once():
        for part in parts:
            detectors, changes = PARTS[part]
            experiment = base.changed({"checkpoint": file} | changes, epochs=epochs, part=part)
            setting = experiment.setting(SEED)
            done = [(row["epochs"], row["part"], row["detector"]) for row in kept(NAME)]
            for detector in detectors:
                if (epochs, part, detector) not in done:
                    alone = experiment.changed({"detectors": [detector]})
                    save(NAME, kept(NAME) + measure(alone, SEED, setting).rows)
    show(pd.DataFrame(kept(NAME))[["epochs", "part", "detector", "auroc", "id_accuracy"]])
