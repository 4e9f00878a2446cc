"""Two ways to a paper's table: from detectors, and from the rows of any earlier runs."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ood_lib.data.settings import Setting
from ood_lib.detectors.shared.base import Detector
from ood_lib.models.inference import running_each_image_once
from ood_lib.study.experiment import PARAMETERS, Experiment, as_list
from ood_lib.study.intervals import METRICS, intervals, intervals_from_rows
from ood_lib.study.kept import joined_notes, read_results
from ood_lib.study.measuring import each_seed, experiments_of, measure
from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.storage import PathLike
from ood_lib.viz.leaderboard import TITLES, Leaderboard

FROM_SCORES = "The 95% intervals cover the draw of the batch's images and of the seeds."
FROM_ROWS = (
    "The 95% intervals add the images' part, by Hanley and McNeil's formula, to the spread of the "
    "seeds. Without the scores that part cannot be paired, so p errs on the large side."
)


def compare_detectors(
    detectors: Sequence[str | Detector] | Mapping[str, str | Detector],
    settings: Sequence[Mapping[str, Any] | Setting] | Setting,
    seeds: Sequence[int] | None = None,
    metrics: Sequence[str] = ("auroc", "fpr_at_95_tpr"),
    trained: Any = None,
    **parameters: Any,
) -> Leaderboard:
    """Run each detector in each setting, and make the table for a paper.

    Detectors that read the same classifier share its features, which are computed once.

    Parameters
    ----------
    detectors : list or dict
        Names, or unfitted detectors. Those take the seed, and each of ``parameters`` that they do
        not set themselves. A dict gives each a name of your choice.
    settings : list of dict or Setting
        A dict holds ``id_data`` and ``ood_data``: data names or folders, the second perhaps a list.
        In their place it may hold a ``Setting`` as ``prepared``. It may also hold a ``name`` for
        its column, a ``group`` such as "near", whose settings get a column of means, and any of
        ``parameters``.
    seeds : list of int, optional
        Each repeats the trainings, on the images that ``data_seed`` (0) draws. By default five, or
        one for each network of ``trained``.
    metrics : list of str
        Of "auroc", "fpr_at_95_tpr", "aupr", "tnr_at_95_tpr_id_positive" and "detection_accuracy".
        Whichever of the first two you name first gets intervals and tests, or else "auroc".
    trained : nn.Module or list, optional
        Your classifier, or one for each seed. Every detector that works from one classifier uses
        it, but an object with its own model. A network counts as one run, whatever the seeds.
    **parameters
        For all settings, as in a params file: ``model``, ``epochs``, ``image_size``, and so on.

    Returns
    -------
    Leaderboard
        Print it, or call its ``to_latex()`` or ``save(folder)``.

    Examples
    --------
    >>> near = {"ood_data": ["digits:5-7", "digits:8-9"], "group": "near"}
    >>> board = compare_detectors(["knn"], [near], seeds=[0], id_data="digits:0-4")
    >>> list(board.means.columns.unique(level=0))
    ['digits:5-7', 'digits:8-9', 'near (mean)']
    """
    metrics = _checked_metrics(metrics)
    for name in parameters:
        check_choice("parameter", name, [*PARAMETERS, "metrics"])
    if seeds is None:
        networks = trained if isinstance(trained, list | tuple) else [trained]
        seeds = range(5 if trained is None else len(networks))
    given = {"data_seed": 0, "detectors": detectors, "seeds": seeds, "trained": trained}
    experiments = _experiments(Experiment(**given | parameters), settings)

    rows, is_ood = [], {}
    told: set[str] = set()
    scores: list[Any] = []  # of each row
    with running_each_image_once():
        for experiment, seed in each_seed(experiments):
            found = measure(experiment, seed)
            rows += found.rows
            _tell_how_models_are_read(found.rows, told)
            scores += found.scores.values()
            is_ood[experiment.labels["setting"]] = found.setting.is_ood
    results = _each_network_once(pd.DataFrame([{"group": ""} | row for row in rows]))
    note = joined_notes(results.pop("data_note"))

    tested, tests = next((metric for metric in metrics if metric in METRICS), "auroc"), {}
    for name, in_setting in results.groupby("setting", sort=False):
        by_detector = in_setting.groupby("detector", sort=False)
        runs = {detector: [scores[row] for row in own.index] for detector, own in by_detector}
        tests[name] = intervals(runs, is_ood[name], tested)
    return Leaderboard.of(results.reset_index(drop=True), tests, metrics, note, FROM_SCORES)


def compare_results(
    results: pd.DataFrame | PathLike,
    by: str | Sequence[str] | None = None,
    metrics: Sequence[str] = ("auroc",),
) -> Leaderboard:
    """Make the table for a paper from results that you have. Nothing trains.

    Parameters
    ----------
    results : DataFrame or path
        Rows as ``measure`` gives them; or the folder of a notebook's run or of a sweep; or its
        results.csv.
    by : str or list of str, optional
        The columns whose values each get a column of the table, as each pair of data sets does. By
        default, the axes of the sweep. With one column of numbers, the figure shows curves.
    metrics : list of str
        As for ``compare_detectors``. The intervals and the tests are of the AUROC.

    Returns
    -------
    Leaderboard
        Print it, or call its ``to_latex()``, ``figure()`` or ``save(folder)``.

    Examples
    --------
    >>> short = Experiment("digits:0-4", "digits:5-9", detectors=["msp", "knn"])
    >>> runs = [short.changed({"epochs": n}, epochs=n) for n in (1, 3)]
    >>> rows = pd.DataFrame(row for each in runs for row in measure(each, seed=0).rows)
    >>> list(compare_results(rows, by="epochs").means.columns.unique(level=0))
    ['epochs = 1', 'epochs = 3']
    """
    metrics = _checked_metrics(metrics)
    table, axes, notes = (
        (results, [], []) if isinstance(results, pd.DataFrame) else read_results(results)
    )
    by = axes if by is None else as_list(by)
    for name in ["detector", "seed", "auroc", "test_size", "ood_ratio", *by, *metrics]:
        check_choice("column of the results", name, map(str, table.columns))
    table = table.dropna(subset="auroc").reset_index(drop=True)
    table = table.assign(
        **{name: "" for name in ("group", "id_data", "ood_data") if name not in table}
    )
    table = table.assign(group=table["group"].fillna(""), model=table.get("model", "none"))
    data = table.get("setting", table["id_data"] + " against " + table["ood_data"])
    parts = [data] if data.nunique() > 1 or not by else []
    parts += [f"{name.removeprefix('grid_')} = " + table[name].map(str) for name in by]
    table["setting"] = [", ".join(words) for words in zip(*parts, strict=True)]
    _check_one_row_a_seed(table)
    table = _each_network_once(table)
    if by:  # the accuracy may follow them, so that its mean would say little
        table = table.drop(columns="id_accuracy", errors="ignore")

    is_curve = len(parts) == len(by) == 1 and pd.api.types.is_numeric_dtype(table[by[0]])
    by_setting = table.groupby("setting", sort=False)
    tests = {str(name): intervals_from_rows(rows) for name, rows in by_setting}
    note = joined_notes([*notes, *table.get("data_note", pd.Series()).dropna()])
    return Leaderboard.of(table, tests, metrics, note, FROM_ROWS, by[0] if is_curve else None)


def _tell_how_models_are_read(rows: list[dict[str, Any]], told: set[str]) -> None:
    for row in rows:
        understood = json.loads(row["detector_settings"]).get("model", "")
        if understood.startswith(f"{row['model']} gets ") and understood not in told:
            told.add(understood)
            print(f"model: {understood}.", file=sys.stderr)


def _checked_metrics(metrics: Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(as_list(metrics)))
    for metric in names or [""]:
        check_choice("metric", metric, TITLES)
    return names


def _experiments(shared: Experiment, settings: Any) -> list[Experiment]:
    experiments = experiments_of(shared, settings)
    if len({experiment.labels["setting"] for experiment in experiments}) < len(experiments):
        raise InputError("Two settings are the same. Leave one out, or give each a name.")
    for experiment in experiments:
        if experiment.data_seed is None:
            raise InputError("All seeds need the same batch here. Give data_seed a number.")
        if len(set(experiment.seeds)) < len(experiment.seeds):
            raise InputError(f"A seed occurs twice in {experiment.seeds}. Give each one once.")
    return experiments


def _each_network_once(results: pd.DataFrame) -> pd.DataFrame:
    """A network that was trained elsewhere is one draw of a training, whatever seeds it met."""
    if "given_network" not in results:
        return results
    is_repeat = results.duplicated(["setting", "detector", "given_network"])
    is_repeat &= results["given_network"].notna()
    if is_repeat.any():
        warnings.warn(
            "One given network served several seeds, so only the first of them counts. For "
            "intervals that cover the training, give a network for each seed.",
            stacklevel=3,
        )
    return results[~is_repeat].copy()


def _check_one_row_a_seed(table: pd.DataFrame) -> None:
    """Rows of different conditions must not pass for seeds."""
    keys = ["setting", "detector", "seed"]
    if table.duplicated(keys).any():
        counts = table.groupby(keys).nunique().max()
        measured = [*TITLES, "id_accuracy", "seconds"]
        differing = counts.index[counts > 1].difference(measured)
        raise InputError(
            "Several rows have the same setting, detector and seed. Name what tells them apart in "
            f"by, or keep one of them. They differ in: {', '.join(differing) or 'their figures'}."
        )
