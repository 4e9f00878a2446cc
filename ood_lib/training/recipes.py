"""All hyperparameters, in one place."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

# The published epoch counts assume tens of thousands of images. On a small set they are too few
# steps to learn anything, so the default is raised until it gives this many.
FEWEST_STEPS = 1000
MOST_EPOCHS = 200


@dataclass(frozen=True)
class Recipe:
    optimizer: str
    learning_rate: float
    epochs: int
    batch_size: int = 128
    weight_decay: float = 0.0
    schedule: str = "constant"
    augment: bool = False

    def with_enough_steps(self, images: int) -> Recipe:
        needed = math.ceil(FEWEST_STEPS / math.ceil(images / self.batch_size))
        return replace(self, epochs=max(self.epochs, min(needed, MOST_EPOCHS)))

    def for_fine_tuning(self) -> Recipe:
        """Appendix A.2 of the RETO paper."""
        return replace(self, learning_rate=0.001, epochs=10, schedule="constant")

    def rate_at(self, progress: float) -> float:
        """The learning rate when the share ``progress`` of all steps is done."""
        if self.schedule == "steps":
            return self.learning_rate * 0.2 ** sum(progress >= mark for mark in (0.5, 0.7, 0.9))
        if self.schedule == "triangle":
            return self.learning_rate * min(0.05 + progress / 0.2, 1.0, (1 - progress) / 0.8)
        return self.learning_rate

    def make_optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        rate, decay = self.learning_rate, self.weight_decay
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay)


ADAM = Recipe("adam", 0.001, epochs=10)  # the paper's, for the MLP; also heads and users' modules
RECIPES = {
    "mlp": ADAM,
    "resnet20": Recipe("sgd", 0.1, epochs=100, weight_decay=5e-4, schedule="steps", augment=True),
    "cnn": Recipe("sgd", 0.1, epochs=15, weight_decay=5e-4, schedule="triangle", augment=True),
}
