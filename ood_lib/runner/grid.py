"""The points of a sweep, and the names of their folders."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.storage import digest

GRID = "grid"
MAX_POINTS = 1000
Point = dict[str, Any]


def expand(grid: Any, unswept: Mapping[str, Any], overrides: Mapping[str, Any]) -> list[Point]:
    """The distinct points, the last axis changing fastest. Each has a value for every axis.

    ``unswept`` has every parameter of the notebook, with its value outside the grid.
    """
    blocks = grid if isinstance(grid, list) else [grid]
    if not blocks or not all(isinstance(block, dict) and block for block in blocks):
        raise InputError(
            "grid must map parameter names to lists of values, as in 'grid: {members: [2, 5]}', "
            "or be a list of such mappings."
        )
    for block in blocks:
        for name, values in block.items():
            check_choice("parameter", name, unswept)
            _check_axis(name, values)
    blocks = [{k: [overrides[k]] if k in overrides else v for k, v in b.items()} for b in blocks]
    if sum(math.prod(map(len, block.values())) for block in blocks) > MAX_POINTS:
        raise InputError(
            f"The grid has more than {MAX_POINTS:,} points. Shorten its lists, or split it over "
            "several params files."
        )
    outside = {name: unswept[name] for block in blocks for name in block}
    points = (
        outside | dict(zip(block, values, strict=True))
        for block in blocks
        for values in itertools.product(*block.values())
    )
    return list({json.dumps(point): point for point in points}.values())


def _check_axis(name: str, values: object) -> None:
    if name in ("out_dir", "params_version"):
        raise InputError(f"{name} cannot be part of a grid. Set it once, outside the grid.")
    if not isinstance(values, list) or not values:
        raise InputError(
            f"In the grid, {name} needs a list of at least one value, not {values!r}. "
            f"Write '{name}: [first, second]'."
        )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def folder_name(point: Point) -> str:
    """Readable and valid on every system. The hash parts points whose names would be equal."""
    pairs = sorted(point.items())
    words = "_".join(f"{name}={_plain(as_text(value))[:24]}" for name, value in pairs)
    return f"{_plain(words, keep='_=')[:70]}-{digest(json.dumps(pairs))[:10]}"


def _plain(text: str, keep: str = "") -> str:
    return "-".join(re.findall(rf"[A-Za-z0-9.{keep}-]+", text))
