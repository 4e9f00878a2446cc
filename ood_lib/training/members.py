"""Train the members of an ensemble, one after the other."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from torch import nn

from ood_lib.models.own import OwnNetwork
from ood_lib.support.device import arithmetic_of
from ood_lib.support.plugins import is_ours, package_of
from ood_lib.support.storage import digest, turn_to_write
from ood_lib.support.variables import SLOT
from ood_lib.training.augment import AUGMENTATIONS
from ood_lib.training.checkpoints import Checkpoint, Record, weights_of
from ood_lib.training.loop import train
from ood_lib.training.task import Task

PACKAGE = Path(__file__).parents[1]


def train_members(
    networks: Sequence[nn.Module], tasks: Sequence[Task], description: str
) -> list[Record]:
    """Train each network on its task. The tasks differ in their targets and seeds alone."""
    first = tasks[0]
    images = (first.inputs, first.validation_inputs, first.companions)
    # Images lie with their channels last, and hashing them so saves a slow copy.
    data = digest(*(t.movedim(1, -1).numpy() for t in images if t is not None))
    records = []
    for number, (network, task) in enumerate(zip(networks, tasks, strict=True), start=1):
        name = description if len(tasks) == 1 else f"{description} {number}/{len(tasks)}"
        checkpoint = Checkpoint(_cache_key(network, task, data), task.is_for_one_batch)
        # Of processes that run side by side, one trains a shared classifier and the others wait.
        is_shared = checkpoint.key and SLOT in os.environ and not task.is_for_one_batch
        with turn_to_write(checkpoint.finished) if is_shared else nullcontext():
            record = train(network, task, checkpoint, name)
        records.append(replace(record, file=checkpoint.finished.name if checkpoint.key else ""))
    return records


def _cache_key(network: nn.Module, task: Task, data: str) -> str | None:
    """None where a user's code takes part, since that can change unseen."""
    is_hashed = type(network).__module__.startswith("ood_lib.models.")
    if not is_hashed or isinstance(network, OwnNetwork):
        return None
    parts: list[object] = [type(task.objective)]
    if task.recipe.augmentation:
        parts.append(AUGMENTATIONS[task.recipe.augmentation])
    packages = {package_of(type(layer)) for layer in network.modules()}
    if not all(map(is_ours, parts)) or packages - {"ood_lib", "torch", "timm"}:
        return None
    settings = [asdict(task.recipe), task.seed, task.labelled, task.stop_on, task.patience]
    frozen = [not weight.requires_grad for weight in network.parameters()]
    source = _source(inspect.getfile(type(task.objective)))
    code = [repr(network), repr(task.objective), source]
    arithmetic = arithmetic_of(next(network.parameters()).device)
    arrays = task.targets.numpy(), task.validation_targets.numpy(), *weights_of(network).values()
    return digest(data, settings, task.tracked, frozen, code, arithmetic, *arrays)


@functools.cache
def _source(objectives_file: str) -> list[str]:
    """Of all that a training runs, so that an edit trains anew."""
    files = [*PACKAGE.glob("training/**/*.py"), *PACKAGE.glob("models/*.py")]
    files.append(Path(objectives_file))
    return [file.read_text("utf-8") for file in sorted(files)]
