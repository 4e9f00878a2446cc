"""One execution of a notebook: its parameters, and the tables that it leaves."""

from __future__ import annotations

import os
import platform
import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from ood_lib import __version__
from ood_lib.device import choose_device, precision_name
from ood_lib.errors import InputError, one_line_warning
from ood_lib.runner.params import GRID, assigned_names, check_names, check_version
from ood_lib.storage import make_folder, to_json, write_atomically
from ood_lib.tables import to_csv

RESULTS_VERSION = 1
PAPERMILL_HEADER = "# Parameters\n"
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
        self.parameters = _read_parameters(namespace)
        check_version(self.parameters["params_version"])
        default = Path("runs", str(self.parameters["profile"]), name)
        self.folder = make_folder(str(self.parameters["out_dir"] or default))
        warnings.formatwarning = one_line_warning

    def save(self, results: pd.DataFrame, summary: pd.DataFrame, note: str = "") -> None:
        """Write results.csv, summary.csv and run.json."""
        tables = {"results": results.round(5), "summary": summary.reset_index()}
        for name, table in tables.items():
            rows = table.astype(object).itertuples(index=False)
            write_atomically(self.folder / f"{name}.csv", to_csv(list(table.columns), rows))
        parameters = {k: v for k, v in self.parameters.items() if k != "out_dir"}
        record = {
            "format_version": RESULTS_VERSION,
            "notebook": self.name,
            "parameters": parameters,
            "data_note": note,
            **environment(parameters.get("device")),
        }
        write_atomically(self.folder / "run.json", to_json(record, indent=2) + "\n")


def _read_parameters(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """papermill only warns of a misspelt name, so its cell is checked against the notebook's."""
    cells = list(namespace.get("In", ()))
    injected = [cell for cell in cells if cell.startswith(PAPERMILL_HEADER)]
    own = [assigned_names(cell) for cell in cells if cell not in injected]
    declared = next((names for names in reversed(own) if "params_version" in names), None)
    if declared is None:
        raise InputError("The parameters cell has not run. Run the notebook from the top.")
    for cell in injected[-1:]:
        given = assigned_names(cell)
        if GRID in given and GRID not in declared:
            raise InputError(
                "These params hold a grid, and papermill executes a notebook only once. "
                "Run the sweep with: ood-lib run NOTEBOOK --params FILE"
            )
        check_names(given, declared)
    return {name: namespace[name] for name in declared}
