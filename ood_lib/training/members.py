"""Build and train the members of an ensemble, together where that is faster."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.device import arithmetic_of, seeded
from ood_lib.errors import InputError
from ood_lib.features.backbones import is_backbone
from ood_lib.models.generative import Generative
from ood_lib.models.groups import can_stack
from ood_lib.models.inference import logits
from ood_lib.models.networks import NETWORKS, head
from ood_lib.models.parts import Network, Shape
from ood_lib.storage import digest
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.loop import train
from ood_lib.training.record import Record, weights_of
from ood_lib.training.task import Task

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
            network.adapt(inputs)
        elif isinstance(network, Generative):
            network.standardize.adapt(inputs)


@dataclass(frozen=True)
class Training:
    history: pd.DataFrame
    trajectory: np.ndarray | None  # (epochs, members, batch, classes)


def train_members(networks: Sequence[nn.Module], task: Task, description: str) -> Training:
    count = len(networks)
    groups = [slice(0, count)] if can_stack(networks) else [slice(k, k + 1) for k in range(count)]
    tensors = (task.inputs, task.validation_inputs, task.validation_targets, task.companions)
    data = digest(*(_in_memory_order(tensor) for tensor in tensors if tensor is not None))
    records = []
    for group in groups:
        part = replace(task, targets=task.targets[group], seeds=task.seeds[group])
        name = description if len(groups) == 1 else f"{description} {group.stop}/{count}"
        checkpoint = Checkpoint(_cache_key(networks[group], part, data))
        records.append(train(networks[group], part, checkpoint, name))

    histories = [history for record in records for history in _histories(record)]
    history = pd.concat(histories, keys=range(count), names=["member"]).reset_index("member")
    trajectory = None
    if task.track:
        trajectory = np.concatenate([np.stack(r.curves["trajectory"]) for r in records], axis=1)
    return Training(history.reset_index(drop=True), trajectory)


def _histories(record: Record) -> Iterator[pd.DataFrame]:
    epochs = np.arange(record.epochs) + 1
    names = sorted(set(record.curves) - {"trajectory"})
    for member, stopped in enumerate(record.stopped):
        curves = {name: np.stack(record.curves[name])[:, member] for name in names}
        yield pd.DataFrame({"epoch": epochs, **curves, "chosen": epochs == stopped})


def _in_memory_order(tensor: torch.Tensor) -> np.ndarray:
    """Images lie with their channels last, and hashing them so saves a slow copy."""
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).numpy()


def _cache_key(networks: Sequence[nn.Module], task: Task, data: str) -> str | None:
    if not isinstance(networks[0], Network | Generative):
        return None  # a user's forward() can change without any trace that a hash could see
    device = next(networks[0].parameters()).device
    start = [array for network in networks for array in weights_of(network).values()]
    settings = [asdict(task.recipe), task.seeds, task.labelled, task.stop_on, task.track]
    code = [repr(networks[0]), repr(task.objective)]
    return digest(data, task.targets.numpy(), code, settings, arithmetic_of(device), *start)
