"""The rivals' free choices, and the short fine-tuning, on development splits.

python benchmarks/rival_defaults.py mlp|quicknet
"""

import sys
from collections.abc import Iterator

from common import save, show

from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import each_seed, measure


def variants(experiment: Experiment, method: str, *choices: dict) -> Iterator[Experiment]:
    for choice in choices:
        changes = {"detectors": [method], "per_detector": {method: choice}}
        yield experiment.changed(changes, choice=str(choice))


def mlp() -> Iterator[Experiment]:
    split = "fashion-mnist:0,1,4,5,9", "fashion-mnist:2,3,6,7,8"
    sizes = {"train_size": 10_000, "test_size": 3000, "epochs": 10, "fine_tune_epochs": 10}
    experiment = Experiment(*split, "mlp", outliers="cifar100", **sizes)
    starts = [{"init": "random"}, {"init": "pretrained"}]
    yield from variants(experiment, "msp", {})
    yield from variants(experiment, "dpn", *starts, {"concentration": 1000})
    yield from variants(experiment, "outlier-exposure", *starts)
    yield from variants(experiment, "mcd", *({"margin": margin} for margin in (0.4, 0.8, 1.2)))
    yield from variants(experiment, "discriminator", {"stop_on": "loss"}, {"stop_on": "accuracy"})
    yield from variants(experiment, "mahalanobis-transductive", {}, {"magnitudes": [0]})
    yield from variants(experiment, "mahalanobis-oracle", {})
    yield from variants(experiment, "autoencoder", {"latent": 8}, {"latent": 32})


def quicknet() -> Iterator[Experiment]:
    split = "cifar10:0,2,4,6,8", "cifar10:1,3,5,7,9"
    sizes = {"train_size": 6000, "test_size": 1000, "epochs": 5, "fine_tune_size": 1000}
    experiment = Experiment(*split, "quicknet", members=2, fine_tune_epochs=2, **sizes)
    yield from variants(experiment, "msp", {})
    rates = ({"fine_tune_rate": rate} for rate in (0.001, 0.003, 0.01, 0.03))
    yield from variants(experiment, "reto-pretrained", *rates)


if __name__ == "__main__":
    cases = list({"mlp": mlp, "quicknet": quicknet}[sys.argv[1]]())
    rows = [row for case, seed in each_seed(cases) for row in measure(case, seed).rows]
    table = save(f"rival_defaults_{sys.argv[1]}", rows)
    show(table[["detector", "choice", "auroc", "id_accuracy"]])
