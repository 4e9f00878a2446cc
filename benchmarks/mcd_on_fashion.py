"""Why is our MCD so far above the RETO paper's 0.78 on the Fashion-MNIST split? Is it a leak?

python benchmarks/mcd_on_fashion.py

Each variant changes one thing, with seeds 0 to 2. Rows are kept as they finish.
"""

from dataclasses import replace
from itertools import count, pairwise

import numpy as np
import pandas as pd
import torch
from common import kept, save, show
from torch import nn

from ood_lib import load_setting, metrics
from ood_lib.detectors.mcd import MCD, Discrepancy
from ood_lib.support.device import seeded
from ood_lib.training.recipes import RECIPES

NAME, SEEDS = "mcd_on_fashion", (0, 1, 2)
SPLIT = "fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9"


class WithTheirOptimiser(MCD):
    """The paper's Appendix A.1: SGD with momentum, and a weight decay of 0.0001."""

    def _default_recipe(self):
        return replace(
            RECIPES["resnet20"], weight_decay=1e-4, milestones=(0.5, 0.75), decay=0.1, augment=False
        )


class Alternating(MCD):
    """Every other step is purely supervised, as Yu and Aizawa describe it."""

    def _train(self, tasks, description):
        steps = count()

        class EveryOtherStep(Discrepancy):
            def companion_loss(self, outputs):
                return next(steps) % 2 * super().companion_loss(outputs)

        if tasks[0].companions is not None:
            tasks = [replace(tasks[0], objective=EveryOtherStep(self.margin))]
        return super()._train(tasks, description)


class Normalisation(nn.BatchNorm1d):
    """A step's labelled images come first, and as many images of the batch follow."""

    passes = 1

    def forward(self, inputs):
        parts = inputs.chunk(self.passes if self.training else 1)
        return torch.cat([nn.BatchNorm1d.forward(self, part) for part in parts])


class InTwoPasses(MCD):
    """As if the labelled images and those of the batch went through the network separately."""

    def _train(self, tasks, description):
        for layer in self.networks_[0].modules():
            if isinstance(layer, Normalisation) and tasks[0].companions is not None:
                layer.passes = 2
        return super()._train(tasks, description)


def normalised(kind):
    """The MLP with batch normalisation, which the paper's wide ResNet has too."""
    with seeded(0):
        layers = [nn.Flatten()]
        for before, after in pairwise((784, 100, 100, 100)):
            layers += [nn.Linear(before, after), Normalisation(after), nn.ReLU()]
        return kind(nn.Sequential(*layers, nn.Linear(100, 5)), epochs=10, pretrain_epochs=10)


def ours(**changes):
    return MCD(**{"epochs": 10, "pretrain_epochs": 10} | changes)


def theirs(rate):
    return WithTheirOptimiser(epochs=10, pretrain_epochs=10, learning_rate=rate)


# The detector, and the images that it gets as its batch and that are scored.
VARIANTS = {
    "as in Table 8": (ours(), "all", "all"),
    "scored on images that it never saw": (ours(), "even", "odd"),
    "a batch without unknown images": (ours(), "known even", "odd"),
    "one epoch of fine-tuning": (ours(epochs=1), "all", "all"),
    "a margin of 0.3": (ours(margin=0.3), "all", "all"),
    "a margin of 1.6": (ours(margin=1.6), "all", "all"),
    "SGD, fine-tuned at 0.1": (theirs(0.1), "all", "all"),
    "SGD, fine-tuned at 0.001": (theirs(0.001), "all", "all"),
    "alternating steps": (Alternating(epochs=20, pretrain_epochs=10), "all", "all"),
    "batch normalisation, one pass": (normalised(MCD), "all", "all"),
    "batch normalisation, two passes": (normalised(InTwoPasses), "all", "all"),
}


def measure(variant: str, seed: int) -> dict:
    setting = load_setting(*SPLIT, seed=seed)
    is_even = np.arange(len(setting.is_ood)) % 2 == 0
    rows = {"all": is_even | ~is_even, "even": is_even, "odd": ~is_even}
    rows["known even"] = is_even & ~setting.is_ood
    detector, in_batch, scored = VARIANTS[variant]
    detector.set_params(seed=seed)
    detector.fit(setting.train_images, setting.train_labels, setting.test_images[rows[in_batch]])
    images, is_ood = setting.test_images[rows[scored]], setting.is_ood[rows[scored]]
    is_right = detector.predict(images) == setting.test_labels[rows[scored]]
    return {
        "variant": variant,
        "seed": seed,
        "auroc": metrics.auroc(is_ood, detector.ood_score(images)),
        "id_accuracy": is_right[~is_ood].mean(),
    }


if __name__ == "__main__":
    for seed in SEEDS:
        for variant in VARIANTS:
            if not any((row["variant"], row["seed"]) == (variant, seed) for row in kept(NAME)):
                row = measure(variant, seed)
                save(NAME, [*kept(NAME), row])
    by_variant = pd.DataFrame(kept(NAME)).groupby("variant", sort=False)
    show(by_variant[["auroc", "id_accuracy"]].agg(["mean", "std"]))
