"""Read and check parameters, and expand a grid of them, without running anything."""

from __future__ import annotations

import ast
import itertools
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from ood_lib.errors import InputError, check_choice
from ood_lib.storage import digest

PARAMS_VERSION = 1
GRID = "grid"
MAX_POINTS = 1000
Point = dict[str, Any]


def assigned_values(source: str) -> dict[str, Any]:
    """What a cell assigns at its top level. A value that is no literal is given as its code."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}
    values: dict[str, Any] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            values |= {t.id: _literal(statement.value) for t in targets if isinstance(t, ast.Name)}
    return values


def _literal(node: ast.expr | None) -> Any:
    try:
        return node and json.loads(json.dumps(ast.literal_eval(node)))
    except (ValueError, TypeError):
        return node and ast.unparse(node)


def check_names(given: Iterable[str], declared: Collection[str]) -> None:
    for name in given:
        check_choice("parameter", name, declared)


def check_version(parameters: Mapping[str, Any]) -> None:
    if str(version := parameters.get("params_version", PARAMS_VERSION)) != str(PARAMS_VERSION):
        raise InputError(
            f"params_version is {version!r}, and this release reads version {PARAMS_VERSION}. "
            "Upgrade ood_lib, or correct the number."
        )


class _Loader(yaml.SafeLoader):
    """Refuses a repeated name. A date stays text, as it does under papermill."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise yaml.YAMLError(f"it sets {repeated[0]} more than once. Keep one line.")
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _load(text: str) -> Any:
    """YAML as plain JSON values, which are all that a notebook can be given."""
    try:
        return json.loads(json.dumps(yaml.load(text, _Loader)))
    except (TypeError, ValueError) as error:
        raise yaml.YAMLError(f"a notebook cannot take one of its values ({error}).") from error


def parse_value(text: str) -> Any:
    """The value of ``-p NAME VALUE``, read as in a params file. A mapping needs its braces."""
    try:
        value = None if text == "None" else _load(text)
    except yaml.YAMLError:
        return text
    if isinstance(value, dict) and text.lstrip().startswith("{") and (":" in text or not value):
        if any(":" in key and item is None for key, item in value.items()):
            raise InputError(f"{text} needs a space after each colon, as in {{name: 1}}.")
        return value
    return value if value is None or isinstance(value, int | float | list) else text


def read_params(path: Path) -> dict[str, Any]:
    try:
        content = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"])
        text = content.unicode_markup or ""
        params = _load(text.replace("\xa0", " ").expandtabs(2).rstrip("\x1a\0"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if not isinstance(params, dict):
        raise InputError(f"{path} must hold one 'name: value' line for each parameter.")
    return params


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
        check_names(block, unswept)
        for name, values in block.items():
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
