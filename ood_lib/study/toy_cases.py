"""Figures 2 to 4 of the RETO paper, which are cartoons there, with trained models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.reto import RETO
from ood_lib.errors import InputError, check_count
from ood_lib.storage import cache_dir, digest, read_cached, write_bundle
from ood_lib.study import toy
from ood_lib.study.experiment import as_list
from ood_lib.training import checkpoints

CACHE_VERSION = 1
EARLY_EPOCHS = 150  # enough to pass the stopping point


@dataclass(frozen=True)
class ToyEnsemble:
    title: str
    detector: str
    model: str


@dataclass(frozen=True)
class Illustration:
    """Ensembles on the two blobs, with the unknown cluster in one place."""

    place: str
    unknown_at: tuple[float, float]
    ensembles: Sequence[ToyEnsemble]


FIGURES = {
    2: Illustration("a cluster between them", (-0.9, 2.6), [ToyEnsemble("RETO", "reto", "linear")]),
    3: Illustration(
        "a cluster above one",
        (2.2, 2.2),
        [
            ToyEnsemble("vanilla ensemble", "ensemble", "network"),
            ToyEnsemble("RETO, stopped early", "reto", "network"),
            ToyEnsemble("RETO, never stopped", "reto-unregularised", "network"),
        ],
    ),
    4: Illustration(
        "a cluster behind one",
        (3.0, -1.2),
        [
            ToyEnsemble("linear members", "reto", "linear"),
            ToyEnsemble("small networks", "reto", "network"),
        ],
    ),
}


@dataclass(frozen=True)
class Illustrations:
    """``figures`` holds the first seed's ensembles, by figure number and title."""

    results: pd.DataFrame
    figures: dict[int, dict[str, toy.Opinions]]

    def summary(self) -> pd.DataFrame:
        """Means and standard deviations over the seeds."""
        ensembles = self.results.groupby(["figure", "detector", "model"], sort=False)
        table = ensembles[["unknown_disputed", "known_disputed", "auroc"]].agg(["mean", "std"])
        table.columns = [name + "_sd" * (kind == "std") for name, kind in table.columns]
        return table.round(3)


def _trained(ensemble: ToyEnsemble, scene: toy.Scene, epochs: int, seed: int) -> toy.Opinions:
    kind = Ensemble if ensemble.detector == "ensemble" else RETO
    settings: dict[str, Any] = {"epochs": toy.VANILLA_EPOCHS}
    if kind is RETO:
        regularised = ensemble.detector == "reto"
        settings["epochs"] = min(epochs, EARLY_EPOCHS) if regularised else epochs
        # Linear members need no early stop: their model class is the regulariser.
        settings["stop_on"] = "loss" if regularised and ensemble.model != "linear" else "last"
    build, rate = toy.MODELS[ensemble.model]
    detector = toy.fit(kind, scene, build(scene.classes), rate, seed=seed, **settings)
    return toy.opinions_of(detector, scene)


def _cached(ensemble: ToyEnsemble, scene: toy.Scene, epochs: int, seed: int) -> toy.Opinions:
    """The checkpoint cache cannot see a module's code. Here the code is known, and in the key."""
    code = [Path(file).read_text("utf-8") for file in (toy.__file__, __file__)]
    settings = [asdict(ensemble), epochs, seed, checkpoints.VERSION, torch.__version__]
    path = cache_dir() / "toy" / f"{digest(scene.train, scene.batch, code, settings)}.safetensors"
    if entry := read_cached(path, "toy ensemble", CACHE_VERSION):
        return toy.Opinions(scene, entry[1]["outputs"])
    opinions = _trained(ensemble, scene, epochs, seed)
    write_bundle(path, "toy ensemble", CACHE_VERSION, {}, {"outputs": opinions.outputs})
    return opinions


def illustrate(seeds: Sequence[int], epochs: int = toy.EPOCHS) -> Illustrations:
    """A seed draws the points and the initial weights. Every ensemble is scored by disagreement."""
    check_count("epochs", epochs)
    if not (seeds := as_list(seeds)):
        raise InputError("seeds is empty. Give at least one, as in [0].")
    rows, figures = [], {number: dict[str, toy.Opinions]() for number in FIGURES}
    for seed in seeds:
        for number, figure in FIGURES.items():
            scene = toy.make_scene("two blobs", figure.unknown_at, seed)
            origin = {"figure": number, "id_data": "two blobs", "ood_data": figure.place}
            for ensemble in figure.ensembles:
                opinions = _cached(ensemble, scene, epochs, seed)
                figures[number].setdefault(ensemble.title, opinions)
                method = {"detector": ensemble.detector, "model": ensemble.model, "seed": seed}
                rows.append(origin | method | opinions.measures())
    return Illustrations(pd.DataFrame(rows), figures)
