"""The line above a printed summary, which says what it was measured on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def caption(parameters: Mapping[str, Any]) -> str:
    # Each of a notebook's settings may have its own model and seeds, which its table then names.
    shown = ["profile"] if "settings" in parameters else ["profile", "model", "seeds", "seed"]
    shown += [] if parameters.get("train_dir") else ["id_data", "ood_data", "stand_in_model"]
    return ", ".join(f"{k}: {v}" for k, v in parameters.items() if k in shown and v is not None)
