"""One execution of a notebook: what it runs, and the tables that it leaves."""

from __future__ import annotations

import html
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import HTML

from ood_lib.runner.earlier import copy_aside
from ood_lib.runner.injected import changed_values, injected
from ood_lib.runner.params import TRAINING, read_params
from ood_lib.runner.plan import bundled, declared_parameters
from ood_lib.runner.records import RECEIPT, read_record
from ood_lib.study.effect import agreed, check_has_effect
from ood_lib.study.environment import environment
from ood_lib.study.experiment import Experiment, as_mapping, recordable
from ood_lib.study.kept import RESULTS_VERSION, caption, joined_notes, read_run
from ood_lib.study.measuring import check_detectors_are_named, measured_rows
from ood_lib.study.planning import at_hand, dry_run
from ood_lib.study.spreading import Result, Work, side_by_side
from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.storage import PathLike, make_folder, replace_files, to_json, turn_to_write
from ood_lib.support.tables import table_as_csv
from ood_lib.support.variables import DRY_RUN


def options(training: Mapping[str, Any] | None) -> dict[str, Any]:
    """A notebook's ``training``, checked, with any entry that papermill got by its own name."""
    given, declared = injected()
    entries = as_mapping("training", training)
    entries |= {name: given[name] for name in TRAINING if name in given and name not in declared}
    for name in entries:
        check_choice("entry of training", name, TRAINING)
    return entries


class Run:
    """The record of what a notebook runs, and its output folder.

    It refuses a value from papermill or ``ood-lib run`` that would have no effect.

    Parameters
    ----------
    name : str
        The notebook's file name, without its ending.
    experiments : list of Experiment
        Those that will run. The parameters that they really use are recorded.
    profile : str
        A label. It loads no values.
    out_dir : path, optional
        By default, runs/PROFILE/NAME.
    also : list of Experiment
        Further ones, which differ by design. A dry run counts their trainings too.
    **parameters
        The notebook's other parameters, which no experiment holds.

    Examples
    --------
    >>> experiment = Experiment("digits:0-4", "digits:5-9", epochs=5, members=3, detectors="msp")
    >>> recorded = Run("mine", [experiment], label_noise=0.1).parameters
    >>> recorded["epochs"], recorded["label_noise"], "members" in recorded
    (5, 0.1, False)
    """

    def __init__(
        self,
        name: str,
        experiments: Sequence[Experiment] = (),
        profile: str = "smoke",
        out_dir: PathLike | None = None,
        also: Sequence[Experiment] = (),
        **parameters: Any,
    ) -> None:
        if isinstance(experiments, Mapping):
            raise InputError("Run takes a list of experiments, not globals(). See template.ipynb.")
        self.name, self._note = name, ""
        self._missing: set[str] = set()
        if "detectors" not in parameters:  # else the notebook has some of its own
            check_detectors_are_named(experiments)
        used = [experiment.used() for experiment in experiments]
        file = bundled("params") / name / f"{profile}.yaml"
        of_profile = read_params(file) if file.is_file() else {}
        values, typed = changed_values(of_profile)
        for each in sorted(values.keys() - parameters.keys()):
            check_has_effect(each, values[each], each in typed, experiments)
        # As text and back, so that a later change to a list cannot change the record.
        self.parameters = json.loads(json.dumps(agreed(used) | parameters, default=recordable))
        self.profile = self._true_label(profile, of_profile)
        self.parameters = {"profile": self.profile} | self.parameters
        if report := os.environ.get(DRY_RUN):
            Path(report).write_text(to_json(dry_run([*experiments, *also], parameters)), "utf-8")
            raise SystemExit(0)  # which ends the notebook, and is no failure
        self.folder = make_folder(out_dir or Path("runs", self.profile, name))

    def at_hand(self, experiments: Sequence[Experiment]) -> list[Experiment]:
        """Without what lacks its data. The results then say what was left out."""
        kept, missing = at_hand(experiments)
        for reason in {missing[name] for name in missing.keys() - self._missing}:
            warnings.warn(f"{reason} What needs it is left out.", stacklevel=2)
        self._missing |= missing.keys()
        return kept

    def each(self, work: Work[Result], experiments: Sequence[Experiment]) -> list[Result]:
        """``work(experiment, seed)`` for each whose data are at hand, and for each of its seeds.

        Under ``--jobs`` or ``--scheduler`` they run side by side, in other processes. So ``work``
        must return all that it finds, and change nothing in the notebook.
        """
        return side_by_side(work, self.at_hand(experiments))

    def rows(self, experiments: Sequence[Experiment], work: Any = measured_rows) -> pd.DataFrame:
        """As ``each``, for work that returns rows. By default they are those of ``measure``."""
        return pd.DataFrame([row for rows in self.each(work, experiments) for row in rows])

    def save(self, results: pd.DataFrame, summary: pd.DataFrame, note: str | None = "") -> None:
        """Write results.csv, summary.csv and run.json. Those of other parameters go to earlier/.

        ``note`` says what is special about the data. The column ``data_note`` is added to it.
        """
        lacking = self._missing and f"left out for lack of {', '.join(sorted(self._missing))}"
        of_rows = results.get("data_note", pd.Series()).dropna()
        self._note = joined_notes([note or "", lacking or "", *of_rows])
        results = results.drop(columns="data_note", errors="ignore")
        files = {
            "results.csv": table_as_csv(results.round(5)),
            "summary.csv": table_as_csv(summary.reset_index()),
        }
        record = {
            "format_version": RESULTS_VERSION,
            "notebook": self.name,
            "parameters": self.parameters,
            "data_note": self._note,
            "caption": caption(self.parameters, self._note),
            **environment(self.parameters.get("device")),
        }
        files["run.json"] = to_json(record, indent=2) + "\n"
        with turn_to_write(self.folder):
            is_repeated = read_record(self.folder / "run.json").get("parameters") == self.parameters
            if (self.folder / "results.csv").exists() and not is_repeated:
                print(f"The earlier result is now in {copy_aside(self.folder, files)}")
            (self.folder / RECEIPT).unlink(missing_ok=True)  # it is that of the earlier tables
            replace_files(self.folder, files)

    def kept(self, table: str = "results", profile: str = "laptop") -> pd.DataFrame:
        """The "results" or "summary" of a run of this notebook that comes with ood_lib."""
        return getattr(read_run(bundled("results") / profile / self.name), table)

    def beside_kept(self, summary: pd.DataFrame, *columns: str) -> HTML:
        """This run's summary and any kept one, each under its parameters; or some ``columns``."""
        runs = {"This run": (self.parameters, self._note, summary.reset_index())}
        if (folder := bundled("results") / "laptop" / self.name).is_dir():
            record, _, kept = read_run(folder)
            runs["Kept from an earlier run"] = (record["parameters"], record["data_note"], kept)
        panels = ""
        for title, (parameters, note, table) in runs.items():
            shown = table.filter([*summary.index.names, *columns]) if columns else table
            panels += _panel(title, caption(parameters, note), shown)
        return HTML(f'<div style="display:flex;flex-wrap:wrap;gap:1em 2em">{panels}</div>')

    def _true_label(self, profile: str, of_profile: Mapping[str, Any]) -> str:
        """A run with none of a profile's own values may not wear its name."""
        if profile.startswith("smoke") or not of_profile:
            return profile
        defaults = declared_parameters(bundled("notebooks") / f"{self.name}.ipynb")
        own = {k: v for k, v in of_profile.items() if v != defaults.get(k) and k != "profile"}
        if not own or any(k in self.parameters and self.parameters[k] == own[k] for k in own):
            return profile
        warnings.warn(
            f"Setting profile loads no values, so this run is labelled 'custom'. For a {profile} "
            f"run, copy those of params/{self.name}/{profile}.yaml, or use ood-lib run.",
            stacklevel=3,
        )
        return "custom"


def _panel(title: str, label: str, table: pd.DataFrame) -> str:
    if "index" in table and table["index"].tolist() == list(range(len(table))):
        table = table.drop(columns="index")  # row numbers
    table = table.dropna(axis=1, how="all").rename_axis(columns=None)
    body = table.to_html(index=False, na_rep="", border=0, float_format="{:g}".format)
    if len(table) > 14:
        body = f"<details><summary>Show the {len(table):,} rows</summary>{body}</details>"
    return (
        f'<div style="flex:1 1 min-content;max-width:100%;overflow-x:auto">'
        f"<p><b>{title}</b><br>{html.escape(label)}</p>{body}</div>"
    )
