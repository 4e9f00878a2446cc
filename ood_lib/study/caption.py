"""The line above a printed summary, which says what it was measured on."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any


def caption(parameters: Mapping[str, Any]) -> str:
    # Each of a notebook's settings may have its own model and seeds, which its table then names.
    shown = ["profile"] if "settings" in parameters else ["profile", "model", "seeds", "seed"]
    shown += [] if parameters.get("train_dir") else ["id_data", "ood_data", "stand_in_model"]
    return ", ".join(f"{k}: {v}" for k, v in parameters.items() if k in shown and v is not None)


def origin(parameters: Mapping[str, Any], note: str) -> str:
    """The caption, with the data sets of a notebook's several settings and its note on the data."""
    settings = parameters.get("settings") or []
    sides = [
        setting.get(side)
        for setting in (settings if isinstance(settings, list) else [settings])
        for side in ("id_data", "ood_data")
        if isinstance(setting, Mapping)
    ]
    names = [name for side in sides for name in (side if isinstance(side, list) else [side])]
    sources = dict.fromkeys(re.split(r"[:+]", str(name))[0] for name in names if name)
    data = f", data: {', '.join(sources)}" if sources else ""
    return f"{caption(parameters)}{data}. {note}".strip()
