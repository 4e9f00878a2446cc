"""Which parameters a notebook's experiments really use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ood_lib.study.experiment import PARAMETERS, Experiment
from ood_lib.support.errors import InputError


def agreed(used: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The parameters that have one value wherever they are used. The rows hold the others."""
    values = {name: [each[name] for each in used if name in each] for name in PARAMETERS}
    return {name: v[0] for name, v in values.items() if v and all(each == v[0] for each in v)}


def check_has_effect(
    name: str, value: Any, is_typed: bool, experiments: Sequence[Experiment]
) -> None:
    """A params file may hold more than a narrower choice of detectors uses."""
    if name not in PARAMETERS or not experiments:
        cause = f"Leave it out or, if your own cells use it, pass it on: Run(..., {name}={name})"
    elif not (holding := [each for each in experiments if each.holds(name, value)]):
        cause = "Other parameters, such as settings, replace it everywhere. Change it there"
        is_typed = True  # since a reader of the file would take it for the value that ran
    elif not any(name in experiment.used() for experiment in holding):
        cause = "None of its detectors takes that. Leave it out, or choose other detectors"
    else:
        return
    if is_typed:
        raise InputError(f"{name} would do nothing in this run. {cause}.")
