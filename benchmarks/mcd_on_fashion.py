"""Why is our MCD so far above the RETO paper's 0.78 on the Fashion-MNIST split? Is it a leak?

python benchmarks/mcd_on_fashion.py

Each variant changes one thing, with seeds 0 to 2. Rows are kept as they finish.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from common import kept, save, show

from ood_lib import load_setting, metrics
from ood_lib.detectors.mcd import MCD
from ood_lib.training.recipes import RECIPES

NAME, SEEDS = "mcd_on_fashion", (0, 1, 2)
SPLIT = "fashion-mnist:0,2,3,7,8", "fashion-mnist:1,4,5,6,9"


class WithTheirOptimiser(MCD):
    """The paper's Appendix A.1: SGD with momentum, and a weight decay of 0.0001."""

    def _default_recipe(self):
        return replace(
            RECIPES["resnet20"], weight_decay=1e-4, milestones=(0.5, 0.75), decay=0.1, augment=False
        )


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
