"""What one network is trained on, and what it minimises."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch.nn import functional

from ood_lib.support.device import laid_out, memory_of
from ood_lib.training.recipes import Recipe

STOPPING_RULES = ("loss", "accuracy", "last")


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
    stop_on: str = "last"  # which epoch is kept: one of STOPPING_RULES
    patience: int | None = None  # end after this many epochs without a better one
    tracked: int = 0  # keep every epoch's predictions on this many images of the batch
    objective: Objective = field(default_factory=Objective)
    companions: torch.Tensor | None = None  # unlabelled; a step draws as many as it has inputs

    @property
    def is_for_one_batch(self) -> bool:
        """Then no other setting or detector can use the network."""
        return len(self.inputs) > self.labelled or self.companions is not None

    @property
    def steps_in_an_epoch(self) -> int:
        return math.ceil(len(self.inputs) / self.recipe.batch_size)

    def until(self, epoch: int) -> Task:
        """The same training, with the same course of the rate, ended after this epoch."""
        steps = epoch * self.steps_in_an_epoch
        steps = min(steps, self.recipe.max_steps or steps)
        return replace(self, recipe=replace(self.recipe, max_steps=steps), tracked=0)

    def on(self, device: torch.device) -> Task:
        """Images that would fill a quarter of the device stay behind, and go there by the batch."""
        parts = [
            part
            for part in (self.inputs, self.validation_inputs, self.companions)
            if part is not None
        ]
        fits = sum(part.nbytes for part in parts) < memory_of(device) // 4
        place = device if fits else self.inputs.device
        return replace(
            self,
            inputs=laid_out(self.inputs.to(place)),
            targets=self.targets.to(device),
            validation_inputs=laid_out(self.validation_inputs.to(place)),
            companions=None if self.companions is None else laid_out(self.companions.to(place)),
        )


def member_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
