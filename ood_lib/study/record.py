"""One execution of a notebook: its parameters, and the tables that it leaves."""

from __future__ import annotations

import difflib
import html
import json
import os
import platform
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython.display import HTML

from ood_lib import __version__
from ood_lib.device import choose_device, precision_name
from ood_lib.errors import InputError, one_line_warning, unknown_name
from ood_lib.runner.params import GRID, check_version
from ood_lib.runner.plan import bundled, bundled_notebooks, declared_parameters
from ood_lib.storage import make_folder, replace_files, to_json
from ood_lib.study.caption import origin
from ood_lib.tables import to_csv

RESULTS_VERSION = 1
IPYTHON_NAMES = ("In", "Out", "exit", "quit")
PACKAGES = ("torch", "torchvision", "numpy", "scikit-learn", "pandas", "timm", "transformers")


def environment(device: str | None = None) -> dict[str, Any]:
    chosen = choose_device(device)
    versions = {"ood_lib": __version__, "python": platform.python_version()}
    return {
        "versions": versions | {package: version(package) for package in PACKAGES},
        "device": torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type,
        "precision": precision_name(chosen),
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "threads": torch.get_num_threads(),
    }


class Run:
    """Start one as ``Run(name, globals())``, in a cell below the parameters."""

    def __init__(self, name: str, namespace: Mapping[str, Any]) -> None:
        self.name = name
        self.parameters = _parameters_in(namespace)
        # A session is JupyterLab's, which injects nothing, or ood-lib run's, which has checked.
        if "__session__" not in namespace and Run not in map(type, self.parameters.values()):
            _check_injected(name, self.parameters)
        check_version(self.parameters["params_version"])
        default = Path("runs", str(self.parameters["profile"]), name)
        self.folder = make_folder(str(self.parameters["out_dir"] or default))
        self._note = ""
        warnings.formatwarning = one_line_warning

    def save(self, results: pd.DataFrame, summary: pd.DataFrame, note: str = "") -> None:
        """Write results.csv, summary.csv and run.json."""
        self._note = note
        tables = {"results": results.round(5), "summary": summary.reset_index()}
        files = {
            f"{name}.csv": to_csv(list(table.columns), table.astype(object).itertuples(index=False))
            for name, table in tables.items()
        }
        parameters = {k: v for k, v in self.parameters.items() if k != "out_dir" and _is_plain(v)}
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
