"""The one training loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ood_lib.data.augment import shift_and_flip
from ood_lib.device import seeded
from ood_lib.errors import InputError
from ood_lib.models.groups import Group, group_of
from ood_lib.models.inference import logits, probabilities
from ood_lib.progress import progress_bar
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.recipes import Recipe
from ood_lib.training.record import Record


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


def member_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def train(
    networks: Sequence[nn.Module], task: Task, checkpoint: Checkpoint, description: str
) -> Record:
    """Train ``networks`` in place, and leave each at the epoch that ``task.stop_on`` picks."""
    recipe, device = task.recipe, next(networks[0].parameters()).device
    group = group_of(networks)
    record = checkpoint.load_finished()
    if record is None:
        optimizer = recipe.make_optimizer(group.parameters())
        record = checkpoint.resume(group, optimizer) or Record.empty(len(networks))
        inputs, targets = task.inputs.to(device), task.targets.to(device)
        with progress_bar(description, recipe.epochs, "epoch") as bar:
            bar.update(record.epochs)
            for epoch in range(record.epochs, recipe.epochs):
                # Seeded by epoch, so that a resumed run repeats an unbroken one.
                with seeded(member_seed(task.seeds[0], epoch), device):
                    curves = _train_epoch(group, optimizer, inputs, targets, task, epoch)
                group.write_back()
                curves |= _validate(networks, task)
                record.add_epoch(curves, networks, task.stop_on)
                checkpoint.save_now_and_then(record, group, optimizer)
                accuracy = curves["validation_accuracy"].mean()
                bar.set_postfix_str(f"validation accuracy {accuracy:.3f}", refresh=False)
                bar.update()
        if not all(record.stopped):
            raise InputError(
                f"Training diverged at a learning rate of {recipe.learning_rate}. Lower it."
            )
        checkpoint.finish(record)
    record.restore(networks)
    return record


def _train_epoch(
    group: Group,
    optimizer: torch.optim.Optimizer,
    inputs: torch.Tensor,
    targets: torch.Tensor,
    task: Task,
    epoch: int,
) -> dict[str, np.ndarray]:
    recipe, members = task.recipe, len(task.seeds)
    generators = [torch.Generator().manual_seed(member_seed(seed, epoch, 1)) for seed in task.seeds]
    order = torch.stack([torch.randperm(len(inputs), generator=g) for g in generators])
    # Batches of nearly equal size: a last batch of one image would break batch normalisation.
    steps = math.ceil(len(inputs) / recipe.batch_size)
    total_loss, correct = torch.zeros(2, members, device=inputs.device)
    group.train()
    for step, index in enumerate(order.to(inputs.device).tensor_split(steps, dim=1)):
        batch = inputs.index_select(0, index.flatten()).unflatten(0, index.shape)
        wanted = targets.gather(1, index)
        if recipe.augment:
            moved = [shift_and_flip(*pair) for pair in zip(batch, generators, strict=True)]
            batch = moved[0][None] if members == 1 else torch.stack(moved)
        outputs = group(batch)
        losses = functional.cross_entropy(outputs.flatten(0, 1), wanted.flatten(), reduction="none")
        losses = losses.view_as(wanted)
        optimizer.param_groups[0]["lr"] = recipe.rate_at((epoch + step / steps) / recipe.epochs)
        optimizer.zero_grad()
        losses.mean(1).sum().backward()
        optimizer.step()
        total_loss += losses.detach().sum(1)
        correct += ((outputs.argmax(2) == wanted) & (index < task.labelled)).sum(1)
    return {
        "train_loss": total_loss.cpu().numpy() / len(inputs),
        "train_accuracy": correct.cpu().numpy() / task.labelled,
    }


def _validate(networks: Sequence[nn.Module], task: Task) -> dict[str, np.ndarray]:
    outputs = torch.stack([logits(network, task.validation_inputs) for network in networks])
    wanted = task.validation_targets.expand(len(networks), -1)
    losses = functional.cross_entropy(outputs.transpose(1, 2), wanted, reduction="none")
    curves = {
        "validation_loss": losses.mean(1).numpy(),
        "validation_accuracy": (outputs.argmax(2) == wanted).double().mean(1).numpy(),
    }
    if task.track:
        batch = task.inputs[task.labelled :]
        curves["trajectory"] = probabilities(networks, batch).astype(np.float32)
    return curves
