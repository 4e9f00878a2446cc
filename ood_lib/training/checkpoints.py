"""What a training leaves behind, and the cache that keeps it, finished or not."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import nn

from ood_lib.support.cache import ONE_BATCH, keep_within_limit
from ood_lib.support.storage import (
    Arrays,
    cache_dir,
    make_folder,
    prefixed,
    read_cached,
    under,
    write_bundle,
)

VERSION = 3
SECONDS_BETWEEN_SAVES = 20.0
SHARE_FOR_SAVING = 0.02  # of the time: a large network is saved more rarely


def weights_of(module: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


@dataclass
class Record:
    """A training's curves, and the weights of its best epoch."""

    curves: dict[str, list[np.ndarray]] = field(default_factory=dict)  # one entry an epoch
    best_epoch: int = 0  # counted from 1; 0 while there is none
    weights: Arrays = field(default_factory=dict)
    file: str = ""  # in the cache, if it is kept

    @property
    def epochs(self) -> int:
        return len(self.curves.get("train_loss", ()))

    def add_epoch(self, measured: Arrays, network: nn.Module, stop_on: str) -> None:
        for name, value in measured.items():
            self.curves.setdefault(name, []).append(value)
        if self._last_is_best(stop_on):
            self.best_epoch, self.weights = self.epochs, weights_of(network)

    def _last_is_best(self, stop_on: str) -> bool:
        if not np.isfinite(self.curves["validation_loss"][-1]):
            return False
        if stop_on == "last" or not self.best_epoch:
            return True
        curve = self.curves[f"validation_{stop_on}"]
        last, best = curve[-1], curve[self.best_epoch - 1]
        return bool(last < best if stop_on == "loss" else last > best)

    def history(self) -> pd.DataFrame:
        """A row for each epoch."""
        names = sorted(self.curves.keys() - {"trajectory"})
        table = pd.DataFrame({name: np.stack(self.curves[name]) for name in names})
        table.insert(0, "epoch", table.index + 1)
        return table.assign(chosen=table["epoch"] == self.best_epoch)

    def to_arrays(self) -> Arrays:
        curves = prefixed("curves", {name: np.stack(curve) for name, curve in self.curves.items()})
        return curves | prefixed("best", self.weights) | {"best_epoch": np.array(self.best_epoch)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Record:
        curves = {name: list(curve) for name, curve in under("curves", arrays).items()}
        return cls(curves, int(arrays["best_epoch"]), under("best", arrays))


class Checkpoint:
    """One training's place in the cache. Without a key, nothing is read or written."""

    def __init__(self, key: str | None, is_for_one_batch: bool = False) -> None:
        self.key = key and key + ONE_BATCH * is_for_one_batch
        folder = cache_dir() / "models"
        if key:
            make_folder(folder)  # which fails now, and not after the training
        self.finished = folder / f"{self.key}-v{VERSION}.safetensors"
        self.unfinished = self.finished.with_suffix(".unfinished")
        self.saved_at, self.seconds_to_save = time.monotonic(), 0.0

    def load_finished(self) -> Record | None:
        entry = self.key and read_cached(self.finished, "checkpoint", VERSION)
        return Record.from_arrays(entry[1]) if entry else None

    def resume(self, network: nn.Module, optimizer: torch.optim.Optimizer) -> Record:
        """Put both where an interrupted training left them, if there was one."""
        entry = self.key and read_cached(self.unfinished, "checkpoint", VERSION)
        if not entry:
            return Record()
        _, arrays = entry
        load_weights(network, under("last", arrays))
        state = optimizer.state_dict()
        for index, weight in enumerate(optimizer.param_groups[0]["params"]):
            if moments := under(f"optimizer{index}", arrays):
                state["state"][index] = {name: _like(weight, v) for name, v in moments.items()}
        optimizer.load_state_dict(state)
        return Record.from_arrays(arrays)

    def save_now_and_then(
        self, record: Record, network: nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        started = time.monotonic()
        pause = SECONDS_BETWEEN_SAVES and max(
            SECONDS_BETWEEN_SAVES, self.seconds_to_save / SHARE_FOR_SAVING
        )
        if self.key and started - self.saved_at >= pause:
            arrays = record.to_arrays() | prefixed("last", weights_of(network))
            for index, moments in optimizer.state_dict()["state"].items():
                arrays |= {f"optimizer{index}/{k}": v.cpu().numpy() for k, v in moments.items()}
            write_bundle(self.unfinished, "checkpoint", VERSION, {}, arrays)
            self.saved_at = time.monotonic()
            self.seconds_to_save = self.saved_at - started

    def finish(self, record: Record) -> None:
        if self.key:
            write_bundle(self.finished, "checkpoint", VERSION, {}, record.to_arrays())
            self.unfinished.unlink(missing_ok=True)
            keep_within_limit(but=self.finished)


def _like(weight: torch.Tensor, moment: np.ndarray) -> torch.Tensor:
    """A fused optimiser walks flat memory, so a moment needs its weight's layout."""
    tensor = torch.tensor(moment)
    return torch.empty_like(weight).copy_(tensor) if tensor.shape == weight.shape else tensor
