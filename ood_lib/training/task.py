"""What one training is given."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch

from ood_lib.training.objectives import Objective
from ood_lib.training.recipes import Recipe


@dataclass(frozen=True)
class Task:
    """What the members of one group learn. Inputs past ``labelled`` are the unlabelled batch."""

    inputs: torch.Tensor
    targets: torch.Tensor  # (members, inputs)
    labelled: int
    validation_inputs: torch.Tensor
    validation_targets: torch.Tensor
    seeds: tuple[int, ...]
    recipe: Recipe
    stop_on: str = "last"
    track: bool = False  # keep every epoch's predictions on the batch
    objective: Objective = field(default_factory=Objective)
    companions: torch.Tensor | None = None  # each step draws as many of these as it has inputs


def member_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
