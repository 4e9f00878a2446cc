"""The loop under every experiment: ``measure`` for each of ``each_seed(experiments_of(...))``."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np

from ood_lib.data.names import parse_name
from ood_lib.data.settings import Setting
from ood_lib.detectors.reto import RETO, STATISTICS
from ood_lib.detectors.shared.base import Detector
from ood_lib.detectors.shared.classifiers import ClassifierDetector
from ood_lib.detectors.shared.two_stage import TwoStageDetector
from ood_lib.metrics import all_metrics
from ood_lib.models.inference import running_each_image_once
from ood_lib.models.networks import NETWORKS
from ood_lib.study.experiment import (
    DATA_FIELDS,
    PARAMETERS,
    Experiment,
    as_list,
    as_mapping,
    each_name,
    settings_as_text,
)
from ood_lib.study.planning import code_digest, note_finished, trainings_of
from ood_lib.support.cache import cached, entry_of
from ood_lib.support.device import arithmetic_of
from ood_lib.support.errors import InputError
from ood_lib.support.plugins import is_ours
from ood_lib.support.progress import with_progress
from ood_lib.support.storage import digest
from ood_lib.training.augment import AUGMENTATIONS
from ood_lib.training.outside import checkpoint_path
from ood_lib.training.task import STOPPING_RULES


@dataclass
class Measurement:
    """What ``measure`` returns. ``scores`` and ``fitted`` are by the detector's name."""

    setting: Setting
    rows: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: dict[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """It may be sent from a worker to a machine without a GPU."""
        for detector in self.fitted.values():
            for network in getattr(detector, "networks_", ()):
                network.cpu()
        return vars(self)


@running_each_image_once()
def measure(
    experiment: Experiment, seed: int, setting: Setting | None = None, keep_fitted: bool = False
) -> Measurement:
    """Fit each of the experiment's detectors with one seed, and score the batch.

    Parameters
    ----------
    experiment : Experiment
        The data, the detectors and how they train.
    seed : int
        Draws the images and starts the trainings.
    setting : Setting, optional
        Images to use in place of those that the seed draws.
    keep_fitted : bool
        Whether to return the fitted detectors too, which hold their networks in memory.

    Returns
    -------
    Measurement
        The ``setting``, the ``scores`` by detector, and ``rows`` for a table: one for each
        detector, with the experiment's labels, all metrics, the ``detector_settings`` that it
        really had, and the setting's ``data_note``.

    Examples
    --------
    >>> found = measure(Experiment("digits:0-4", "digits:5-9", detectors=["knn"]), seed=0)
    >>> found.rows[0]["auroc"] > 0.9
    True
    """
    is_as_named = setting is None and experiment.prepared is None
    found = Measurement(setting := setting or experiment.setting(seed))
    for name in experiment.detectors:
        detector, started = experiment.detector(name, seed), time.perf_counter()
        outliers = experiment.outlier_name(name, detector)
        outliers = outliers or ("photos" if detector.outliers is None else "your own")
        experiment.give_outliers(name, detector, setting)
        given = _given_network(detector)
        key, fit = _key_of_scores(detector, given, setting), partial(_outcome, detector, setting)
        outcome = cached("scores", [key], fit) if key and not keep_fitted else fit()
        if is_as_named:
            file = key and entry_of("scores", [key]).name
            note_finished(trainings_of(experiment, name, seed), detector, file)
        found.scores[name] = outcome["scores"]
        row = experiment.describe(name, detector, setting)
        row |= all_metrics(setting.is_ood, outcome["scores"])
        row["id_accuracy"] = outcome["id_accuracy"]
        row["seconds"] = round(time.perf_counter() - started, 2)
        if detector.needs_outliers:
            row |= {"outliers": outliers, "is_oracle": experiment.is_oracle(name, detector)}
        if given:
            row["given_network"] = given
        row["detector_settings"] = outcome["settings"]
        found.rows.append(row | {"data_note": setting.note})
        if keep_fitted:
            found.fitted[name] = detector
    return found


def measured_rows(experiment: Experiment, seed: int) -> list[dict[str, Any]]:
    return measure(experiment, seed).rows


def _outcome(detector: Detector, setting: Setting) -> dict[str, Any]:
    return {
        "scores": fit_on(detector, setting).ood_score(setting.test_images),
        "id_accuracy": _known_accuracy(detector, setting),
        "settings": settings_as_text(detector),
    }


def _key_of_scores(detector: Detector, given: str | None, setting: Setting) -> str | None:
    """For networks that learn one batch, which the cache drops first. None with a user's code."""
    if not isinstance(detector, TwoStageDetector) or detector.model not in NETWORKS:
        return None
    parts = [
        type(detector),
        AUGMENTATIONS.get((detector.recipe or {}).get("augmentation", ""), digest),
    ]
    is_plain = not isinstance(detector, RETO) or (
        detector.statistic in STATISTICS
        and detector.stop_on in STOPPING_RULES
        and not detector.validation
    )
    if not (
        is_plain and all(map(is_ours, parts)) and isinstance(detector.outliers, np.ndarray | None)
    ):
        return None
    code = code_digest(), arithmetic_of(detector._device()), given
    labels = setting.train_labels.tolist(), setting.test_labels.tolist(), setting.is_ood
    images = setting.train_images, setting.test_images, detector.outliers
    return digest(code, detector.name, settings_as_text(detector), labels, *images)


def fit_on(detector: Any, setting: Setting) -> Any:
    return detector.fit(setting.train_images, setting.train_labels, unlabeled=setting.test_images)


def _given_network(detector: Detector) -> str | None:
    """Stands for a classifier that was trained elsewhere, so that tables can count each once."""
    if checkpoint := getattr(detector, "checkpoint", None):
        return digest(np.fromfile(checkpoint_path(checkpoint), np.uint8))[:12]
    module = detector._model.module
    if isinstance(detector, ClassifierDetector) and module is not None and detector._is_trained():
        weights = (weight.float().numpy(force=True) for weight in module.parameters())
        return digest(*weights)[:12]
    return None


def _known_accuracy(detector: Detector, setting: Setting) -> float:
    if not (isinstance(detector, ClassifierDetector) and detector.networks_):
        return np.nan
    is_right = detector.predict(setting.test_images) == setting.test_labels
    return float(is_right[~setting.is_ood].mean())


def rescored(
    row: Mapping[str, Any], is_ood: np.ndarray, scores: np.ndarray, **columns: Any
) -> dict[str, Any]:
    """A copy of a row of ``measure``, with the metrics of other scores and further columns."""
    origin = {name: row[name] for name in row if name not in ("id_accuracy", "seconds")}
    batch = {"test_size": len(is_ood), "ood_ratio": round(float(is_ood.mean()), 4)}
    return origin | batch | all_metrics(is_ood, scores) | columns


def part_of(setting: Setting, rows: np.ndarray) -> Setting:
    """The same training set, with these rows of the batch."""
    names = ("test_images", "test_labels", "is_ood")
    return replace(setting, **{name: getattr(setting, name)[rows] for name in names})


def each_seed(experiments: Sequence[Experiment]) -> Iterator[tuple[Experiment, int]]:
    """Each experiment with each of its seeds, under a progress bar.

    Parameters
    ----------
    experiments : list of Experiment
        All are checked before the first is given out, so that a mistake costs no training.

    Yields
    ------
    experiment, seed
        The arguments of ``measure``.

    Examples
    --------
    >>> experiment = Experiment("digits:0-4", "digits:5-9", seeds=[3, 4], detectors=["knn"])
    >>> [seed for _, seed in each_seed([experiment])]
    [3, 4]
    """
    check_detectors_are_named(experiments)
    yield from with_progress(checked_runs(experiments), "settings", "setting")


def checked_runs(experiments: Sequence[Experiment]) -> list[tuple[Experiment, int]]:
    check_ahead(experiments)
    return [(experiment, seed) for experiment in experiments for seed in experiment.seeds]


def check_detectors_are_named(experiments: Sequence[Experiment]) -> None:
    if not all(experiment.detectors for experiment in experiments):
        raise InputError("detectors is empty. Name at least one, as in [reto, knn].")


def check_ahead(experiments: Sequence[Experiment]) -> None:
    """Refuse a wrong setting or missing data in any experiment, before the first one trains."""
    # All names first: they are quick to check.
    made = [
        {name: each.detector(name, each.seeds[0]) for name in each.detectors}
        for each in experiments
    ]
    loaded = set()
    for experiment, detectors in zip(experiments, made, strict=True):
        if experiment.prepared is not None or not (experiment.id_data and experiment.ood_data):
            _check_data(experiment, detectors)
            continue
        outliers = {experiment.outlier_name(*pair) or "" for pair in detectors.items()}
        names = [experiment.id_data, experiment.ood_data, *sorted(outliers)]
        sizes = [getattr(experiment, name) for name in ("members", "checkpoint", *DATA_FIELDS)]
        # One corruption stands for the others, whose names alone are checked.
        kind = str([[replace(parse_name(n), text="", corruption=None) for n in names], sizes])
        if kind not in loaded:
            loaded.add(kind)
            _check_data(experiment, detectors)


def _check_data(experiment: Experiment, detectors: Mapping[str, Detector]) -> None:
    setting = experiment.setting()
    for name, detector in detectors.items():
        experiment.give_outliers(name, detector, setting)
        if isinstance(detector, ClassifierDetector) and detector.checkpoint is not None:
            checkpoint_path(detector.checkpoint)
        if isinstance(detector, RETO):
            detector._member_count(len(np.unique(setting.train_labels)))


def experiments_of(shared: Experiment, settings: Any) -> list[Experiment]:
    """One experiment for each of ``settings``, which changes ``shared`` for itself alone.

    Parameters
    ----------
    shared : Experiment
        What the settings have in common.
    settings : list of dict or Setting
        A dict holds arguments of ``Experiment``, and perhaps a ``name`` and a ``group``. Its
        ``ood_data`` may be a list, and ``+all@5`` in it stands for each corruption.

    Returns
    -------
    list of Experiment

    Examples
    --------
    >>> settings = [{"ood_data": ["digits:5-9", "photos"], "epochs": 2}]
    >>> [each.ood_data for each in experiments_of(Experiment("digits:0-4"), settings)]
    ['digits:5-9', 'photos']
    """
    entries = [settings] if isinstance(settings, Mapping) else as_list(settings)
    if not entries:
        raise InputError("settings is empty. Give one, as in [{id_data: A, ood_data: B}].")
    experiments = []
    for given in entries:
        is_prepared = isinstance(given, Setting)
        entry = {"prepared": given} if is_prepared else as_mapping("Each of settings", given)
        name = entry.pop("name", None)
        group = {"group": str(entry.pop("group") or "")} if "group" in entry else {}
        experiment = shared.changed(entry)
        if not experiment.id_data or not experiment.ood_data:
            raise InputError("A setting lacks id_data or ood_data. Give both in each.")
        for ood_data in each_name(experiment.ood_data):
            data = {"id_data": str(experiment.id_data), "ood_data": ood_data}
            label = str(name or f"{experiment.id_data} against {ood_data}")
            experiments.append(experiment.changed(data, setting=label, **group))
    return _told_apart(experiments)


def _told_apart(experiments: list[Experiment]) -> list[Experiment]:
    """Label the experiments so that no table averages two of them as if they were seeds.

    Those on the same data get a ``condition``, such as "epochs=5". Those that share a name get
    a longer one, with the data or the condition in which they differ.
    """
    differing: dict[Any, set[str]] = {experiment.id_data: set() for experiment in experiments}
    compared = set(PARAMETERS) - {"seeds", "detectors"}
    for one, other in combinations(experiments, 2):
        if (one.id_data, one.ood_data) == (other.id_data, other.ood_data):
            differing[one.id_data] |= {n for n in compared if getattr(one, n) != getattr(other, n)}

    def marks(experiment: Experiment) -> list[Any]:
        names = sorted(differing[experiment.id_data])
        condition = ", ".join(f"{name}={getattr(experiment, name)}" for name in names)
        return [experiment.id_data, experiment.ood_data, condition]

    told = []
    for experiment in experiments:
        name, own = experiment.labels["setting"], marks(experiment)
        namesakes = [marks(other) for other in experiments if other.labels["setting"] == name]
        telling = [mark for mark in own if mark and any(mark not in other for other in namesakes)]
        condition = {"condition": own[-1]} if any(differing.values()) else {}
        told.append(experiment.changed({}, setting=", ".join([name, *telling]), **condition))
    return told


def with_variations(experiments: Sequence[Experiment], variations: Any) -> list[Experiment]:
    """Each experiment under each of ``variations``, a mapping from a name to changed parameters.

    A checkpoint is for one data set, so ``{id_data}`` in its path stands for that name.
    """
    if "base" not in as_mapping("variations", variations):
        raise InputError("variations lacks the one to compare with. Add 'base: {}'.")
    varied = []
    for (name, entry), experiment in product(variations.items(), experiments):
        changes = as_mapping(f"The variation {name}", entry)
        if given := changes.get("checkpoint"):
            checkpoint = dict(given) if isinstance(given, Mapping) else {"path": given}
            path = str(checkpoint.get("path")).replace("{id_data}", str(experiment.id_data))
            changes["checkpoint"] = checkpoint | {"path": path}
        varied.append(experiment.changed(changes, variation=str(name)))
    return varied
