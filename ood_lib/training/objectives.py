"""What a training minimises. Tensors have the members on their first axis."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Objective:
    """Cross-entropy. A subclass's fields enter the cache key, so its constants belong there."""

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """(members, images), from outputs of shape (members, images, classes)."""
        flat = functional.cross_entropy(outputs.flatten(0, 1), wanted.flatten(), reduction="none")
        return flat.view_as(wanted)

    def companion_loss(self, outputs: torch.Tensor) -> torch.Tensor:
        """(members,), for the unlabelled images that accompany each step."""
        raise NotImplementedError

    def correct(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return (outputs.argmax(2) == wanted).float()


@dataclass(frozen=True)
class OwnLoss(Objective):
    """For a network whose one output is its loss on each image."""

    def losses(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return outputs[..., 0]

    def correct(self, outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        return torch.full_like(outputs[..., 0], torch.nan)
