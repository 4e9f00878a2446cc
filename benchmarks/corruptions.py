"""Fine-tuned RETO on CIFAR-10's corruptions, with the paper's batch of 20,000.

python benchmarks/corruptions.py [SEVERITY ...]      after benchmarks/trained_resnet20.py

Two members fine-tune at the paper's rate. The weights that they start from have seen every
labelled image, so none is left to stop on. They train for three epochs, which the paper finds
enough on average. Each setting's rows are kept as it finishes. It needs all of CIFAR-10.
"""

import sys
from itertools import product

import pandas as pd
from common import kept, require_whole, save, show
from trained_resnet20 import CHECKPOINT

from ood_lib.data.corruptions import CORRUPTIONS, find_severity
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import measure

NAME, SEED, SEVERITIES = "corruptions", 0, (2, 5)
BASE = Experiment(
    "cifar10",
    model="resnet20",
    checkpoint=str(CHECKPOINT),
    detectors=["reto-pretrained", "msp"],
    members=2,
    fine_tune_epochs=3,
    stop_on="last",
)


def measure_and_keep(table: str, experiment: Experiment) -> None:
    setting = experiment.setting(SEED)
    require_whole(setting)
    rows = measure(experiment, SEED, setting).rows
    save(table, [*kept(table), *rows])


if __name__ == "__main__":
    for severity, kind in product(map(find_severity, sys.argv[1:] or SEVERITIES), CORRUPTIONS):
        faulty = f"cifar10+{kind}@{severity}"
        if faulty not in (row["ood_data"] for row in kept(NAME)):
            experiment = BASE.changed({"ood_data": faulty}, corruption=kind, severity=severity)
            measure_and_keep(NAME, experiment)
    table = pd.DataFrame(kept(NAME))
    show(table.pivot_table("auroc", "corruption", ["detector", "severity"]))
    show(table.groupby(["detector", "severity"])["auroc"].agg(["mean", "min", "count"]))
