"""Whether loose classes keep the tuned Mahalanobis scores short on the CIFAR-10 split.

python benchmarks/tighter_classes.py

It gives the classifier of cifar10_split.py the largest added stage of second_paper.py, which draws
each class closer together. The seeds are those of that stage. It needs all of CIFAR-10.
"""

import copy

import numpy as np
from cifar10_split import BASE, SEED
from common import require_whole, save, show
from second_paper import ADDED_STAGES, SEEDS, read, trained_stage, variance_within_classes
from torch import nn

from ood_lib.data.splits import hold_out
from ood_lib.models.parts import Network
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on, measure
from ood_lib.support.device import seeded

DETECTORS = ["msp", "mahalanobis", "mahalanobis-transductive", "mahalanobis-oracle"]


def deepened(network: Network, stage: nn.Sequential) -> Network:
    deeper = copy.deepcopy(network)
    deeper.stages[-1] = nn.Sequential(
        deeper.stages[-1], nn.AdaptiveAvgPool2d(1), nn.Flatten(), stage[:-1]
    )
    deeper.classifier = stage[-1]
    return deeper.eval()


if __name__ == "__main__":
    setting = BASE.setting(SEED)
    require_whole(setting)
    msp = fit_on(BASE.detector("msp", SEED), setting)
    (network,) = msp.networks_
    # The tuned scores take the validation images as known ones that the network never saw.
    trained_on, _ = hold_out(setting.train_labels, msp.validation_share, SEED)
    images, labels = setting.train_images[trained_on], setting.train_labels[trained_on]

    def rows_of(classifier: Network, layers: int, stage_seed: float) -> list[dict]:
        looseness = variance_within_classes(read(classifier, images)[-2], labels)
        columns = {"layers": layers, "stage_seed": stage_seed, "variance_within_classes": looseness}
        experiment = Experiment(BASE.id_data, BASE.ood_data, trained=classifier, labels=columns)
        found = measure(experiment.changed({"detectors": DETECTORS}), SEED, setting)
        return [row | {"model": BASE.model} for row in found.rows]

    rows, features = rows_of(network, 0, np.nan), read(network, images)[-2]
    depth, width, decay = ADDED_STAGES[-1]
    for seed in SEEDS:
        with seeded(seed):
            stage = trained_stage(features, labels, depth, width, decay)
        rows += rows_of(deepened(network, stage), depth, seed)
        table = save("tighter_classes", rows)
    show(table.pivot_table("auroc", "layers", "detector", ["mean", "std"], sort=False))
    show(table.groupby("layers")[["variance_within_classes", "id_accuracy"]].mean())
