"""Store what a user's detector has learnt as arrays and JSON, with no pickle."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ood_lib.errors import InputError
from ood_lib.storage import Arrays

CONTAINERS = {"list": list, "tuple": tuple}


def packed(name: str, value: Any, arrays: Arrays) -> Any:
    """JSON from which ``unpacked`` rebuilds ``value``. Its arrays are added to ``arrays``."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"text": value.tolist()}
    if isinstance(value, torch.Tensor) and value.dtype != torch.bfloat16:
        return {"tensor": packed(name, value.numpy(force=True), arrays)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "buif":
        arrays[key := str(len(arrays))] = np.asarray(value)
        return {"array" if isinstance(value, np.ndarray) else "number": key}
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in CONTAINERS.values():
        return {type(value).__name__: [packed(name, item, arrays) for item in value]}
    if type(value) is dict:
        return {"dict": [packed(name, pair, arrays) for pair in value.items()]}
    raise InputError(
        f"Cannot save {name}, which holds a {type(value).__name__}. A saved detector holds only "
        "arrays, tensors, numbers, text, and lists, tuples and dicts of them. Keep those instead, "
        "or, for what fit has learnt, write _state and _restore."
    )


def unpacked(description: Any, arrays: Arrays) -> Any:
    if not isinstance(description, dict):
        return description
    ((kind, content),) = description.items()
    if kind == "text":
        return np.array(content, str)
    if kind == "tensor":
        return torch.tensor(unpacked(content, arrays))
    if kind in ("array", "number"):
        return arrays[content] if kind == "array" else arrays[content][()]
    items = [unpacked(item, arrays) for item in content]
    return dict(items) if kind == "dict" else CONTAINERS[kind](items)
