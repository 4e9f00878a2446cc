"""What one network is trained on, and what it minimises."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional

from ood_lib.errors import check_choice, check_count
from ood_lib.training.recipes import Recipe


@dataclass(frozen=True)
class Objective:
    """Cross-entropy. A subclass's fields enter the cache key, so its constants belong there."""

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """Each image's loss, from outputs of shape (images, classes)."""
        return functional.cross_entropy(outputs, wanted, reduction="none")

    def companion_loss(self, outputs: torch.Tensor) -> torch.Tensor:
        """One loss for all the unlabelled images that accompany a step."""
        raise NotImplementedError

    def correct(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return (outputs.argmax(1) == wanted).float()


@dataclass(frozen=True)
class Task:
    inputs: torch.Tensor
    targets: torch.Tensor
    labelled: int  # the inputs after this many are the unlabelled batch
    validation_inputs: torch.Tensor
    validation_targets: torch.Tensor
    seed: int
    recipe: Recipe
    stop_on: str = "last"
    track: bool = False  # keep every epoch's predictions on the batch
    objective: Objective = field(default_factory=Objective)
    companions: torch.Tensor | None = None  # each step draws as many of these as it has inputs


def check_stopping(stop_on: str, patience: int | None) -> None:
    check_choice("stop_on", stop_on, ("loss", "accuracy", "last"))
    if patience is not None:
        check_count("patience", patience)


def member_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
