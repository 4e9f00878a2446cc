"""Read parameters, and check them against those that a notebook declares."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ood_lib.support.errors import InputError, check_choice
from ood_lib.support.text import OF_PARAMS, decoded, load_yaml

PARAMS_VERSION = 1
# The entries of a notebook's dict ``training``. Each may also be given by its own name.
TRAINING = (
    *("learning_rate", "batch_size", "validation_share", "recipe", "checkpoint", "stop_on"),
    *("patience", "max_steps", "fine_tune_epochs", "fine_tune_rate", "fine_tune_size"),
    *("outliers", "per_detector"),
)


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


def settable(declared: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the declared parameters, and of the entries of ``training``."""
    entries = TRAINING if isinstance(declared.get("training"), dict) else ()
    return dict.fromkeys(entries) | dict(declared)


def checked(given: Mapping[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """``given`` under the declared names alone, with any entries of ``training`` moved into it."""
    known = settable(declared)
    for name, value in given.items():
        check_choice("parameter", name, known)
        if isinstance(known[name], bool) and value not in (True, False):
            raise InputError(f"{name} must be True or False, spelt just so, and not {value!r}.")
    if str(version := given.get("params_version", PARAMS_VERSION)) != str(PARAMS_VERSION):
        raise InputError(
            f"params_version is {version!r}, and this release reads version {PARAMS_VERSION}. "
            "Upgrade ood_lib, or correct the number."
        )
    values = {name: value for name, value in given.items() if name in declared}
    if not (free := known.keys() - declared.keys()):
        return values
    training = given.get("training", declared["training"]) or {}
    if not isinstance(training, dict):
        raise InputError(f"training must hold 'name: value' entries, not {training!r}.")
    if twice := training.keys() & declared.keys():
        raise InputError(f"{min(twice)} is a parameter of its own. Move it out of training.")
    entries = {name: value for name, value in given.items() if name in free}
    return values | ({"training": training | entries} if entries else {})


def read_params(path: Path) -> dict[str, Any]:
    try:
        text = decoded(path.read_bytes(), OF_PARAMS)
        # People indent with tabs and paste from web pages, and YAML allows only plain spaces.
        params = load_yaml(text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " "))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML: {problem}") from error
    if not isinstance(params, dict):
        raise InputError(f"{path} must hold one 'name: value' line for each parameter.")
    return params
