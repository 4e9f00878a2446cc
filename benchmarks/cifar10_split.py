"""What it takes to reach the RETO paper on CIFAR-10 0-4 against 5-9, and where its rivals stand.

python benchmarks/cifar10_split.py [PART ...]      all parts by default

It takes all the images at hand, and keeps each row, with their number, as it finishes. Trainings
are cached, so the parts share one classifier and the members that they have in common, and a
stopped training resumes.
"""

import sys

import pandas as pd
from common import CIFAR10, kept, save, show

from ood_lib.models.inference import running_each_image_once
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import measure

NAME, SEED = "cifar10_split", 0
BASE = Experiment(*CIFAR10, "resnet20", epochs=100, fine_tune_epochs=10, outliers="cifar100")
READERS = ["msp", "maxlogit", "energy", "gen", "react", "ash", "scale", "dice", "she", "nnguide"]
READERS += ["vim", "feature-knn", "mahalanobis", "relative-mahalanobis", "odin"]
READERS += ["mahalanobis-transductive", "mahalanobis-oracle", "gram"]
AS_PUBLISHED = {"detectors": ["reto-pretrained"], "members": 5}
SHORTER = AS_PUBLISHED | {"members": 2, "fine_tune_epochs": 3}
AT_PUBLISHED_RATES = {
    "mcd": {"fine_tune_rate": 0.1, "recipe": {"fine_tune_weight_decay": 0.0001}},
    "dpn": {"fine_tune_rate": 0.01, "init": "pretrained"},  # the paper trains it from scratch
}
PARTS = {
    "pixels": {"detectors": ["knn"]},
    "discriminator": {"detectors": ["discriminator"]},
    "readers": {"detectors": READERS},
    "fine-tuned-as-published": AS_PUBLISHED,
    "batch-of-1000": AS_PUBLISHED | {"test_size": 1000},
    "two-members": AS_PUBLISHED | {"members": 2},
    "shorter": SHORTER,
    "shorter-and-faster": SHORTER | {"fine_tune_rate": 0.01},
    "rivals": {"detectors": ["mcd", "outlier-exposure", "dpn"], "per_detector": AT_PUBLISHED_RATES},
    "ensemble": {"detectors": ["ensemble"], "members": 3},
}


@running_each_image_once()
def measure_part(part: str) -> None:
    experiment = BASE.changed(PARTS[part], part=part)
    setting = experiment.setting(SEED)
    for name in experiment.detectors:
        done = [(row["part"], row["detector"], row["train_size"]) for row in kept(NAME)]
        if (part, name, len(setting.train_images)) not in done:
            (row,) = measure(experiment.changed({"detectors": [name]}), SEED, setting).rows
            save(NAME, [*kept(NAME), row])


if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        measure_part(part)
    show(pd.DataFrame(kept(NAME))[["part", "detector", "train_size", "auroc", "id_accuracy"]])
