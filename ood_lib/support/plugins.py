"""A user's own code, named as ``module:name``, and how to tell it from ours."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ood_lib.support.errors import InputError, check_choice

_asked_for: set[str] = set()


def is_reference(text: object) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"\w[\w.]*:\w[\w.]*", text))


def imported(reference: str) -> Any:
    """What ``module:name`` stands for. Never pass it a name that was read from a saved file."""
    module_name, _, name = reference.partition(":")
    if not is_reference(reference) or module_name.endswith(".py"):
        raise InputError(f"Name your code as module:name, with no folder or .py: {reference!r}.")
    # The console script, unlike python -m, leaves the current directory off the path.
    here, top = Path.cwd(), module_name.partition(".")[0]
    is_here = (here / f"{top}.py").is_file() or (here / top).is_dir()
    if is_here and {"", str(here)}.isdisjoint(sys.path):
        sys.path.insert(0, str(here))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (top, module_name):
            raise InputError(
                f"There is no module {module_name} for {reference}. Put it in the current "
                f"directory ({here}) or on PYTHONPATH."
            ) from error
        raise InputError(f"Importing {module_name} failed: {error!r}. Mend it.") from error
    try:
        found = functools.reduce(getattr, name.split("."), module)
    except AttributeError as error:
        raise InputError(f"{module!r} has no {name}. Check the name.") from error
    _asked_for.add(reference)
    return found


def trusted(reference: str, argument: str) -> str:
    """A name from a saved file, provided that the user has asked for that code in this process."""
    if reference not in _asked_for:
        raise InputError(
            f"This detector's {argument} is {reference}, and loading never runs what a file names. "
            f"If you trust that code, call load(path, {argument}={reference!r}), or on the command "
            f"line add --code {reference}."
        )
    return reference


def check_function(name: str, value: Any, known: Iterable[str]) -> None:
    """One of ours by its name, or a user's, itself or as ``module:function``."""
    if not callable(imported(value) if is_reference(value) else value):
        check_choice(name, value, known)


def function_of(value: Any, ours: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    check_function("function", value, ours)
    return value if callable(value) else ours.get(value) or imported(value)


def name_of(function: Callable[..., Any]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def package_of(code: Any) -> str:
    """The top-level package that defines a class or a function."""
    while isinstance(code, functools.partial):
        code = code.func
    return str(getattr(code, "__module__", "")).partition(".")[0]


def is_ours(code: Any) -> bool:
    """Other code can change without a trace that a hash could see, so nothing of it is cached."""
    return package_of(code) == "ood_lib"
