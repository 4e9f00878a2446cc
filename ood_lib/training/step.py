"""The loss of one step. Nothing here waits for the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from ood_lib.device import sent
from ood_lib.models.groups import Group
from ood_lib.training import augment
from ood_lib.training.recipes import Recipe
from ood_lib.training.task import Task

Generators = Sequence[torch.Generator]  # one for each member, on the CPU
PIXEL_UNIT = 0.2  # Mariani et al. differentiate by pixels that were divided by this


def rows_of(inputs: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """``inputs[index]``, copied in the order of memory, which is several times faster."""
    if inputs.ndim == 4 and not inputs.is_contiguous():
        return rows_of(inputs.permute(0, 2, 3, 1).contiguous(), index).movedim(-1, -3)
    return inputs.index_select(0, index.flatten()).unflatten(0, index.shape)


def step_losses(
    group: Group, task: Task, index: torch.Tensor, generators: Generators, step: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """What to minimise, and each image's loss and whether it was classified correctly."""
    recipe, objective, count = task.recipe, task.objective, index.shape[1]
    batch, wanted = rows_of(task.inputs, index), task.targets.gather(1, index)
    if task.companions is not None:
        drawn = [torch.randint(len(task.companions), (count,), generator=g) for g in generators]
        companions = rows_of(task.companions, sent(torch.stack(drawn), index.device))
        batch = torch.cat([batch, companions], dim=1)
    batch = _augmented(batch, recipe, generators)
    if recipe.mixup:
        # The order is random already, so an image's neighbour serves as its partner.
        shares = sent(_mixing_shares(recipe.mixup, count, generators), batch.device).to(batch.dtype)
        own, spread = batch[:, :count], shares.view(*shares.shape, *[1] * (batch.ndim - 2))
        batch[:, :count] = torch.lerp(own.roll(1, dims=1), own, spread)
    penalised = bool(recipe.gradient_penalty) and step % recipe.penalty_every == 0

    outputs = group(batch.requires_grad_(penalised))
    losses = objective.losses(outputs[:, :count], wanted)
    if recipe.mixup:
        losses = torch.lerp(objective.losses(outputs[:, :count], wanted.roll(1, 1)), losses, shares)
    total = losses.mean(1).sum()
    if task.companions is not None:
        total = total + objective.companion_loss(outputs[:, count:]).sum()
    if penalised:
        penalty = _penalty(recipe.penalty_on, batch, outputs, losses)
        total = total + recipe.gradient_penalty * recipe.penalty_every * penalty / count
    return total, losses.detach(), objective.correct(outputs.detach()[:, :count], wanted)


def _penalty(
    kind: str, batch: torch.Tensor, outputs: torch.Tensor, losses: torch.Tensor
) -> torch.Tensor:
    """Summed over members and images."""
    if kind == "loss":  # double backpropagation (Drucker and Le Cun, 1992)
        return torch.autograd.grad(losses.sum(), batch, create_graph=True)[0].square().sum()
    count = losses.shape[1]
    (gradient,) = torch.autograd.grad(outputs[:, :count].sum(), batch, create_graph=True)
    return (PIXEL_UNIT * gradient[:, :count].flatten(2).norm(dim=2) - 1).square().sum()


def _augmented(batch: torch.Tensor, recipe: Recipe, generators: Generators) -> torch.Tensor:
    changes: list[Callable[[torch.Tensor, torch.Generator], torch.Tensor]] = []
    if recipe.augment:
        changes.append(
            partial(
                augment.shift_and_flip,
                shift=recipe.shift,
                padding=recipe.padding,
                mirror=recipe.mirror,
            )
        )
    if recipe.augmentation:
        changes.append(augment.AUGMENTATIONS[recipe.augmentation])
    for change in changes:
        changed = [change(*pair) for pair in zip(batch, generators, strict=True)]
        batch = changed[0][None] if len(changed) == 1 else torch.stack(changed)
    return batch


def _mixing_shares(alpha: float, count: int, generators: Generators) -> torch.Tensor:
    """Drawn through NumPy, because torch's Beta distribution takes no generator."""
    seeds = [torch.randint(2**31, (1,), generator=g).tolist() for g in generators]
    shares = [np.random.default_rng(seed).beta(alpha, alpha, count) for seed in seeds]
    return torch.tensor(np.stack(shares), dtype=torch.float32)
