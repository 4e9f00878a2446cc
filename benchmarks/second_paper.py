"""Mariani et al.'s Table 2 and Figure 2 on a fully trained network, and why Mahalanobis is short.

python benchmarks/second_paper.py      after benchmarks/trained_resnet20.py

It needs all of CIFAR-10, and the test images of CIFAR-100 and Tiny ImageNet.
"""

from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np
import pandas as pd
import torch
from common import require_whole, save, show
from torch import nn
from trained_resnet20 import CHECKPOINT

from ood_lib import load_setting, metrics
from ood_lib.detectors.shared.geometry import Gaussians, unit_length
from ood_lib.images.resizing import high_frequency_energy
from ood_lib.models.inference import layers_and_logits
from ood_lib.models.networks import NETWORKS
from ood_lib.support.device import seeded
from ood_lib.training.outside import load_outside

# The paper shrinks with Pillow's bilinear filter, and its Figure 2 adds the other two.
UNKNOWN = [("cifar100", None), *product(["tiny-imagenet"], ["bilinear", "bicubic", "nearest"])]
# Layers, width and weight decay. The last stage of the paper's ResNet-34 has the last of these.
ADDED_STAGES = [(2, 64, 0.0), (2, 64, 5e-4), (6, 64, 5e-4), (6, 512, 5e-4)]
EPOCHS, SEEDS = 10, (0, 1, 2)

Layers = list[np.ndarray]  # each stage's output, averaged over the positions; then the logits


def read(network: nn.Module, images: np.ndarray) -> Layers:
    inputs = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    return [layer.numpy() for layer in layers_and_logits(network, inputs)]


def scores(train: Layers, labels: np.ndarray, batch: Layers) -> Iterator[tuple[str, np.ndarray]]:
    def to_classes(known: np.ndarray, new: np.ndarray) -> np.ndarray:
        return Gaussians.fit(known, labels).squared_distances(new)

    *layers, logits = batch
    yield "msp", 1 - torch.from_numpy(logits).double().softmax(1).amax(1).numpy()
    distances = np.stack([to_classes(*pair) for pair in zip(train[:-1], layers, strict=True)])
    # The authors' code averages the layers first. The library takes each layer's nearest class.
    yield "mahalanobis", distances.mean(axis=0).min(axis=1)
    yield "mahalanobis, nearest class first", distances.min(axis=2).mean(axis=0)
    for number, layer in enumerate(distances[:-1], start=1):
        yield f"mahalanobis, layer {number}", layer.min(axis=1)
    yield "mahalanobis, last layer", distances[-1].min(axis=1)
    at_unit_length = to_classes(unit_length(train[-2]), unit_length(layers[-1]))
    yield "mahalanobis, last layer at unit length", at_unit_length.min(axis=1)
    yield "shortness, last layer", -np.linalg.norm(layers[-1], axis=1)


def variance_within_classes(features: np.ndarray, labels: np.ndarray) -> float:
    """As a share of all the variance. It is 0 where each class has shrunk to a point."""
    table = pd.DataFrame(features)
    return (table - table.groupby(labels).transform("mean")).var().sum() / table.var().sum()


def rows_of(train: Layers, labels: np.ndarray, batch: Layers, setting, **columns) -> list[dict]:
    is_ood = setting.is_ood
    is_right = batch[-1].argmax(axis=1) == setting.test_labels
    origin = {"id_data": setting.id_data, "ood_data": setting.ood_data, "model": "resnet20"}
    origin |= {"train_size": len(labels), "test_size": len(is_ood), "ood_ratio": is_ood.mean()}
    origin["id_accuracy"] = is_right[~is_ood].mean()
    origin["variance_within_classes"] = variance_within_classes(train[-2], labels)
    return [
        origin | columns | {"detector": name} | metrics.all_metrics(is_ood, score)
        for name, score in scores(train, labels, batch)
    ]


def trained_stage(features: np.ndarray, labels: np.ndarray, depth: int, width: int, decay: float):
    """By the paper's recipe, on the features of the frozen network. Ends in a linear classifier."""
    inputs, targets = torch.from_numpy(features), torch.from_numpy(labels).long()
    stage = nn.Sequential()
    for before, after in pairwise([inputs.shape[1], *[width] * depth]):
        stage.extend([nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()])
    stage.append(nn.Linear(width, len(np.unique(labels))))
    steps = len(inputs) // 128
    optimizer = torch.optim.SGD(stage.parameters(), 0.1, 0.9, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(inputs)).tensor_split(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(stage(inputs[rows]), targets[rows]).backward()
            optimizer.step()
            schedule.step()
    return stage.eval()


@torch.no_grad()
def through(stage: nn.Sequential, layers: Layers) -> Layers:
    features = stage[:-1](torch.from_numpy(layers[-2]))
    return [*layers[:-1], features.numpy(), stage[-1](features).numpy()]


if __name__ == "__main__":
    settings = [load_setting("cifar10", name, resize=way) for name, way in UNKNOWN]
    require_whole(settings[0])
    network = NETWORKS["resnet20"]((3, 32, 32), 10)
    load_outside(network, CHECKPOINT)
    train, labels = read(network, settings[0].train_images), settings[0].train_labels
    batches = [read(network, setting.test_images) for setting in settings]

    rows = []
    for (_, way), setting, batch in zip(UNKNOWN, settings, batches, strict=True):
        energy = high_frequency_energy(setting.test_images[setting.is_ood]).mean()
        columns = {"resize": way, "high_frequency_energy": energy, "seed": 0}
        rows += rows_of(train, labels, batch, setting, **columns)
    table = save("second_paper", rows).fillna({"resize": ""})
    show(table.pivot_table("auroc", "detector", ["ood_data", "resize"], sort=False))

    rows = []
    for seed, (depth, width, decay) in product(SEEDS, ADDED_STAGES):
        with seeded(seed):
            stage = trained_stage(train[-2], labels, depth, width, decay)
        columns = {"layers": depth, "width": width, "weight_decay": decay, "seed": seed}
        longer = through(stage, train)
        for setting, batch in zip(settings[:2], batches, strict=False):
            rows += rows_of(longer, labels, through(stage, batch), setting, **columns)
        table = save("added_stage", rows)
    stages = ["ood_data", "layers", "width", "weight_decay"]
    show(table.pivot_table(["auroc"], stages, "detector", sort=False).T)
    show(table.groupby(stages[1:])[["variance_within_classes", "id_accuracy"]].mean())
