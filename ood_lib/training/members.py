"""Build and train the members of an ensemble, together where that is faster."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ood_lib.device import arithmetic_of, layout_on, seeded
from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone
from ood_lib.models.generative import Generative
from ood_lib.models.groups import can_stack
from ood_lib.models.networks import NETWORKS, head, is_network, network_builder
from ood_lib.models.outputs import expose_logits
from ood_lib.models.parts import Network, Shape
from ood_lib.plugins import is_ours, is_reference, our_source, package_of
from ood_lib.storage import digest
from ood_lib.training.augment import AUGMENTATIONS
from ood_lib.training.checkpoints import Checkpoint
from ood_lib.training.loop import train
from ood_lib.training.objectives import Objective
from ood_lib.training.record import Record, weights_of
from ood_lib.training.task import Task

Model = str | nn.Module | Backbone


def build_network(
    model: Model, shape: Shape, classes: int, seed: int, device: torch.device, reset: bool = True
) -> nn.Module:
    """A new network. A user's module is copied, and keeps its weights unless ``reset``."""
    with seeded(seed):
        if isinstance(model, nn.Module):
            network = copy.deepcopy(model).cpu()
            if reset:
                draw_anew(network)
        elif is_network(model):
            network = network_builder(str(model))(shape, classes)
            if not isinstance(network, nn.Module):
                raise InputError(f"{model} returned {type(network).__name__}. Return an nn.Module.")
            # A user's function may hand out one module again and again.
            network = network if model in NETWORKS else copy.deepcopy(network).cpu()
        else:
            network = head(shape, classes)
    if isinstance(model, nn.Module) or is_reference(model):
        expose_logits(network, shape, classes)
    if isinstance(network, Network):
        network.to(memory_format=layout_on(device))  # type: ignore[call-overload]
    return network.to(device)


def draw_anew(network: nn.Module) -> None:
    """Give every trainable weight a new start. Frozen ones, and their layers' statistics, stay."""
    weights = [w for w in network.parameters() if w.is_floating_point() and not is_lazy(w)]
    before = [weight.detach().clone() for weight in weights]
    with torch.no_grad():
        # Children first, as constructors go: attention sets the bias of its own linear layer.
        network.apply(_reset)
        for weight, old in zip(weights, before, strict=True):
            if not weight.requires_grad:
                weight.copy_(old)
            elif torch.equal(weight, old):  # a bare Parameter: its values tell how it was drawn
                weight.normal_(float(old.mean()), float(old.std(correction=0)))


def _reset(module: nn.Module) -> None:
    own = list(module.parameters(recurse=False))
    draw = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
    if callable(draw) and (not own or any(weight.requires_grad for weight in own)):
        draw()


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
    """None where a user's code takes part: a layer, the loss or an augmentation."""
    if not type(networks[0]).__module__.startswith("ood_lib.models."):  # whose source is hashed
        return None
    parts: list[object] = [type(task.objective), type(task.recipe)]
    if task.recipe.augmentation:
        parts.append(AUGMENTATIONS[task.recipe.augmentation])
    packages = {package_of(type(layer)) for layer in networks[0].modules()}
    if not all(map(is_ours, parts)) or packages - {"ood_lib", "torch", "timm"}:
        return None
    device = next(networks[0].parameters()).device
    start = [array for network in networks for array in weights_of(network).values()]
    frozen = [not weight.requires_grad for weight in networks[0].parameters()]
    settings = [asdict(task.recipe), task.seeds, task.labelled, task.stop_on, task.track, frozen]
    code = [repr(networks[0]), repr(task.objective), our_source("training/*.py", "models/*.py")]
    if type(task.objective).__module__ != Objective.__module__:
        code.append(our_source("detectors/*.py"))
    return digest(data, task.targets.numpy(), code, settings, arithmetic_of(device), *start)
