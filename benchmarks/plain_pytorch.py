"""RETO as a careful user would write it: all images in one tensor, one member at a time."""

import copy

import numpy as np
import torch
from torch import nn
from torchvision.transforms import v2

from ood_lib.data.settings import Setting
from ood_lib.data.splits import hold_out
from ood_lib.detectors.reto import disagreement
from ood_lib.models.networks import NETWORKS
from ood_lib.training.recipes import RECIPES


@torch.no_grad()
def outputs_of(network: nn.Module, images: torch.Tensor) -> torch.Tensor:
    return torch.cat([network.eval()(part) for part in images.split(256)])


def plain_reto(setting: Setting, model: str, members: int, epochs: int, seed: int) -> np.ndarray:
    """The same networks, recipe, split and stopping rule as ours."""
    torch.manual_seed(seed)
    recipe, (height, width, channels) = RECIPES[model], setting.train_images.shape[1:]
    classes, targets = np.unique(setting.train_labels, return_inverse=True)
    kept, held = hold_out(targets, 0.2, seed)
    sample = setting.train_images[kept[:4096]] / 255
    known, batch = (
        torch.tensor((side / 255 - sample.mean((0, 1, 2))) / sample.std()).float().movedim(3, 1)
        for side in (setting.train_images, setting.test_images)
    )
    images, validation = torch.cat([known[kept], batch]), known[held]
    crop = v2.RandomCrop(height, height // 8, padding_mode="reflect")
    moved = v2.Compose([crop, v2.RandomHorizontalFlip()]) if recipe.augment else nn.Identity()

    outputs = []
    for made_up in np.random.default_rng(seed).permutation(len(classes))[:members]:
        labels = torch.tensor(np.r_[targets[kept], np.full(len(batch), made_up)])
        network = NETWORKS[model]((channels, height, width), len(classes))
        network.standardize = nn.Identity()
        optimizer = (
            torch.optim.Adam(network.parameters())
            if recipe.optimizer == "adam"
            else torch.optim.SGD(network.parameters(), 0.1, 0.9, weight_decay=recipe.weight_decay)
        )
        lowest, best = np.inf, network
        for epoch in range(epochs):
            network.train()
            steps = torch.randperm(len(images)).split(recipe.batch_size)
            for step, rows in enumerate(steps):
                progress = (epoch + step / len(steps)) / epochs
                optimizer.param_groups[0]["lr"] = recipe.rate_at(progress)
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(moved(images[rows])), labels[rows]).backward()
                optimizer.step()
            predicted = outputs_of(network, validation)
            if (
                loss := nn.functional.cross_entropy(predicted, torch.tensor(targets[held]))
            ) < lowest:
                lowest, best = loss, copy.deepcopy(network)
        outputs.append(outputs_of(best, batch).double().softmax(1).numpy())
    return disagreement(np.stack(outputs))
