"""Build and train the members of an ensemble, together where that is faster."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.device import precision_name, seeded
from ood_lib.errors import InputError
from ood_lib.models.backbones import is_backbone
from ood_lib.models.groups import can_stack
from ood_lib.models.inference import logits
from ood_lib.models.networks import NETWORKS, Network, Shape, head
from ood_lib.storage import digest
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.loop import Task, train
from ood_lib.training.record import weights_of

Model = str | nn.Module


def build_network(
    model: Model, shape: Shape, classes: int, seed: int, device: torch.device, reset: bool = True
) -> nn.Module:
    """A new network. A user's module is copied, and keeps its weights unless ``reset``."""
    with seeded(seed):
        if isinstance(model, str):
            network = (head if is_backbone(model) else NETWORKS[model])(shape, classes)
            return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        copied = copy.deepcopy(model).cpu()
        for module in copied.modules() if reset else ():
            frozen = any(not weight.requires_grad for weight in module.parameters(recurse=False))
            if callable(draw := getattr(module, "reset_parameters", None)) and not frozen:
                draw()
    _check_module(copied, shape, classes)
    return copied.to(device)


def _check_module(module: nn.Module, shape: Shape, classes: int) -> None:
    try:
        found = tuple(logits(module, torch.zeros(2, *shape)).shape)
    except (RuntimeError, ValueError, AttributeError, StopIteration) as error:
        raise InputError(
            f"The model must have weights and turn a float32 batch of shape {('N', *shape)} "
            f"into logits, but it failed: {error!r}"
        ) from error
    if found != (2, classes):
        raise InputError(
            f"The model gives outputs of shape {found[1:]}, but the labels have {classes} "
            f"classes. Give its last layer {classes} outputs."
        )


def adapt_to(networks: Sequence[nn.Module], inputs: torch.Tensor) -> None:
    for network in networks:
        if isinstance(network, Network):
            network.standardize.adapt(inputs)


@dataclass(frozen=True)
class Training:
    history: pd.DataFrame
    trajectory: np.ndarray | None  # (epochs, members, batch, classes)


def train_members(networks: Sequence[nn.Module], task: Task, description: str) -> Training:
    count = len(networks)
    groups = [slice(0, count)] if can_stack(networks) else [slice(k, k + 1) for k in range(count)]
    data = digest(
        *(t.numpy() for t in (task.inputs, task.validation_inputs, task.validation_targets))
    )
    records = []
    for group in groups:
        part = replace(task, targets=task.targets[group], seeds=task.seeds[group])
        name = description if len(groups) == 1 else f"{description} {group.stop}/{count}"
        checkpoint = Checkpoint(_cache_key(networks[group], part, data))
        records.append(train(networks[group], part, checkpoint, name))

    curves = {
        name: np.concatenate([np.stack(record.curves[name]) for record in records], axis=1)
        for name in sorted(records[0].curves)
    }
    trajectory = curves.pop("trajectory", None)
    member, epoch = np.divmod(np.arange(count * task.recipe.epochs), task.recipe.epochs)
    history = pd.DataFrame({"member": member, "epoch": epoch + 1})
    history = history.assign(**{name: curve.T.ravel() for name, curve in curves.items()})
    stopped = np.concatenate([record.stopped for record in records])
    return Training(history.assign(chosen=stopped[member] == epoch + 1), trajectory)


def _cache_key(networks: Sequence[nn.Module], task: Task, data: str) -> str | None:
    if not isinstance(networks[0], Network):
        return None  # a user's forward() can change without any trace that a hash could see
    device = next(networks[0].parameters()).device
    start = [array for network in networks for array in weights_of(network).values()]
    settings = [asdict(task.recipe), task.seeds, task.labelled, task.stop_on, task.track]
    platform = [device.type, precision_name(device), torch.__version__]
    return digest(data, task.targets.numpy(), repr(networks[0]), settings, platform, *start)
