"""Why Mahalanobis and Gram fail on a weak CIFAR-10 classifier, and whether pytorch-ood's do.

python benchmarks/worse_than_guessing.py      trains one ResNet-20, briefly
"""

from collections.abc import Iterator

import numpy as np
import pytorch_ood.detector as peer
import torch
from common import CIFAR10, save, show
from scipy.stats import spearmanr
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from ood_lib.data.splits import hold_out
from ood_lib.detectors.shared.geometry import Gaussians, unit_length
from ood_lib.metrics import auroc
from ood_lib.study.experiment import Experiment
from ood_lib.study.measuring import fit_on

TRAINING = {"epochs": 15, "batch_size": 64, "recipe": {"schedule": "triangle"}}
EXPERIMENT = Experiment(*CIFAR10, "resnet20", train_size=5000, test_size=2000, **TRAINING)
SETTING = EXPERIMENT.setting(0)
LABELS = SETTING.train_labels


def loader(inputs: torch.Tensor, rows: np.ndarray | slice) -> DataLoader:
    return DataLoader(TensorDataset(inputs[rows], torch.tensor(LABELS[rows]).long()), 100)


def scored(detector: peer.Gram, inputs: torch.Tensor) -> np.ndarray:
    return torch.cat([detector(part) for part in inputs.split(100)]).numpy()


@torch.no_grad()
def scores(maha, gram) -> Iterator[tuple[str, object, np.ndarray, np.ndarray | None]]:
    """The name, the layer, our score and pytorch-ood's."""
    network = maha.networks_[0].eval()
    stages = [nn.Sequential(network.standardize, network.stages[0]), *network.stages[1:]]
    train, batch = map(maha._inputs, (SETTING.train_images, SETTING.test_images))
    known, new = maha._layers(train), maha._layers(batch)
    distances = np.stack(
        [g.squared_distances(z) for g, z in zip(maha.gaussians_, new, strict=True)]
    )

    theirs = peer.MultiMahalanobis(stages).fit(loader(train, slice(None)))
    yield "mahalanobis", "all", maha.ood_score(SETTING.test_images), scored(theirs, batch)
    yield "mahalanobis, one class for all layers", "all", distances.mean(0).min(1), None

    # Theirs draws its own validation images unless it is given ours, one layer at a time.
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), network.classifier)
    kept, held = hold_out(LABELS, gram.validation_share, seed=0)
    theirs = peer.Gram(head, stages, len(gram.classes_), [1, 2, 3, 4, 5])
    theirs.validation_fraction = 0
    theirs.fit(loader(train, kept))
    usual = []
    for layer in torch.eye(len(stages)):
        theirs.layer_norm = 1 / layer
        usual.append(scored(theirs, train[held]).mean())
    theirs.layer_norm = torch.tensor(usual)
    yield "gram", "all", gram.ood_score(SETTING.test_images), scored(theirs, batch)

    deviations = gram._deviations(batch)
    for layer, (z_known, z) in enumerate(zip(known, new, strict=True)):
        at_unit = Gaussians.fit(unit_length(z_known), LABELS).squared_distances(unit_length(z))
        yield "mahalanobis", layer + 1, distances[layer].min(1), None
        yield "gram", layer + 1, deviations[:, layer], None
        yield "shortness", layer + 1, -np.linalg.norm(z, axis=1), None
        yield "mahalanobis at unit length", layer + 1, at_unit.min(1), None

    # No network at all: how unusual an image's mean colour and its contrast are.
    plain = [torch.cat([x.mean((2, 3)), x.std((2, 3))], 1).numpy() for x in (train, batch)]
    colours = Gaussians.fit(plain[0], LABELS).squared_distances(plain[1])
    yield "mahalanobis of colour and contrast", "none", colours.min(1), None


if __name__ == "__main__":
    maha, gram = (fit_on(EXPERIMENT.detector(name, 0), SETTING) for name in ("mahalanobis", "gram"))
    run = {name: getattr(EXPERIMENT, name) for name in ("id_data", "ood_data", "model")}
    right = (maha.predict(SETTING.test_images) == SETTING.test_labels)[~SETTING.is_ood]
    rows = []
    for name, layer, ours, theirs in scores(maha, gram):
        row = run | {"seed": 0, "id_accuracy": right.mean(), "score": name, "layer": layer}
        row |= {"auroc": auroc(SETTING.is_ood, ours), "share_of_zeros": np.mean(ours == 0)}
        if theirs is not None:
            row["pytorch_ood_auroc"] = auroc(SETTING.is_ood, theirs)
            row["rank_correlation"] = spearmanr(ours, theirs).statistic
        rows.append(row)
    show(save("worse_than_guessing", rows).drop(columns=[*run, "seed"]))
