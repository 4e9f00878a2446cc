"""Many detectors on many settings, as one tidy table."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from ood_lib.data.corruptions import CORRUPTIONS
from ood_lib.data.names import parse_name
from ood_lib.data.settings import Setting
from ood_lib.detectors.base import Detector
from ood_lib.detectors.classifiers import ClassifierDetector
from ood_lib.detectors.reto import RETO
from ood_lib.errors import InputError
from ood_lib.progress import progress_bar
from ood_lib.study.experiment import DATA_FIELDS, Experiment, as_list, as_mapping
from ood_lib.training.outside import checkpoint_path

EVERY_CORRUPTION = "+all@"
CONDITION = "condition"  # a column, where settings share their data: what tells them apart


@dataclass(frozen=True)
class Case:
    """One setting, the detectors to run on it, and columns that say what is special about it."""

    experiment: Experiment
    detectors: Sequence[str]
    labels: Mapping[str, Any] = field(default_factory=dict)

    def changed(self, changes: Mapping[str, Any], **labels: Any) -> Case:
        return Case(self.experiment.changed(changes), self.detectors, {**self.labels, **labels})

    def setting(self, seed: int | None = None) -> Setting:
        with quiet_about_partial_data():
            return self.experiment.setting(seed)


@dataclass(frozen=True)
class Measured:
    results: pd.DataFrame
    note: str  # on partial, generated and stand-in data

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Any]], notes: Iterable[str]) -> Measured:
        results = pd.DataFrame(list(rows))
        if "id_accuracy" in results:
            results = results.astype({"id_accuracy": float})
        parts = (part for note in notes for part in note.split("; ") if part)
        return cls(results, "; ".join(dict.fromkeys(parts)))

    def __add__(self, other: Measured) -> Measured:
        rows = pd.concat([self.results, other.results], ignore_index=True)
        return replace(Measured.of([], [self.note, other.note]), results=rows)


def cases_of(parameters: Mapping[str, Any], settings: Any = None) -> list[Case]:
    """One case for each entry of ``settings``, which changes parameters for itself alone.

    An entry may have a ``name``. Its ``ood_data`` may be a list, and ``+all@5`` in it stands for
    each corruption in turn.
    """
    experiment = Experiment.from_parameters(parameters)
    settings = parameters["settings"] if settings is None else settings
    entries = [settings] if isinstance(settings, Mapping) else as_list(settings)
    if not entries:
        raise InputError("settings is empty. Give one, as in [{id_data: A, ood_data: B}].")
    cases = []
    for entry in (as_mapping("Each of settings", entry) for entry in entries):
        name, detectors = entry.pop("name", None), entry.pop("detectors", parameters["detectors"])
        if not (detectors := list(dict.fromkeys(as_list(detectors)))):
            raise InputError("detectors is empty. Name at least one, as in [reto, knn].")
        for ood_data in _each_name(entry.pop("ood_data", experiment.ood_data)):
            changed = experiment.changed(entry | {"ood_data": ood_data})
            if not changed.id_data or not ood_data:
                raise InputError("A setting lacks id_data or ood_data. Give both in each.")
            label = name or f"{changed.id_data} against {ood_data}"
            cases.append(Case(changed, detectors, {"setting": str(label)}))
    return _told_apart(cases)


def _told_apart(cases: list[Case]) -> list[Case]:
    """So that no table averages two settings as if they were seeds.

    Those on the same data get a condition, and those under one name get longer names.
    """
    differing: dict[str, set[str]] = {case.experiment.id_data: set() for case in cases}
    names = [each.name for each in fields(Experiment) if each.name not in ("seeds", "labels")]
    for one, other in combinations((vars(case.experiment) for case in cases), 2):
        if (one["id_data"], one["ood_data"]) == (other["id_data"], other["ood_data"]):
            differing[one["id_data"]] |= {name for name in names if one[name] != other[name]}
    marks = []
    for values in (vars(case.experiment) for case in cases):
        changes = (f"{name}={values[name]}" for name in sorted(differing[values["id_data"]]))
        marks.append((values["id_data"], values["ood_data"], ", ".join(changes)))
    labels, told = [case.labels["setting"] for case in cases], []
    for case, label, mark in zip(cases, labels, marks, strict=True):
        namesakes = [other for other, name in zip(marks, labels, strict=True) if name == label]
        telling = (part for at, part in enumerate(mark) if any(part != n[at] for n in namesakes))
        condition = {CONDITION: mark[-1]} if any(differing.values()) else {}
        told.append(
            case.changed({}, setting=", ".join([label, *filter(None, telling)]), **condition)
        )
    return told


def with_condition(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """For a table that names its rows by ``column``, which then holds the condition too."""
    if CONDITION not in results:
        return results
    names = results[column] + ", " + results[CONDITION].fillna("")
    return results.assign(**{column: names.str.removesuffix(", ")})


def condition_of(results: pd.DataFrame) -> list[str]:
    """The further key that a grouping by the data's names needs."""
    return [CONDITION] if CONDITION in results else []


def _each_name(names: Any) -> Iterator[str]:
    for name in map(str, names if isinstance(names, list) else [names]):
        kinds = CORRUPTIONS if EVERY_CORRUPTION in name else [""]
        yield from (name.replace(EVERY_CORRUPTION, f"+{kind}@") for kind in kinds)


def check(cases: Sequence[Case], data: bool = True) -> None:
    """Refuse a wrong setting or missing data before the first case trains."""
    # All names first: they are quick to check.
    made = [{name: case.experiment.detector(name, 0) for name in case.detectors} for case in cases]
    loaded = set()
    for case, detectors in zip(cases, made, strict=True) if data else ():
        experiment = case.experiment
        outliers = {experiment.outlier_name(*pair) or "" for pair in detectors.items()}
        names = [experiment.id_data, experiment.ood_data, *sorted(outliers)]
        sizes = [getattr(experiment, name) for name in ("members", "checkpoint", *DATA_FIELDS)]
        # One corruption stands for the others, whose names alone are checked.
        kind = str([[replace(parse_name(n), text="", corruption=None) for n in names], sizes])
        if kind not in loaded:
            loaded.add(kind)
            _check_data(case, detectors)


def _check_data(case: Case, detectors: Mapping[str, Detector]) -> None:
    experiment, setting = case.experiment, case.setting()
    for method, detector in detectors.items():
        experiment.give_outliers(method, detector, setting)
        if isinstance(detector, ClassifierDetector) and detector.checkpoint is not None:
            checkpoint_path(detector.checkpoint)
        if isinstance(detector, RETO):
            detector._member_count(len(np.unique(setting.train_labels)))


@contextmanager
def quiet_about_partial_data() -> Iterator[None]:
    with warnings.catch_warnings():  # the note says it, once
        warnings.filterwarnings("ignore", ".* is a partial copy")
        yield


def row_of(case: Case, method: str, seed: int, setting: Setting) -> dict[str, Any]:
    experiment = case.experiment
    detector = experiment.detector(method, seed)
    outliers = experiment.outlier_name(method, detector)
    row = {**case.labels, **experiment.evaluate(method, detector, setting)[0]}
    return row | ({"outliers": outliers or "photos"} if detector.needs_outliers else {})


def each_setting(cases: Sequence[Case]) -> Iterator[tuple[Case, int, Setting]]:
    check(cases)
    total = sum(len(case.experiment.seeds) for case in cases)
    with progress_bar("settings", total, "setting") as bar:
        for case in cases:
            for seed in case.experiment.seeds:
                yield case, seed, case.setting(seed)
                bar.update()


def measure(cases: Sequence[Case]) -> Measured:
    rows, notes = [], []
    for case, seed, setting in each_setting(cases):
        rows += [row_of(case, method, seed, setting) for method in case.detectors]
        notes.append(setting.note)
    return Measured.of(rows, notes)


def part_of(setting: Setting, rows: np.ndarray) -> Setting:
    """The same training set, with these rows of the batch."""
    names = ("test_images", "test_labels", "is_ood")
    return replace(setting, **{name: getattr(setting, name)[rows] for name in names})


def over_seeds(
    results: pd.DataFrame, by: Sequence[str], metrics: Sequence[str] = ("auroc",)
) -> pd.DataFrame:
    """Means, with the first metric's standard deviation and the number of seeds."""
    groups = results.groupby(list(by), sort=False, dropna=False)
    table = groups[list(metrics)].mean()
    table.insert(1, f"{metrics[0]}_sd", groups[metrics[0]].std())
    return table.assign(seeds=groups["seed"].nunique()).round(3).reset_index()
