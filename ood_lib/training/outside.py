"""Weights that were trained elsewhere."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from ood_lib.models.parts import Network
from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.storage import PathLike

# A path, or {path, mean, std} with the normalisation that the weights were trained under.
Outside = PathLike | Mapping[str, Any]
SAVED_DETECTOR = "member0/"


def checkpoint_path(checkpoint: Outside) -> Path:
    entries = checkpoint if isinstance(checkpoint, Mapping) else {"path": checkpoint}
    for name in entries:
        check_choice("checkpoint entry", name, ("path", "mean", "std"))
    if not (path := Path(str(entries.get("path"))).expanduser()).is_file():
        raise InputError(f"There is no checkpoint {path}. Check the path.")
    return path


def load_outside(network: nn.Module, checkpoint: Outside) -> bool:
    """Match tensors by name or, where the names differ, by their order. True for the latter."""
    path = checkpoint_path(checkpoint)
    given, own = _read(path), network.state_dict()
    wanted = [name for name in own if name in given or not _is_optional(name)]
    if is_by_order := not set(wanted) <= set(given):
        values = [value for name, value in given.items() if not _is_optional(name)]
        wanted = [name for name in own if not _is_optional(name)]
        given = dict(zip(wanted, values, strict=True)) if len(values) == len(wanted) else {}
    if not given or any(given[name].shape != own[name].shape for name in wanted):
        raise InputError(
            f"The weights in {path} do not fit this model and number of classes. Name the model "
            "that they were trained with, or pass your own nn.Module."
        )
    network.load_state_dict(own | {name: given[name] for name in wanted})
    if isinstance(checkpoint, Mapping) and ("mean" in checkpoint or "std" in checkpoint):
        _set_normalisation(network, checkpoint.get("mean", 0.0), checkpoint.get("std", 1.0))
    return is_by_order


def _is_optional(name: str) -> bool:
    return name.startswith("standardize.") or name.endswith("num_batches_tracked")


def _read(path: Path) -> dict[str, torch.Tensor]:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        content: Any = (
            safetensors.torch.load_file(path)
            if is_safetensors
            else torch.load(path, map_location="cpu", weights_only=True)
        )
        inner = (content[key] for key in ("state_dict", "net", "model") if key in content)
        tensors = next(inner, content).items()
    except Exception as error:  # each reader has errors of its own
        raise InputError(
            f"{path} is damaged, or holds more than weights. Save model.state_dict() with "
            "torch.save or safetensors."
        ) from error
    return {
        name.removeprefix("module.").removeprefix(SAVED_DETECTOR): value
        for name, value in tensors
        if isinstance(value, torch.Tensor)
    }


@torch.no_grad()
def _set_normalisation(network: nn.Module, mean: Any, std: Any) -> None:
    first = next((m for m in network.modules() if isinstance(m, nn.Conv2d)), None)
    if not isinstance(network, Network) or first is None:
        raise InputError("mean and std need a convolutional model by name. Leave them out.")
    try:
        means, deviations = (
            torch.tensor(part).to(first.weight).expand(first.in_channels) for part in (mean, std)
        )
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError("mean and std must each be a number, or one for each channel.") from error
    network.standardize.mean.copy_(means[:, None, None])
    network.standardize.deviation.fill_(1.0)
    first.weight /= deviations[:, None, None]  # the same as dividing the input
