"""The one training loop. No step waits for the device."""

from __future__ import annotations

import math
import warnings

import numpy as np
import torch
from torch import nn

from ood_lib.models.inference import logits
from ood_lib.models.networks import MLP
from ood_lib.models.parts import Network
from ood_lib.support.device import autocast, laid_out, seeded, sent, threads_for, wants_compiling
from ood_lib.support.errors import InputError
from ood_lib.support.progress import progress_bar
from ood_lib.support.storage import Arrays
from ood_lib.training.augment import AUGMENTATIONS, shift_and_flip
from ood_lib.training.checkpoints import Checkpoint, Record, load_weights
from ood_lib.training.task import Task, member_seed

PIXEL_UNIT = 0.2  # Mariani et al. differentiate by pixels that were divided by this


def train(network: nn.Module, task: Task, checkpoint: Checkpoint, description: str) -> Record:
    """Train ``network`` in place, and leave it at the epoch that ``task.stop_on`` picks."""
    record = checkpoint.load_finished()
    if record is None:
        device = next(network.parameters()).device
        if device.type == "mps" and task.recipe.gradient_penalty:
            warnings.warn("MPS lacks second derivatives, so this trains on the CPU.", stacklevel=2)
            network.cpu()
        with threads_for(network, task.inputs.shape[1:]):
            record = _train_epochs(network, task, checkpoint, description)
        network.to(device)
        if not record.best_epoch:
            rate = task.recipe.learning_rate
            raise InputError(f"Training diverged at a learning rate of {rate}. Lower it.")
        checkpoint.finish(record)
    load_weights(network.eval(), record.weights)
    return record


def _train_epochs(
    network: nn.Module, task: Task, checkpoint: Checkpoint, description: str
) -> Record:
    recipe, device = task.recipe, next(network.parameters()).device
    forward, task = FastForward(network), task.on(device)
    # A gradient penalty differentiates twice, which compiled code cannot.
    if wants_compiling() and not recipe.gradient_penalty:
        # Unless it rounds as plain code does, a maximum in bfloat16 equals none of its inputs, and
        # its gradient is NaN.
        forward.compile(options={"emulate_precision_casts": True})
    optimizer = recipe.make_optimizer(network.parameters())
    record = checkpoint.resume(network, optimizer)
    epochs = recipe.epochs
    if recipe.max_steps:
        epochs = min(epochs, math.ceil(recipe.max_steps / task.steps_in_an_epoch))
    with progress_bar(description, epochs, "epoch") as bar:
        bar.update(record.epochs)
        for epoch in range(record.epochs, epochs):
            if task.patience and epoch - record.best_epoch >= task.patience:
                break
            # Seeded by epoch, so that a resumed run repeats an unbroken one.
            with seeded(member_seed(task.seed, epoch), device):
                measured = _train_epoch(forward, optimizer, task, epoch)
            measured |= _validate(network, task)
            record.add_epoch(measured, network, task.stop_on)
            checkpoint.save_now_and_then(record, network, optimizer)
            bar.set_postfix_str(f"validation loss {measured['validation_loss']:.3f}", refresh=False)
            bar.update()
    return record


def _train_epoch(
    network: nn.Module, optimizer: torch.optim.Optimizer, task: Task, epoch: int
) -> Arrays:
    recipe, steps = task.recipe, task.steps_in_an_epoch
    generator = torch.Generator().manual_seed(member_seed(task.seed, epoch, 1))
    order = torch.randperm(len(task.inputs), generator=generator).to(task.inputs.device)
    # Batches of nearly equal size: a last batch of one image would break batch normalisation.
    batches = order.tensor_split(steps)
    if recipe.max_steps:
        batches = batches[: recipe.max_steps - epoch * steps]
    losses, correct = [], []
    network.train()
    for step, rows in enumerate(batches):
        optimizer.param_groups[0]["lr"] = recipe.rate_at((epoch + step / steps) / recipe.epochs)
        optimizer.zero_grad()
        total, step_loss, step_correct = step_losses(network, task, rows, generator, step)
        total.backward()
        if recipe.largest_gradient:
            nn.utils.clip_grad_norm_(network.parameters(), recipe.largest_gradient)
        optimizer.step()
        losses.append(step_loss)
        correct.append(step_correct)
    is_labelled = (torch.cat(batches) < task.labelled).to(task.targets.device)
    accuracy = (torch.cat(correct) * is_labelled).sum() / is_labelled.sum()
    return {
        "train_loss": torch.cat(losses).mean().cpu().numpy(),
        "train_accuracy": accuracy.cpu().numpy(),
    }


def _validate(network: nn.Module, task: Task) -> Arrays:
    outputs, wanted = logits(network, task.validation_inputs), task.validation_targets
    measured = {
        "validation_loss": task.objective.losses(outputs, wanted).mean().numpy(),
        "validation_accuracy": task.objective.correct(outputs, wanted).double().mean().numpy(),
    }
    if task.tracked:
        on_the_batch = logits(network, task.inputs[task.labelled :][: task.tracked])
        measured["trajectory"] = on_the_batch.double().softmax(1).float().numpy()
    return measured


def step_losses(
    network: nn.Module, task: Task, rows: torch.Tensor, generator: torch.Generator, step: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """What to minimise, and each image's loss and whether it was classified correctly.

    Plain training needs none of the branches: they are for rivals and for training variations.
    """
    recipe, objective, count = task.recipe, task.objective, len(rows)
    batch, wanted = task.inputs[rows], task.targets[rows]
    if task.companions is not None:
        drawn = torch.randint(len(task.companions), (count,), generator=generator)
        batch = torch.cat([batch, task.companions[sent(drawn, rows.device)]])
    batch = batch.to(wanted.device)
    if recipe.augment:
        batch = shift_and_flip(batch, generator, recipe.shift, recipe.padding, recipe.mirror)
    if recipe.augmentation:
        batch = AUGMENTATIONS[recipe.augmentation](batch, generator)
    if recipe.mixup:
        # The order is random already, so an image's neighbour serves as its partner.
        shares = sent(_mixing_shares(recipe.mixup, count, generator), batch.device).to(batch.dtype)
        own, spread = batch[:count], shares.view(count, *[1] * (batch.ndim - 1))
        batch[:count] = torch.lerp(own.roll(1, dims=0), own, spread)
    is_penalised = bool(recipe.gradient_penalty) and step % recipe.penalty_every == 0

    all_outputs = network(batch.requires_grad_(is_penalised))
    outputs = all_outputs[:count]
    losses = objective.losses(outputs, wanted)
    if recipe.mixup:
        losses = torch.lerp(objective.losses(outputs, wanted.roll(1)), losses, shares)
    total = losses.mean()
    if task.companions is not None:
        total = total + objective.companion_loss(all_outputs[count:])
    if is_penalised:
        penalty = _penalty(recipe.penalty_on, batch, outputs, losses)
        total = total + recipe.gradient_penalty * recipe.penalty_every * penalty / count
    return total, losses.detach(), objective.correct(outputs.detach(), wanted)


def _mixing_shares(alpha: float, count: int, generator: torch.Generator) -> torch.Tensor:
    """Drawn through NumPy, because torch's Beta distribution takes no generator."""
    seed = torch.randint(2**31, (1,), generator=generator).tolist()
    return torch.tensor(np.random.default_rng(seed).beta(alpha, alpha, count), dtype=torch.float32)


def _penalty(
    kind: str, batch: torch.Tensor, outputs: torch.Tensor, losses: torch.Tensor
) -> torch.Tensor:
    """Summed over the images."""
    if kind == "loss":  # double backpropagation (Drucker and Le Cun, 1992)
        return torch.autograd.grad(losses.sum(), batch, create_graph=True)[0].square().sum()
    (gradient,) = torch.autograd.grad(outputs.sum(), batch, create_graph=True)
    lengths = gradient[: len(losses)].flatten(1).norm(dim=1)
    return (PIXEL_UNIT * lengths - 1).square().sum()


class FastForward(nn.Module):
    """Runs our convolutional networks in the device's fastest precision and memory layout."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # A user's module may rely on float32 and on the default layout. An MLP gains nothing.
        self.is_fast = isinstance(network, Network) and not isinstance(network, MLP)
        # Chosen once: asked inside compiled code, it would have every step compiled anew.
        self.precision = autocast(next(network.parameters()).device, enabled=self.is_fast)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        with self.precision:
            return self.network(laid_out(inputs, plain=not self.is_fast)).float()
