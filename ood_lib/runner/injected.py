"""What papermill was given, as seen from inside the notebook.

Papermill adds a cell that assigns the given values, and only warns of a name that the notebook
lacks. To refuse such a name, we read the text of that cell among those that have run.
"""

from __future__ import annotations

import os
from itertools import takewhile
from typing import Any

from IPython import get_ipython

from ood_lib.runner.params import assigned_values, checked, settable
from ood_lib.support.errors import InputError
from ood_lib.support.variables import ASKED

LABELS = ("params_version", "profile", "out_dir", "training")


def injected() -> tuple[dict[str, Any], dict[str, Any]]:
    """The checked values of papermill's cell, and the defaults above it. Empty without one."""
    shell = get_ipython()
    cells = shell.history_manager.input_hist_parsed if shell and shell.history_manager else []
    added = [cell for cell in cells if cell.startswith("# Parameters\n")]
    declared: dict[str, Any] = {}
    for cell in takewhile(lambda cell: cell not in added, cells) if added else ():
        declared |= assigned_values(cell)
    if "out_dir" not in declared:  # then that heading is the user's own
        return {}, {}
    given = assigned_values(added[-1])
    if "grid" in given and "grid" not in declared:
        raise InputError("papermill cannot sweep a grid. Use: ood-lib run NOTEBOOK --params FILE")
    checked(given, declared)
    return given, declared


def changed_values(of_profile: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """The given values that are not the defaults, and the names that were typed for this run.

    Papermill does not say which values came from a params file. So where one took part, we take
    for typed what differs from ``of_profile``, the file that ``profile`` names.
    """
    given, declared = injected()
    defaults, entries = settable(declared), given.get("training") or {}
    values = {
        k: v for k, v in (given | entries).items() if k not in LABELS and v != defaults.get(k)
    }
    typed = set(values)
    if ASKED in os.environ:
        typed = set(os.environ[ASKED].split())
        typed |= set(entries) if "training" in typed else set()
    elif "params_version" in given:
        typed = {name for name in values if of_profile and values[name] != of_profile.get(name)}
    return {k: v for k, v in values.items() if k in typed or v != of_profile.get(k)}, typed
