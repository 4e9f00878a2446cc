"""RETO as one would first write it: a DataLoader, per-image transforms, one member at a time."""

import copy

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ood_lib.data.settings import Setting
from ood_lib.data.splits import hold_out
from ood_lib.detectors.reto import disagreement
from ood_lib.models.networks import NETWORKS
from ood_lib.training.recipes import RECIPES


class Pictures(Dataset):
    def __init__(self, images, labels, transform):
        self.images, self.labels, self.transform = images, labels, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index].squeeze())), self.labels[index]


@torch.no_grad()
def outputs_of(network: nn.Module, loader: DataLoader) -> torch.Tensor:
    network.eval()
    return torch.cat([network(images) for images, _ in loader])


def plain_reto(setting: Setting, model: str, members: int, epochs: int, seed: int) -> np.ndarray:
    """The same networks, recipe, split and stopping rule as ours."""
    torch.manual_seed(seed)
    recipe, (height, width, channels) = RECIPES[model], setting.train_images.shape[1:]
    classes, targets = np.unique(setting.train_labels, return_inverse=True)
    kept, held = hold_out(targets, 0.2, seed)
    sample = setting.train_images[kept[:4096]] / 255
    as_is = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize(sample.mean((0, 1, 2)), sample.std())]
    )
    crop = transforms.RandomCrop(height, height // 8, padding_mode="reflect")
    moved = transforms.Compose([crop, transforms.RandomHorizontalFlip(), as_is])
    images = np.concatenate([setting.train_images[kept], setting.test_images])
    validation = DataLoader(Pictures(setting.train_images[held], targets[held], as_is), 256)
    batch = DataLoader(Pictures(setting.test_images, setting.is_ood * 0, as_is), 256)

    outputs = []
    for made_up in np.random.default_rng(seed).permutation(len(classes))[:members]:
        labels = np.r_[targets[kept], np.full(len(setting.test_images), made_up)]
        pictures = Pictures(images, labels, moved if recipe.augment else as_is)
        loader = DataLoader(pictures, recipe.batch_size, shuffle=True)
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
            for step, (inputs, wanted) in enumerate(loader):
                progress = (epoch + step / len(loader)) / epochs
                optimizer.param_groups[0]["lr"] = recipe.rate_at(progress)
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(inputs), wanted).backward()
                optimizer.step()
            predicted = outputs_of(network, validation)
            if (
                loss := nn.functional.cross_entropy(predicted, torch.tensor(targets[held]))
            ) < lowest:
                lowest, best = loss, copy.deepcopy(network)
        outputs.append(outputs_of(best, batch).double().softmax(1).numpy())
    return disagreement(np.stack(outputs))
