"""What a training leaves behind: its curves, and each member's best weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from ood_lib.errors import check_choice, check_count
from ood_lib.storage import Arrays, prefixed, under

STOPPING_RULES = ("loss", "accuracy", "last")


def check_stopping(stop_on: str, patience: int | None) -> None:
    check_choice("stop_on", stop_on, STOPPING_RULES)
    if patience is not None:
        check_count("patience", patience)


def weights_of(module: nn.Module) -> Arrays:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


@dataclass
class Record:
    curves: dict[str, list[np.ndarray]]  # name -> epoch -> (members, ...)
    stopped: list[int]  # each member's chosen epoch, counted from 1; 0 while there is none
    weights: list[Arrays]

    @classmethod
    def empty(cls, members: int) -> Record:
        return cls({}, [0] * members, [{} for _ in range(members)])

    @property
    def epochs(self) -> int:
        return len(self.curves.get("train_loss", ()))

    def out_of_patience(self, patience: int | None) -> bool:
        return not self._still_watched(patience)

    def _still_watched(self, patience: int | None) -> list[int]:
        waits = enumerate(self.epochs - stopped for stopped in self.stopped)
        return [member for member, waited in waits if patience is None or waited < patience]

    def add_epoch(
        self, curves: Arrays, networks: Sequence[nn.Module], stop_on: str, patience: int | None
    ) -> None:
        # A member that trains on beside others ends where it would have ended alone.
        watched = self._still_watched(patience)
        for name, values in curves.items():
            self.curves.setdefault(name, []).append(values)
        for member in watched:
            if self._is_best_so_far(member, stop_on):
                self.stopped[member] = self.epochs
                self.weights[member] = weights_of(networks[member])

    def _is_best_so_far(self, member: int, stop_on: str) -> bool:
        if not np.isfinite(self.curves["validation_loss"][-1][member]):
            return False
        if stop_on == "last" or not self.stopped[member]:
            return True
        curve = self.curves[f"validation_{stop_on}"]
        now, best = curve[-1][member], curve[self.stopped[member] - 1][member]
        return bool(now < best if stop_on == "loss" else now > best)

    def restore(self, networks: Sequence[nn.Module]) -> None:
        for network, weights in zip(networks, self.weights, strict=True):
            load_weights(network, weights)
            network.eval()

    def to_arrays(self) -> Arrays:
        arrays = prefixed("curves", {name: np.stack(curve) for name, curve in self.curves.items()})
        for member, weights in enumerate(self.weights):
            arrays |= prefixed(f"member{member}", weights)
        return arrays | {"stopped": np.array(self.stopped)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Record:
        stopped = arrays["stopped"].tolist()
        curves = {name: list(curve) for name, curve in under("curves", arrays).items()}
        return cls(curves, stopped, [under(f"member{k}", arrays) for k in range(len(stopped))])
