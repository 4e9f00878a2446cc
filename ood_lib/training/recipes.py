"""All hyperparameters, in one place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ood_lib.support.errors import (
    InputError,
    check_choice,
    check_count,
    check_flag,
    check_not_negative,
    check_positive,
    check_share,
)
from ood_lib.support.text import parse_value
from ood_lib.training.augment import AUGMENTATIONS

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
    nesterov: bool = False
    schedule: str = "constant"
    warm_up: float = 0.0  # the share of all steps over which the rate rises
    milestones: tuple[float, ...] = (0.5, 0.7, 0.9)  # of "steps", as shares of all steps
    decay: float = 0.2  # what the rate is multiplied by at each milestone
    augment: bool = False  # shift and mirror
    shift: float = 0.125  # the largest one, as a share of the side
    augmentation: str | None = None  # a further one, from AUGMENTATIONS
    mixup: float = 0.0  # the a of Beta(a, a)
    gradient_penalty: float = 0.0  # its weight
    penalty_every: int = 1  # penalise every nth step only, n times as much
    largest_gradient: float = 0.0  # a longer one is shortened to this; 0: none is
    fine_tune_rate: float = 0.001
    max_steps: int | None = None
    padding: str = "reflect"  # what a shift brings into view; or "zeros"
    mirror: bool = True  # false for colour images of digits or text
    penalty_on: str = "loss"  # |d loss / d image|^2; "logits": (|d sum(logits) / d image| - 1)^2
    fine_tune_weight_decay: float | None = None  # None: the model's own
    is_pretrained: bool = False  # then few steps are enough

    def default_epochs(self, images: int) -> int:
        if self.is_pretrained:
            return self.epochs
        needed = math.ceil(FEWEST_STEPS / math.ceil(images / self.batch_size))
        return max(self.epochs, min(needed, MOST_EPOCHS))

    def for_fine_tuning(self, changed: Recipe) -> Recipe:
        """Appendix A.2 of the RETO paper. Of a user's ``changed`` recipe, two entries count."""
        decay = changed.fine_tune_weight_decay
        return replace(
            self,
            learning_rate=self.fine_tune_rate,
            epochs=10,
            schedule="constant",
            warm_up=0.0,
            mirror=changed.mirror,
            weight_decay=self.weight_decay if decay is None else decay,
        )

    def changed(self, changes: Mapping[str, Any] | None) -> Recipe:
        """With a user's changes, each of them checked."""
        if changes is None:
            return self
        if not isinstance(changes, Mapping):
            raise InputError(f"recipe must map names to values, as in {{mixup: 1}}: {changes!r}.")
        return replace(self, **{name: _checked(name, value) for name, value in changes.items()})

    def rate_at(self, progress: float) -> float:
        """The learning rate when the share ``progress`` of all steps is done."""
        factor = min(1.0, 0.05 + progress / self.warm_up) if self.warm_up else 1.0
        if self.schedule == "steps":
            factor *= self.decay ** sum(progress >= mark for mark in self.milestones)
        elif self.schedule == "triangle":
            factor *= min(0.05 + progress / 0.2, 1.0, (1 - progress) / 0.8)
        elif self.schedule == "cosine":
            factor *= (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * factor

    def make_optimizer(self, parameters: Iterable[torch.nn.Parameter]) -> torch.optim.Optimizer:
        weights = [weight for weight in parameters if weight.requires_grad]
        options: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": True}
        if self.optimizer == "sgd":
            options |= {"momentum": 0.9, "nesterov": self.nesterov}
            return torch.optim.SGD(weights, self.learning_rate, **options)
        momentum = 0.5 if self.optimizer == "adam-adversarial" else 0.9
        return torch.optim.Adam(weights, self.learning_rate, (momentum, 0.999), **options)


ADAM = Recipe("adam", 0.001, epochs=10)  # the paper's, for the MLP; also heads and users' modules
FINE_TUNING = Recipe(  # of a pretrained timm network
    "adam", 0.001, epochs=5, batch_size=32, augment=True, fine_tune_rate=1e-4, is_pretrained=True
)
_STEPS = Recipe("sgd", 0.1, epochs=100, weight_decay=5e-4, schedule="steps", augment=True)
_COSINE = replace(_STEPS, schedule="cosine")
_MEDICAL = replace(_STEPS, batch_size=32, fine_tune_rate=1e-5)
RECIPES = {
    "mlp": ADAM,
    "cnn": replace(_STEPS, epochs=15, schedule="triangle"),
    "quicknet": replace(
        _COSINE, epochs=12, batch_size=64, weight_decay=1e-3, warm_up=0.05, shift=0.0625
    ),
    # Appendix A of the RETO paper.
    "resnet20": _STEPS,
    "vgg16": _STEPS,
    "wrn-28-10": _STEPS,
    "wrn-40-2": replace(_COSINE, nesterov=True),
    "wrn-16-4": replace(_COSINE, nesterov=True),
    "densenet121": _MEDICAL,
    "densenet121-imagenet": _MEDICAL,
    # What its authors' code trains as "ResNet20". Keras's l2 of 5e-4 is a decay of twice that.
    "resnet18-cifar": replace(_STEPS, weight_decay=1e-3, padding="zeros"),
    # The base recipe of Mariani et al.
    "resnet34": replace(_COSINE, epochs=200),
}

# The entries that a user's ``recipe`` may change.
_NUMBERS = ("weight_decay", "fine_tune_weight_decay", "largest_gradient", "gradient_penalty")
_CHECKS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys([*_NUMBERS, "warm_up", "mixup"], check_not_negative),
    **dict.fromkeys(["nesterov", "mirror"], check_flag),
    **dict.fromkeys(["shift", "milestones"], check_share),
    "decay": check_positive,
    "penalty_every": check_count,
    "optimizer": partial(check_choice, known=["sgd", "adam"]),
    "schedule": partial(check_choice, known=["constant", "steps", "triangle", "cosine"]),
    "padding": partial(check_choice, known=["reflect", "zeros"]),
    "penalty_on": partial(check_choice, known=["loss", "logits"]),
    "augmentation": partial(check_choice, known=AUGMENTATIONS),
}


def _checked(name: str, value: Any) -> Any:
    if name not in _CHECKS and name in vars(ADAM):
        raise InputError(f"{name} is a setting of its own. Move it out of recipe.")
    check_choice("recipe entry", name, _CHECKS)
    value = parse_value(value)
    if name == "milestones":
        marks = tuple(value) if isinstance(value, list | tuple) else (value,)
        for mark in marks:
            check_share("A milestone, as a share of all steps,", mark)
        return marks
    if name != "augmentation" or value is not None:
        _CHECKS[name](name, value)
    return value
