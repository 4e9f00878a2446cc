"""The line above a table of results, which says what it was measured on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

# Too long for a line, or named by the table itself.
NOT_SHOWN = {"settings", "detectors", "per_detector", "variations", "pairs"}
OF_THE_RUNNER = {"params_version", "out_dir"}
OF_STAND_INS = {"id_data", "ood_data", "stand_in_model", "train_size", "test_size", "ood_ratio"}


def caption(parameters: Mapping[str, Any]) -> str:
    """The parameters that are set and hold for the whole run, and the data of its settings."""
    settings = parameters.get("settings") or []
    entries = settings if isinstance(settings, list) else [settings]
    entries = [entry for entry in entries if isinstance(entry, Mapping)]
    hidden = NOT_SHOWN.union(OF_THE_RUNNER, *entries)
    if parameters.get("train_dir"):
        hidden |= OF_STAND_INS
    if "variations" in parameters:  # each may have its own
        hidden.add("seeds")
    parts = [
        f"{name}: {value}"
        for name, value in parameters.items()
        if name not in hidden and value is not None and value is not False
    ]
    sides = [entry.get(side) for entry in entries for side in ("id_data", "ood_data")]
    names = [name for side in sides for name in (side if isinstance(side, list) else [side])]
    if sources := dict.fromkeys(re.split(r"[:+]", str(name))[0] for name in names if name):
        parts.append(f"data: {', '.join(sources)}")
    return ", ".join(parts)
