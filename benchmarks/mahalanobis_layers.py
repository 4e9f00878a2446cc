"""Why Mahalanobis is weak on the base networks of the training variations: each layer alone.

python benchmarks/mahalanobis_layers.py     after `ood-lib run training-variations --profile laptop`
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import save, show
from sklearn.metrics import roc_auc_score

from ood_lib.geometry import Gaussians, unit_length
from ood_lib.models.inference import layer_features
from ood_lib.runner.params import read_params
from ood_lib.study.outcomes import fit_on
from ood_lib.study.series import cases_of

PARAMS = Path(__file__).parents[1] / "params/14_training_variations/laptop.yaml"
SEEDS = (0, 1, 2)


def scores(train: np.ndarray, labels: np.ndarray, batch: np.ndarray) -> dict[str, np.ndarray]:
    def distance(train: np.ndarray, batch: np.ndarray) -> np.ndarray:
        return Gaussians.fit(train, labels).squared_distances(batch).min(axis=1)

    return {
        "mahalanobis": distance(train, batch),
        "shortness": -np.linalg.norm(batch, axis=1),
        "at_unit_length": distance(unit_length(train), unit_length(batch)),
    }


def layers(seed: int) -> Iterator[dict]:
    experiment = cases_of(read_params(PARAMS) | {"detectors": "msp"})[0].experiment
    setting = experiment.setting(seed)
    classifier = fit_on(experiment.detector("msp", seed), setting)
    features = [
        layer_features(classifier.networks_[0], classifier._inputs(images))
        for images in (setting.train_images, setting.test_images)
    ]
    run = {name: getattr(experiment, name) for name in ("id_data", "ood_data", "model")}
    for layer, (train, batch) in enumerate(zip(*features, strict=True), 1):
        for name, score in scores(train, setting.train_labels, batch).items():
            auroc = roc_auc_score(setting.is_ood, score)
            yield run | {"seed": seed, "layer": layer, "score": name, "auroc": auroc}


if __name__ == "__main__":
    table = save("mahalanobis_layers", [row for seed in SEEDS for row in layers(seed)])
    show(table.pivot_table("auroc", "layer", "score", sort=False))
