"""Read and check parameters, and expand a grid of them, without running anything."""

from __future__ import annotations

import ast
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from bs4 import UnicodeDammit

from ood_lib.errors import InputError, check_choice
from ood_lib.storage import digest

PARAMS_VERSION = 1
GRID = "grid"
MAX_BYTES = 200_000
MAX_VALUES = 50_000  # counted with every alias written out
MAX_POINTS = 1000
NOT_AXES = ("out_dir", "params_version")
Point = dict[str, Any]


def assigned_values(source: str) -> dict[str, Any]:
    """What a cell assigns at its top level. A value that is no literal is given as its code."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return {}
    pairs: list[tuple[ast.expr, ast.expr | None]] = []
    for statement in statements:
        if isinstance(statement, ast.Assign):
            pairs += [(target, statement.value) for target in statement.targets]
        elif isinstance(statement, ast.AnnAssign):
            pairs.append((statement.target, statement.value))
    return {name.id: _literal(value) for name, value in pairs if isinstance(name, ast.Name)}


def _literal(node: ast.expr | None) -> Any:
    try:
        return node and json.loads(json.dumps(ast.literal_eval(node)))
    except (ValueError, TypeError):
        return node and ast.unparse(node)


def check_names(given: Iterable[str], declared: Collection[str]) -> None:
    for name in given:
        check_choice("parameter", name, declared)


def check_version(version: object) -> None:
    if str(version) != str(PARAMS_VERSION):
        raise InputError(
            f"params_version is {version!r}, and this release reads version {PARAMS_VERSION}. "
            "Upgrade ood_lib, or correct the number."
        )


class _Loader(yaml.SafeLoader):
    """A date stays text, as it does under papermill."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _load(text: str, origin: str) -> Any:
    """YAML as plain JSON values. Raises YAMLError, or InputError."""
    try:
        _check_nodes(yaml.compose(text, _Loader), origin)
        return json.loads(json.dumps(yaml.load(text, _Loader)))
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{origin} holds a value that a notebook cannot take ({error}). Use numbers, text, "
            "lists and mappings."
        ) from error


def _check_nodes(root: yaml.Node | None, origin: str) -> None:
    nodes = [root]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            nodes += [part for pair in node.value for part in pair]
            names = Counter(key.value for key, _ in node.value if isinstance(key.value, str))
            if repeated := ", ".join(sorted(name for name in names if names[name] > 1)):
                raise InputError(f"{origin} sets {repeated} more than once. Keep one line each.")
        if len(nodes) > MAX_VALUES:
            raise InputError(f"{origin} holds more than {MAX_VALUES:,} values. Shorten it.")


def parse_value(text: str) -> Any:
    """The value of ``-p NAME VALUE``, read as in a params file. A mapping needs its braces."""
    try:
        value = None if text == "None" else _load(text, "The value after -p")
    except yaml.YAMLError:
        return text
    if isinstance(value, dict) and text.lstrip().startswith("{") and (":" in text or not value):
        if any(":" in key and item is None for key, item in value.items()):
            raise InputError(f"{text} needs a space after each colon, as in {{name: 1}}.")
        return value
    return value if value is None or isinstance(value, int | float | list) else text


def read_params(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} has over {MAX_BYTES:,} bytes. Check that it is a params file.")
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    text = text.replace("\xa0", " ").expandtabs(2).rstrip("\x1a\0")
    try:
        params = _load(text, str(path))
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if not isinstance(params, dict):
        raise InputError(f"{path} must hold one 'name: value' line for each parameter.")
    check_version(params.get("params_version", PARAMS_VERSION))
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
    if name in NOT_AXES:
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
