"""RETO on points in the plane, where every decision boundary can be drawn."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.reto import RETO, disagreement
from ood_lib.metrics import auroc
from ood_lib.support.errors import check_choice, check_seed

EDGE = 4.0  # the plane runs from -EDGE to EDGE
AXIS = np.linspace(-EDGE, EDGE, 81)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=2).reshape(-1, 2).astype(np.float32)
TRAIN_POINTS, BATCH_KNOWN, BATCH_UNKNOWN = 300, 45, 30
BATCH_SIZE = 512  # more than there are points, so an epoch is one step
EPOCHS, VANILLA_EPOCHS = 500, 60
FILM_FRAMES = 36

Sampler = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _blobs(*centres: tuple[float, float]) -> Sampler:
    return lambda labels, random: random.normal(np.array(centres)[labels], 0.45)


def _moons(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    angle, side = random.uniform(0, math.pi, len(labels)), 1 - 2 * labels[:, None]
    arc = np.stack([2 * np.cos(angle) - 1, 2 * np.sin(angle) - 0.4], axis=1)
    return random.normal(side * arc - (0, 0.8), 0.2)


def _ring(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    angle = (labels + random.uniform(0.1, 0.9, len(labels))) * 2 * math.pi / 5
    return random.normal(2.7 * np.stack([np.cos(angle), np.sin(angle)], axis=1), 0.22)


@dataclass(frozen=True)
class Arrangement:
    classes: int
    sample: Sampler
    unknown_at: tuple[float, float]


ARRANGEMENTS = {
    "three blobs": Arrangement(3, _blobs((-2.4, 0.2), (0.0, -2.4), (1.6, 0.2)), (2.8, 2.8)),
    "two blobs": Arrangement(2, _blobs((-2.3, -1.2), (0.5, -1.2)), (2.2, 2.2)),
    "moons": Arrangement(2, _moons, (-2.6, 2.8)),
    "ring of five": Arrangement(5, _ring, (0.0, 0.0)),
}
# For each model class: how to build it for so many classes, and its learning rate.
MODELS: dict[str, tuple[Callable[[int], nn.Module], float]] = {
    "linear": (lambda classes: nn.Linear(2, classes), 0.1),
    "network": (lambda classes: WavyNetwork(classes), 0.01),
}


class _SilentAtFirst(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class WavyNetwork(nn.Module):
    """One hidden layer, over the coordinates and faint sine waves of them.

    On two coordinates alone, a network needs thousands of steps to memorise single points. The
    waves (Fourier features) let it do so in hundreds, as a network on images does.
    """

    waves: torch.Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("waves", 7 * torch.randn(2, 32, generator=generator))
        self.coarse, self.fine = nn.Linear(2, 64), _SilentAtFirst(64, 64, bias=False)
        self.classifier = nn.Linear(64, classes)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        phases = points @ self.waves
        ripples = 0.02 * torch.cat([phases.sin(), phases.cos()], dim=1)
        return self.classifier((self.coarse(points) + self.fine(ripples)).relu())


@dataclass(frozen=True)
class Scene:
    """Labelled points, and a batch. ``is_ood`` is for measuring and drawing only."""

    train: np.ndarray
    labels: np.ndarray
    batch: np.ndarray
    is_ood: np.ndarray

    @property
    def classes(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def probes(self) -> np.ndarray:
        return np.concatenate([self.batch, GRID])


def make_scene(data: str, unknown_at: tuple[float, float] | None = None, seed: int = 0) -> Scene:
    """Moving the unknown cluster moves no other point."""
    check_choice("data", data, ARRANGEMENTS)
    check_seed(seed)
    arranged, random = ARRANGEMENTS[data], np.random.default_rng(seed)
    labels = np.arange(TRAIN_POINTS + BATCH_KNOWN) % arranged.classes
    known = arranged.sample(labels, random)
    unknown = random.normal(unknown_at or arranged.unknown_at, 0.35, (BATCH_UNKNOWN, 2))
    points = np.concatenate([known, unknown]).astype(np.float32)
    is_ood = np.arange(BATCH_KNOWN + BATCH_UNKNOWN) >= BATCH_KNOWN
    return Scene(points[:TRAIN_POINTS], labels[:TRAIN_POINTS], points[TRAIN_POINTS:], is_ood)


@dataclass(frozen=True)
class Opinions:
    """The members' softmax outputs on a scene's probes, as (members, probes, classes)."""

    scene: Scene
    outputs: np.ndarray

    def of_first(self, members: int) -> Opinions:
        return Opinions(self.scene, self.outputs[:members])

    @property
    def on_batch(self) -> np.ndarray:
        return self.outputs[:, : len(self.scene.batch)]

    @property
    def on_grid(self) -> np.ndarray:
        """(members, y, x, classes)."""
        flat = self.outputs[:, len(self.scene.batch) :]
        return flat.reshape(len(flat), len(AXIS), len(AXIS), -1)

    @property
    def disputed(self) -> np.ndarray:
        """For each point of the batch, whether two members predict different classes."""
        votes = self.on_batch.argmax(axis=2)
        return (votes != votes[0]).any(axis=0)

    def measures(self) -> dict[str, float]:
        is_ood, disputed = self.scene.is_ood, self.disputed
        return {
            "auroc": auroc(is_ood, disagreement(self.on_batch)),
            "unknown_disputed": float(disputed[is_ood].mean()),
            "known_disputed": float(disputed[~is_ood].mean()),
        }


def fit(
    kind: type[RETO] | type[Ensemble], scene: Scene, module: nn.Module, rate: float, **settings: Any
) -> Any:
    """One member for each class, by default on the CPU: at this size any other device is slower."""
    settings = {"reset_weights": True, "device": "cpu", **settings}
    detector = kind(module, scene.classes, learning_rate=rate, batch_size=BATCH_SIZE, **settings)
    return detector.fit(scene.train, scene.labels, unlabeled=scene.batch)


def opinions_of(detector: Any, scene: Scene) -> Opinions:
    return Opinions(scene, detector.member_probabilities(scene.probes))


class _Filmed(nn.Sequential):
    """Keeps a module's outputs on the probes after the wanted epochs, as it starts to validate."""

    def __init__(self, module: nn.Module, probes: np.ndarray, wanted: Collection[int]) -> None:
        super().__init__(module)
        self.probes, self.wanted, self.epoch = torch.from_numpy(probes), wanted, 0
        self.frames: dict[int, np.ndarray] = {}

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        if self.training:
            self.epoch += 1
        elif self.epoch in self.wanted:
            self.frames[self.epoch] = self[0](self.probes).detach().softmax(1).numpy()
        return self[0](points)


@dataclass(frozen=True)
class Film:
    """One RETO training, epoch by epoch, and a vanilla ensemble to compare it with."""

    frames: dict[int, Opinions]
    validation_loss: np.ndarray  # (members, epochs)
    vanilla: Opinions

    def stopping_epoch(self, members: int) -> int:
        """The kept epoch at which these members' mean validation loss is lowest."""
        loss = self.validation_loss[:members].mean(axis=0)
        return min(self.frames, key=lambda epoch: loss[epoch - 1])


def film_epochs(epochs: int) -> list[int]:
    """Closest together at the start, where most happens."""
    return sorted(set(np.geomspace(1, epochs, FILM_FRAMES).round().astype(int).tolist()))


def film(scene: Scene, model: str, epochs: int, seed: int = 0) -> Film:
    (build, rate), wanted = MODELS[model], film_epochs(epochs)
    filmed = _Filmed(build(scene.classes), scene.probes, wanted)
    reto = fit(RETO, scene, filmed, rate, epochs=epochs, stop_on="last", seed=seed)
    vanilla = fit(Ensemble, scene, build(scene.classes), rate, epochs=VANILLA_EPOCHS, seed=seed)
    films = [member.module.frames for member in reto.networks_]
    frames = {epoch: Opinions(scene, np.stack([each[epoch] for each in films])) for epoch in wanted}
    loss = reto.history_.pivot(index="member", columns="epoch", values="validation_loss")
    return Film(frames, loss.to_numpy(), opinions_of(vanilla, scene))
