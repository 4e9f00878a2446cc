"""One execution of a notebook: its parameters, and the tables that it leaves."""

from __future__ import annotations

import copy
import difflib
import html
import os
import platform
import sys
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython import get_ipython
from IPython.display import HTML

from ood_lib import __version__
from ood_lib.device import choose_device, precision_name, prefers_int8
from ood_lib.errors import InputError, one_line_warning, unknown_name
from ood_lib.runner.params import GRID, assigned_values, check_version, read_params
from ood_lib.runner.plan import bundled, declared_parameters
from ood_lib.storage import make_folder, replace_files, to_json
from ood_lib.study.experiment import PARAMETERS, Experiment
from ood_lib.study.kept import RESULTS_VERSION, caption, read_run
from ood_lib.study.measuring import experiments_of
from ood_lib.tables import to_csv

OF_EVERY_RUN = {"params_version": 1, "profile": "smoke", "out_dir": None, "device": None}
PACKAGES = ("torch", "torchvision", "numpy", "scikit-learn", "pandas", "timm", "transformers")


def environment(device: str | None = None) -> dict[str, Any]:
    chosen = choose_device(device)
    versions = {"ood_lib": __version__, "python": platform.python_version()}
    return {
        "versions": versions | {package: version(package) for package in PACKAGES},
        "device": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type,
        "precision": precision_name(chosen) + (", DINOv2 in int8" if prefers_int8(chosen) else ""),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "threads": torch.get_num_threads(),
    }


class Run:
    """A notebook's parameters and its output folder. Start one in the cell below the parameters.

    Parameters
    ----------
    name : str
        The notebook's file name, without its ending.
    namespace : dict
        The notebook's ``globals()``. Its numbers, texts and containers of them are the parameters.
    **defaults
        Values for parameters that the notebook's cell does not show. A params file overrides them.

    Examples
    --------
    >>> import tempfile
    >>> cell = {"id_data": "digits:0-4", "ood_data": "digits:5-9", "out_dir": tempfile.mkdtemp()}
    >>> Run("mine", cell, epochs=5).experiment().epochs
    5
    """

    def __init__(self, name: str, namespace: Mapping[str, Any], **defaults: Any) -> None:
        self.name, self._namespace, self._defaults = name, namespace, OF_EVERY_RUN | defaults
        self._note = ""
        self._warned: set[str] = set()
        earlier = next((each for each in namespace.values() if isinstance(each, Run)), None)
        # The second time, the variables also hold all that the later cells have made.
        own = earlier._names if earlier else _parameters_in(namespace)
        self._names: list[str] = [*own, *self._defaults, *PARAMETERS]
        self._read_parameters()
        # A session is JupyterLab's, which injects nothing, or ood-lib run's, which has checked.
        if "__session__" not in namespace and earlier is None:
            _check_injected(name, self.parameters)
        check_version(self.parameters)
        self.profile = _true_profile(name, self.parameters)
        self.folder = make_folder(self.parameters["out_dir"] or Path("runs", self.profile, name))
        if shell := get_ipython():
            for callback in list(shell.events.callbacks["post_run_cell"]):
                if isinstance(getattr(callback, "__self__", None), Run):
                    shell.events.unregister("post_run_cell", callback)
            shell.events.register("post_run_cell", self._after_a_cell)
            warnings.formatwarning = self._once_in_a_cell

    def experiment(self) -> Experiment:
        """The experiment of the parameters as they are now, so that its cell can be run again."""
        self._read_parameters()
        return Experiment.from_parameters(self.parameters)

    def experiments(self, settings: Any = None) -> list[Experiment]:
        """As ``experiment``, with one for each of ``settings``; by default, of that parameter."""
        self._read_parameters()
        return experiments_of(self.parameters, settings)

    def save(self, results: pd.DataFrame, summary: pd.DataFrame, note: str | None = "") -> None:
        """Write results.csv, summary.csv and run.json.

        ``note`` says what is special about the data. The column ``data_note`` is added to it.
        """
        if changed := self._changed():
            warnings.warn(f"{changed} changed, so these results were not saved.", stacklevel=2)
            return
        notes = "; ".join([note or "", *results.get("data_note", pd.Series()).dropna()]).split("; ")
        self._note = "; ".join(filter(None, dict.fromkeys(notes)))
        results = results.drop(columns="data_note", errors="ignore")
        tables = {"results": results.round(5), "summary": summary.reset_index()}
        files = {
            f"{name}.csv": to_csv(list(table.columns), table.astype(object).itertuples(index=False))
            for name, table in tables.items()
        }
        record = {
            "format_version": RESULTS_VERSION,
            "notebook": self.name,
            "parameters": self._recorded(),
            "data_note": self._note,
            "caption": caption(self._recorded(), self._note),
            **environment(self.parameters["device"]),
        }
        replace_files(self.folder, files | {"run.json": to_json(record, indent=2) + "\n"})

    def kept(self, table: str = "results", profile: str = "laptop") -> pd.DataFrame:
        """The "results" or "summary" of a run of this notebook that comes with ood_lib."""
        return getattr(read_run(bundled("results") / profile / self.name), table)

    def beside_kept(self, summary: pd.DataFrame, *columns: str) -> HTML:
        """This run's summary and any kept one, each under its parameters; or some ``columns``."""
        runs = {"This run": (self._recorded(), self._note, summary.reset_index())}
        if (folder := bundled("results") / "laptop" / self.name).is_dir():
            record, _, kept = read_run(folder)
            runs["Kept from an earlier run"] = (record["parameters"], record["data_note"], kept)
        panels = ""
        for title, (parameters, note, table) in runs.items():
            shown = table.filter([*summary.index.names, *columns]) if columns else table
            panels += _panel(title, caption(parameters, note), shown)
        return HTML(f'<div style="display:flex;flex-wrap:wrap;gap:1em 2em">{panels}</div>')

    def _recorded(self) -> dict[str, Any]:
        values = self.parameters | {"profile": self.profile}
        return {k: v for k, v in values.items() if _is_plain(v) and k != "out_dir"}

    def _current(self) -> dict[str, Any]:
        values = {**self._defaults, **self._namespace}
        return {name: values[name] for name in self._names if name in values}

    def _read_parameters(self) -> None:
        now = self._current()
        self.parameters = {k: copy.deepcopy(v) if _is_plain(v) else v for k, v in now.items()}

    def _changed(self) -> str:
        """The names of the parameters that differ from those last read."""
        now = self._current()
        return ", ".join(n for n in sorted(now) if repr(now[n]) != repr(self.parameters.get(n)))

    def _after_a_cell(self, result: Any) -> None:
        self._warned.clear()
        assigned = assigned_values(result.info.raw_cell or "") if result else {}
        is_own_cell = any(self._namespace.get(name) is self for name in assigned)
        if assigned.keys() & self._names and not is_own_cell:
            self._names += assigned  # the parameters cell, perhaps with new ones
        elif changed := self._changed():
            # Printed, because Python gives a warning only once.
            message = f"{changed} changed, and this cell may have used the old value."
            print(f"warning: {message} Choose Run > Run All Cells.", file=sys.stderr)

    def _once_in_a_cell(self, message: Warning | str, *_: object, **__: object) -> str:
        """Python forgets what it has warned of whenever a filter changes, as in each setting."""
        is_new = str(message) not in self._warned
        self._warned.add(str(message))
        return one_line_warning(message) if is_new else ""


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


def _parameters_in(namespace: Mapping[str, Any]) -> list[str]:
    """Not IPython's history, and not a constant that the notebook has imported from us."""
    ours = [vars(module) for key, module in list(sys.modules.items()) if key.startswith("ood_lib.")]
    constants = [n for m in ours for n in m if n.isupper() and namespace.get(n) is m[n]]
    plain = [name for name, value in namespace.items() if name[0] != "_" and _is_plain(value)]
    return [name for name in plain if name not in ("In", "Out", *constants)]


def _is_plain(value: Any) -> bool:
    """Whether run.json can hold it. Images are no parameter, and it should not."""
    if isinstance(value, Mapping):
        return all(isinstance(k, str | int | float) and _is_plain(v) for k, v in value.items())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | np.number | np.bool_ | os.PathLike | None)


def _true_profile(notebook: str, parameters: Mapping[str, Any]) -> str:
    """``profile`` is only a label. A run with none of a profile's own values may not wear it."""
    profile = str(parameters["profile"])
    if not (file := bundled("params") / notebook / f"{profile}.yaml").is_file():
        return profile
    defaults = declared_parameters(bundled("notebooks") / f"{notebook}.ipynb")
    own = {k: v for k, v in read_params(file).items() if v != defaults.get(k) and k != "profile"}
    if profile.startswith("smoke") or not own or any(parameters.get(k) == own[k] for k in own):
        return profile
    warnings.warn(
        f"Setting profile loads no values, so this run is labelled 'custom'. For a {profile} run, "
        f"copy those of params/{notebook}/{file.name}, or use ood-lib run.",
        stacklevel=3,
    )
    return "custom"


def _check_injected(notebook: str, parameters: Mapping[str, Any]) -> None:
    """Plain papermill only warns of a name that the notebook lacks.

    Here such a name looks like one that was added to a copy, so only a near miss is refused.
    """
    path = bundled("notebooks") / f"{notebook}.ipynb"
    declared = declared_parameters(path) if path.is_file() else {}
    grid = parameters.get(GRID)
    blocks = grid if isinstance(grid, list) else [grid]
    if any(isinstance(b, dict) and (declared or b.keys() & parameters.keys()) for b in blocks):
        raise InputError("papermill cannot sweep a grid. Use: ood-lib run NOTEBOOK --params FILE")
    for name in parameters:
        if name not in declared and difflib.get_close_matches(name, declared, cutoff=0.8):
            raise unknown_name("parameter", name, declared)
