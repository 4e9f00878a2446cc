"""Read and check parameters, without running anything."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import yaml

from ood_lib.errors import InputError, check_choice

PARAMS_VERSION = 1
PROFILES = ("smoke", "laptop", "paper")


def assigned_names(source: str) -> list[str]:
    """The names that a cell assigns at its top level."""
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return []
    targets = [t for s in statements if isinstance(s, ast.Assign) for t in s.targets]
    targets += [s.target for s in statements if isinstance(s, ast.AnnAssign)]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def check_names(given: Iterable[str], declared: Collection[str]) -> None:
    for name in given:
        check_choice("parameter", name, declared)


def check_version(version: object) -> None:
    if str(version) != str(PARAMS_VERSION):
        raise InputError(
            f"params_version is {version!r}, and this release reads version {PARAMS_VERSION}. "
            "Upgrade ood_lib, or correct the number."
        )


def parse_value(text: str) -> Any:
    """The value of ``-p NAME VALUE``, read as it would be in a params file."""
    try:
        value = None if text == "None" else yaml.safe_load(text)
    except yaml.YAMLError:
        return text
    return value if value is None or isinstance(value, int | float | list) else text


def read_params(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    try:
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    text = text.replace("\xa0", " ").expandtabs(2).rstrip("\x1a\0")
    try:
        params, node = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if node is None or not isinstance(params, dict):
        raise InputError(f"{path} must hold one 'name: value' line for each parameter.")
    names = [str(key.value) for key, _ in node.value]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{path} sets {', '.join(repeated)} more than once. Keep one line each.")
    check_version(params.get("params_version", PARAMS_VERSION))
    return params
