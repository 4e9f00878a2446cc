"""The one training loop."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ood_lib.device import laid_out, seeded, wants_compiling
from ood_lib.errors import InputError
from ood_lib.models.groups import Group, group_of
from ood_lib.models.inference import logits, probabilities
from ood_lib.progress import progress_bar
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.record import Record
from ood_lib.training.step import step_losses
from ood_lib.training.task import Task, member_seed


def train(
    networks: Sequence[nn.Module], task: Task, checkpoint: Checkpoint, description: str
) -> Record:
    """Train ``networks`` in place, and leave each at the epoch that ``task.stop_on`` picks."""
    record = checkpoint.load_finished()
    if record is None:
        with _where_it_can_train(networks, task):
            record = _train_epochs(networks, task, checkpoint, description)
        if not all(record.stopped):
            raise InputError(
                f"Training diverged at a learning rate of {task.recipe.learning_rate}. Lower it."
            )
        checkpoint.finish(record)
    record.restore(networks)
    return record


@contextmanager
def _where_it_can_train(networks: Sequence[nn.Module], task: Task) -> Iterator[None]:
    device = next(networks[0].parameters()).device
    if device.type != "mps" or not task.recipe.gradient_penalty:
        yield
        return
    warnings.warn(
        "The gradient penalty needs second derivatives that MPS lacks, so it trains on the CPU.",
        stacklevel=2,
    )
    nn.ModuleList(networks).cpu()
    yield
    nn.ModuleList(networks).to(device)


def _train_epochs(
    networks: Sequence[nn.Module], task: Task, checkpoint: Checkpoint, description: str
) -> Record:
    recipe, device = task.recipe, next(networks[0].parameters()).device
    group, task = group_of(networks), _held_on(device, task)
    # A gradient penalty differentiates twice, which compiled code cannot.
    if wants_compiling() and not recipe.gradient_penalty:
        group.compile()
    optimizer = recipe.make_optimizer(group.parameters())
    record = checkpoint.resume(group, optimizer) or Record.empty(len(networks))
    epochs = recipe.epochs
    if recipe.max_steps:
        epochs = min(epochs, math.ceil(recipe.max_steps / _steps_in_an_epoch(task)))
    with progress_bar(description, epochs, "epoch") as bar:
        bar.update(record.epochs)
        while (epoch := record.epochs) < epochs and not record.out_of_patience(recipe.patience):
            # Seeded by epoch, so that a resumed run repeats an unbroken one.
            with seeded(member_seed(task.seeds[0], epoch), device):
                curves = _train_epoch(group, optimizer, task, epoch)
            group.write_back()
            curves |= _validate(networks, task)
            record.add_epoch(curves, networks, task.stop_on, recipe.patience)
            checkpoint.save_now_and_then(record, group, optimizer)
            loss = curves["validation_loss"].mean()
            bar.set_postfix_str(f"validation loss {loss:.3f}", refresh=False)
            bar.update()
    return record


def _held_on(device: torch.device, task: Task) -> Task:
    def placed(tensor: torch.Tensor) -> torch.Tensor:
        return laid_out(tensor.to(device))

    return replace(
        task,
        inputs=placed(task.inputs),
        targets=placed(task.targets),
        validation_inputs=placed(task.validation_inputs),
        companions=None if task.companions is None else placed(task.companions),
    )


def _steps_in_an_epoch(task: Task) -> int:
    return math.ceil(len(task.inputs) / task.recipe.batch_size)


def _train_epoch(
    group: Group, optimizer: torch.optim.Optimizer, task: Task, epoch: int
) -> dict[str, np.ndarray]:
    recipe, device, steps = task.recipe, task.inputs.device, _steps_in_an_epoch(task)
    generators = [torch.Generator().manual_seed(member_seed(seed, epoch, 1)) for seed in task.seeds]
    order = torch.stack([torch.randperm(len(task.inputs), generator=g) for g in generators])
    # Batches of nearly equal size: a last batch of one image would break batch normalisation.
    batches = order.to(device).tensor_split(steps, dim=1)
    if recipe.max_steps:
        batches = batches[: recipe.max_steps - epoch * steps]
    losses, correct = [], []
    group.train()
    for step, index in enumerate(batches):
        optimizer.param_groups[0]["lr"] = recipe.rate_at((epoch + step / steps) / recipe.epochs)
        optimizer.zero_grad()
        total, step_loss, step_correct = step_losses(group, task, index, generators, step)
        total.backward()
        if recipe.largest_gradient:
            group.clip_gradients(recipe.largest_gradient)
        optimizer.step()
        losses.append(step_loss)
        correct.append(step_correct)
    labelled = torch.cat(batches, dim=1) < task.labelled
    accuracy = (torch.cat(correct, dim=1) * labelled).sum(1) / labelled.sum(1)
    return {
        "train_loss": torch.cat(losses, dim=1).mean(1).cpu().numpy(),
        "train_accuracy": accuracy.cpu().numpy(),
    }


def _validate(networks: Sequence[nn.Module], task: Task) -> dict[str, np.ndarray]:
    outputs = torch.stack([logits(network, task.validation_inputs) for network in networks])
    wanted = task.validation_targets.expand(len(networks), -1)
    curves = {
        "validation_loss": task.objective.losses(outputs, wanted).mean(1).numpy(),
        "validation_accuracy": task.objective.correct(outputs, wanted).double().mean(1).numpy(),
    }
    if task.track:
        batch = task.inputs[task.labelled :]
        curves["trajectory"] = probabilities(networks, batch).astype(np.float32)
    return curves
