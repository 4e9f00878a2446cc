"""What experiments will train, and which of their data are missing, before anything runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ood_lib.data.presence import why_missing
from ood_lib.detectors.ensemble import Ensemble
from ood_lib.detectors.reto import DEFAULT_MEMBERS, RETO
from ood_lib.detectors.shared.base import Detector
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.detectors.shared.trained import NetworkDetector
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.models.networks import NETWORKS
from ood_lib.runner.records import library_digest
from ood_lib.study.experiment import DATA_FIELDS, Experiment, settings_as_text
from ood_lib.support.cache import ONE_BATCH, entry_of
from ood_lib.support.device import arithmetic_of
from ood_lib.support.errors import InputError
from ood_lib.support.storage import cache_dir, digest, read_cached, write_bundle
from ood_lib.training.outside import checkpoint_path

OF_A_CLASSIFIER = ("batch_size", "augment", "recipe", "max_steps", "validation_share")
code_digest = functools.cache(library_digest)


class Training(NamedTuple):
    """The cache knows a training by its images. This knows it by names, and so needs no data."""

    name: str
    size: int  # in bytes; 0 for a network that is not ours


def trainings_of(experiment: Experiment, label: str, seed: int) -> list[Training]:
    """In the order in which ``fit`` runs them. Those that detectors share have one name."""
    detector = experiment.detector(label, seed)
    if not isinstance(detector, NetworkDetector):
        return []
    known = [getattr(experiment, n) for n in ("id_data", "train_size", "resize", "image_size")]
    common: list[Any] = [
        code_digest(),
        arithmetic_of(detector._device()),
        known,
        detector._model.name,
    ]
    common += [experiment.drawing_seed(seed), detector.seed]
    shared, own = _counts(detector)
    first_stage = detector.epochs, detector.learning_rate
    if isinstance(detector, TwoStageDetector):
        first_stage = detector.pretrain_epochs, detector.pretrain_rate
    classifier = [getattr(detector, name) for name in OF_A_CLASSIFIER]
    classifier += [first_stage, detector._model.backbone and detector.head]
    whole = [detector.name, settings_as_text(detector), experiment.outlier_name(label, detector)]
    if detector.needs_batch:  # of which a notebook may draw several from one setting
        whole += [getattr(experiment, name) for name in ("ood_data", *DATA_FIELDS)]
        whole.append(experiment.labels.get("batch"))
    names = [digest(common, classifier, member) for member in range(shared)]
    names += [digest(common, whole, member) for member in range(own)]
    return [Training(name, _size_of(detector._model.name)) for name in names]


def _counts(detector: NetworkDetector) -> tuple[int, int]:
    """Plain classifiers, and networks for this detector alone."""
    if not isinstance(detector, ClassifierDetector):
        return 0, 1
    if isinstance(detector, Ensemble):
        return detector.members, 0
    is_given = detector.checkpoint is not None or detector._is_trained()
    if not isinstance(detector, TwoStageDetector):
        return int(detector._trains() and not is_given), 0
    members = detector.members or DEFAULT_MEMBERS if isinstance(detector, RETO) else 1
    return int(detector._fine_tunes() and not is_given), members


@functools.cache
def _size_of(model: str) -> int:
    if (build := NETWORKS.get(model.removesuffix("-imagenet"))) is None:
        return 0
    with torch.device("meta"):
        return sum(weight.nbytes for weight in build((3, 32, 32), 10).parameters())


def note_finished(trainings: Sequence[Training], detector: Detector, scores: str | None) -> None:
    """Leave a note of the files in the cache that make each training needless."""
    for training, file in zip(trainings, getattr(detector, "_files", ()), strict=False):
        if file and not is_cached(training):
            files = [
                f"models/{file}",
                *([f"scores/{scores}"] if ONE_BATCH in file and scores else []),
            ]
            write_bundle(entry_of("scores", [training.name]), "note", 1, {"files": files}, {})


def is_cached(training: Training) -> bool:
    note = read_cached(entry_of("scores", [training.name]), "note", 1)
    return note is not None and any((cache_dir() / name).is_file() for name in note[0]["files"])


def missing_for(
    experiment: Experiment, label: str, missing: Callable[[str], str | None]
) -> dict[str, str]:
    """Of all that one detector needs in an experiment, what is absent and where to get it."""
    detector = experiment.detector(label, experiment.seeds[0])
    names = [experiment.outlier_name(label, detector)]
    names += [] if experiment.prepared else [experiment.id_data, experiment.ood_data]
    found = {name: missing(name) for name in names if name}
    if checkpoint := getattr(detector, "checkpoint", None):
        try:
            checkpoint_path(checkpoint)
        except InputError as error:
            found["a checkpoint"] = str(error)
    return {name: reason for name, reason in found.items() if reason}


def at_hand(experiments: Sequence[Experiment]) -> tuple[list[Experiment], dict[str, str]]:
    """The experiments without the detectors whose data cannot be had, and what is missing."""
    look_up = functools.cache(functools.partial(why_missing, fetch=True))
    kept = []
    missing: dict[str, str] = {}
    for experiment in experiments:
        lacks = {label: missing_for(experiment, label, look_up) for label in experiment.detectors}
        missing |= {name: reason for each in lacks.values() for name, reason in each.items()}
        detectors = {label: experiment.detectors[label] for label in lacks if not lacks[label]}
        if detectors or not lacks:
            kept.append(experiment.changed({"detectors": detectors}))
    if missing and not kept:
        raise InputError(" ".join(dict.fromkeys(missing.values())))
    return kept, missing


def dry_run(experiments: Sequence[Experiment], parameters: dict[str, Any]) -> dict[str, Any]:
    """What ``ood-lib run --dry-run`` prints. ``parameters`` may name further data."""
    look_up = functools.cache(functools.partial(why_missing, fetch=False))
    reasons = [
        look_up(v) for k, v in parameters.items() if k.endswith("_data") and isinstance(v, str)
    ]
    trainings: set[Training] = set()
    for experiment in experiments:
        for label in experiment.detectors:
            reasons += missing_for(experiment, label, look_up).values()
            trainings.update(
                t for s in experiment.seeds for t in trainings_of(experiment, label, s)
            )
    to_do = [training for training in trainings if not is_cached(training)]
    return {
        "trainings": len(trainings) if experiments else None,
        "cached": len(trainings) - len(to_do),
        "bytes": sum(training.size for training in to_do),
        "missing": list(dict.fromkeys(filter(None, reasons))),
    }
