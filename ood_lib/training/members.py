"""Build and train the members of an ensemble, one after the other."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ood_lib.device import arithmetic_of, layout_on, seeded
from ood_lib.errors import InputError
from ood_lib.features.backbones import Backbone
from ood_lib.models.networks import HEADS, is_network, network_builder
from ood_lib.models.outputs import expose_logits
from ood_lib.models.parts import Network, Shape
from ood_lib.plugins import is_ours, is_reference, package_of
from ood_lib.storage import digest
from ood_lib.training.augment import AUGMENTATIONS
from ood_lib.training.checkpoints import Checkpoint, Record, weights_of
from ood_lib.training.loop import train
from ood_lib.training.task import Task

PACKAGE = Path(__file__).parents[1]
Model = str | nn.Module | Backbone


def build_network(
    model: Model,
    shape: Shape,
    classes: int,
    seed: int,
    device: torch.device,
    reset: bool = False,
    head: str = "mlp",
) -> nn.Module:
    """A new network. A user's module is copied, and keeps its weights unless ``reset``.

    For a frozen backbone it is the ``head`` alone.
    """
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
            network = copy.deepcopy(network).cpu() if is_reference(model) else network
        else:
            network = HEADS[head](shape, classes)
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
        records.append(train(network, task, Checkpoint(_cache_key(network, task, data)), name))
    return records


def _cache_key(network: nn.Module, task: Task, data: str) -> str | None:
    """None where a user's code takes part, since that can change unseen."""
    if not type(network).__module__.startswith("ood_lib.models."):  # whose source is hashed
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
    return digest(data, settings, task.track, frozen, code, arithmetic, *arrays)


@functools.cache
def _source(objectives_file: str) -> list[str]:
    """Of all that a training runs, so that an edit trains anew."""
    files = [*PACKAGE.glob("training/*.py"), *PACKAGE.glob("models/*.py")]
    files.append(Path(objectives_file))
    return [file.read_text("utf-8") for file in sorted(files)]
