"""One execution of a notebook: its parameters, and the tables that it leaves."""

from __future__ import annotations

import copy
import difflib
import html
import json
import os
import platform
import re
import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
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
from ood_lib.runner.plan import bundled, bundled_notebooks, declared_parameters
from ood_lib.storage import make_folder, replace_files, to_json
from ood_lib.study.caption import origin
from ood_lib.study.experiment import Experiment
from ood_lib.tables import to_csv

RESULTS_VERSION = 1
REDO = "Choose Run > Run All Cells."
IPYTHON_NAMES = ("In", "Out", "exit", "quit")
PACKAGES = ("torch", "torchvision", "numpy", "scikit-learn", "pandas", "timm", "transformers")


def environment(device: str | None = None) -> dict[str, Any]:
    chosen = choose_device(device)
    versions = {"ood_lib": __version__, "python": platform.python_version()}
    return {
        "versions": versions | {package: version(package) for package in PACKAGES},
        "device": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type,
        "precision": precision_name(chosen) + ", DINOv2 in int8" * prefers_int8(chosen),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "threads": torch.get_num_threads(),
    }


class Run:
    """Start one as ``Run(name, globals())``, in a cell below the parameters.

    It keeps the parameters as they are then, and later cells say so if one has changed.
    """

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        warnings.formatwarning = one_line_warning
        self.name, self._namespace, self._note = name, namespace, ""
        self._warned: set[str] = set()
        self.parameters = _parameters_in(namespace)
        earlier = next((each for each in self.parameters.values() if isinstance(each, Run)), None)
        # A session is JupyterLab's, which injects nothing, or ood-lib run's, which has checked.
        if "__session__" not in namespace and earlier is None:
            _check_injected(name, self.parameters)
        check_version(self.parameters["params_version"])
        # The second time, the variables also hold all that the later cells have made.
        self._names: set[str] = set(earlier._names if earlier else self.parameters)
        self._started_with = copy.deepcopy(self._plain(self._names))
        self._is_edited = False
        self.parameters["profile"] = _true_profile(name, self.parameters)
        default = Path("runs", str(self.parameters["profile"]), name)
        self.folder = make_folder(str(self.parameters["out_dir"] or default))
        if shell := get_ipython():
            for callback in list(shell.events.callbacks["pre_run_cell"]):
                if isinstance(getattr(callback, "__self__", None), Run):
                    shell.events.unregister("pre_run_cell", callback)
            shell.events.register("pre_run_cell", self._before_a_cell)
            warnings.formatwarning = self._once_in_a_cell

    def _once_in_a_cell(self, message: Warning | str, *_: object, **__: object) -> str:
        """Python forgets what it has warned of whenever a filter changes, as in each setting."""
        is_new = str(message) not in self._warned
        self._warned.add(str(message))
        return one_line_warning(message) if is_new else ""

    def _plain(self, names: Collection[str]) -> dict[str, Any]:
        return {k: v for k, v in self.parameters.items() if k in names and _is_plain(v)}

    def _changes(self) -> str:
        """A sentence on the parameters that differ from those of the start, if any do."""
        now = {name: self._namespace[name] for name in self._names if name in self._namespace}
        changed = [
            name
            for name, value in sorted(now.items())
            if not _is_same(value, self._started_with.get(name, self.parameters.get(name)))
        ]
        return f"{', '.join(changed)} changed after this run was set up" if changed else ""

    def _before_a_cell(self, cell: Any) -> None:
        self._warned.clear()
        source = cell.raw_cell or ""
        if "params_version" in (assigned := assigned_values(source)):
            self._names |= set(assigned)
            self._is_edited = True
        elif not re.search(r"\bRun\(", source) and (changes := self._changes()):
            # Printed, because Python gives a warning only once.
            print(
                f"warning: {changes}, so this cell may use the old value. {REDO}", file=sys.stderr
            )

    def save(self, results: pd.DataFrame, summary: pd.DataFrame, note: str = "") -> None:
        """Write results.csv, summary.csv and run.json."""
        if self._is_edited and (changes := self._changes()):
            raise InputError(f"{changes}, so these results were not saved. {REDO}")
        self._note = note
        tables = {"results": results.round(5), "summary": summary.reset_index()}
        files = {
            f"{name}.csv": to_csv(list(table.columns), table.astype(object).itertuples(index=False))
            for name, table in tables.items()
        }
        parameters = self._plain((self._names | {f.name for f in fields(Experiment)}) - {"out_dir"})
        record = {
            "format_version": RESULTS_VERSION,
            "notebook": self.name,
            "parameters": parameters,
            "data_note": note,
            **environment(parameters.get("device")),
        }
        replace_files(self.folder, files | {"run.json": to_json(record, indent=2) + "\n"})

    def beside_kept(self, summary: pd.DataFrame) -> HTML:
        """This run's summary, and the kept ``laptop`` one if the notebook has one."""
        panels = [_panel("This run", origin(self.parameters, self._note), summary.reset_index())]
        if (kept := bundled("results") / "laptop" / self.name).is_dir():
            record = json.loads((kept / "run.json").read_bytes())
            table = pd.read_csv(kept / "summary.csv", keep_default_na=False, na_values=[""])
            label = origin(record["parameters"], record["data_note"])
            panels.append(_panel("Kept from an earlier run", label, table))
        return HTML(f'<div style="display:flex;flex-wrap:wrap;gap:1em 2em">{"".join(panels)}</div>')


def _panel(title: str, label: str, table: pd.DataFrame) -> str:
    if "index" in table and table["index"].tolist() == list(range(len(table))):
        table = table.drop(columns="index")  # row numbers
    body = table.to_html(index=False, na_rep="", border=0, float_format="{:g}".format)
    return (
        f'<div style="flex:1 1 min-content;max-width:100%;overflow-x:auto">'
        f"<p><b>{title}</b><br>{html.escape(label)}</p>{body}</div>"
    )


def _parameters_in(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The notebook's variables, without what it has imported and what IPython has put there."""
    if "params_version" not in namespace:
        raise InputError("The parameters cell has not run. Run the notebook from the top.")
    return {
        name: value
        for name, value in namespace.items()
        if not (name.startswith("_") or name in IPYTHON_NAMES or isinstance(value, ModuleType))
        and getattr(value, "__name__", None) != name
    }


def _is_plain(value: Any) -> bool:
    """Whether run.json can hold it. Images are no parameter, and it should not."""
    if isinstance(value, Mapping):
        return all(isinstance(k, str | int | float) and _is_plain(v) for k, v in value.items())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | np.number | np.bool_ | os.PathLike | None)


def _is_same(first: Any, second: Any) -> bool:
    if _is_plain(first) and _is_plain(second):
        return repr(first) == repr(second)
    return first is second


def _true_profile(notebook: str, parameters: Mapping[str, Any]) -> Any:
    """``profile`` is only a label. A run that still has the smoke values may not wear another's."""
    profile, folder = parameters["profile"], bundled("params") / notebook
    if str(profile).startswith("smoke") or not (file := folder / f"{profile}.yaml").is_file():
        return profile

    def holds(values: Mapping[str, Any]) -> bool:
        return all(parameters.get(k) == v for k, v in values.items() if k not in ("profile", GRID))

    wanted, smoke = read_params(file), folder / "smoke.yaml"
    on_digits = "digits" in str([parameters.get("id_data"), parameters.get("settings")])
    if holds(wanted) or not (on_digits or (smoke.is_file() and holds(read_params(smoke)))):
        return profile
    warnings.warn(
        f"Setting profile to {profile!r} loads none of its values, so this run is labelled "
        f"'custom'. For a {profile} run, copy the values of params/{notebook}/{file.name} into "
        "the parameters cell, or give that file to ood-lib run with --params.",
        stacklevel=3,
    )
    return "custom"


def _check_injected(notebook: str, parameters: Mapping[str, Any]) -> None:
    """Plain papermill only warns of a name that the notebook lacks.

    Here such a name looks like one that was added to a copy, so only a near miss is refused.
    """
    paths = [path for path in bundled_notebooks() if path.stem == notebook]
    declared = declared_parameters(paths[0]) if paths else []
    grid = parameters.get(GRID)
    blocks = grid if isinstance(grid, list) else [grid]
    if any(isinstance(b, dict) and (declared or b.keys() & parameters.keys()) for b in blocks):
        raise InputError(
            "These params hold a grid, and papermill executes a notebook only once. "
            "Run the sweep with: ood-lib run NOTEBOOK --params FILE"
        )
    for name in parameters:
        if name not in declared and difflib.get_close_matches(name, declared, cutoff=0.8):
            raise unknown_name("parameter", name, declared)
