"""The checkpoint cache: finished trainings, and the last saved epoch of unfinished ones."""

from __future__ import annotations

import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ood_lib.storage import (
    Arrays,
    cache_dir,
    make_folder,
    prefixed,
    read_cached,
    under,
    write_bundle,
)
from ood_lib.training.record import Record, load_weights, weights_of

VERSION = 2
SECONDS_BETWEEN_SAVES = 20.0


class Checkpoint:
    """One training's place in the cache. Without a key, nothing is read or written."""

    def __init__(self, key: str | None) -> None:
        self.finished: Path | None = None
        self.unfinished: Path | None = None
        if key is not None:
            folder = make_folder(cache_dir() / "models")
            self.finished = folder / f"{key}-v{VERSION}.safetensors"
            self.unfinished = folder / f"{key}-v{VERSION}.unfinished"
        self.saved_at = time.monotonic()

    def load_finished(self) -> Record | None:
        arrays = _read(self.finished)
        return Record.from_arrays(arrays) if arrays else None

    def resume(self, group: nn.Module, optimizer: torch.optim.Optimizer) -> Record | None:
        arrays = _read(self.unfinished)
        if not arrays:
            return None
        load_weights(group, under("group", arrays))
        state = optimizer.state_dict()
        for index, weight in enumerate(optimizer.param_groups[0]["params"]):
            if moments := under(f"optimizer{index}", arrays):
                state["state"][index] = {name: _like(weight, v) for name, v in moments.items()}
        optimizer.load_state_dict(state)
        return Record.from_arrays(arrays)

    def save_now_and_then(
        self, record: Record, group: nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        if self.unfinished is None or time.monotonic() - self.saved_at < SECONDS_BETWEEN_SAVES:
            return
        arrays = record.to_arrays() | prefixed("group", weights_of(group))
        for index, moments in optimizer.state_dict()["state"].items():
            arrays |= prefixed(
                f"optimizer{index}", {k: v.cpu().numpy() for k, v in moments.items()}
            )
        write_bundle(self.unfinished, "checkpoint", VERSION, {}, arrays)
        self.saved_at = time.monotonic()

    def finish(self, record: Record) -> None:
        if self.finished is not None and self.unfinished is not None:
            write_bundle(self.finished, "checkpoint", VERSION, {}, record.to_arrays())
            self.unfinished.unlink(missing_ok=True)


def _like(weight: torch.Tensor, moment: np.ndarray) -> torch.Tensor:
    """A fused optimiser walks flat memory, so a moment needs its weight's layout."""
    tensor = torch.tensor(moment)
    return torch.empty_like(weight).copy_(tensor) if tensor.shape == weight.shape else tensor


def _read(path: Path | None) -> Arrays | None:
    entry = None if path is None else read_cached(path, "checkpoint", VERSION)
    return None if entry is None else entry[1]
