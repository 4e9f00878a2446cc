"""The book's API reference, made from the docstrings of the public names."""

from __future__ import annotations

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from ood_lib.plugins import is_ours
from ood_lib.runner.notebook_page import markdown_html

PUBLIC_MODULES = ("ood_lib", "ood_lib.metrics", "ood_lib.widgets")
TO_MARKDOWN = {
    r"^>>> .*(\n.+)*": r"```pycon\n\g<0>\n```",  # an example
    r"^(\w[\w ]*)\n-{3,}$": r"### \1",  # a section
    r"^(?!>>>|\.\.\.)(\S.*)\n(?=    \S)": r"- `\1`: ",  # an argument, above its description
}


def public_objects() -> dict[str, Any]:
    """By full name: the public classes and functions, each class followed by its own methods."""
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(module.__all__, key=str.lower):
            found[f"{module.__name__}.{name}"] = thing = getattr(module, name)
            # A widget's methods serve its controls.
            if inspect.isclass(thing) and module.__name__ == "ood_lib":
                for member, method in inspect.getmembers(thing, inspect.isroutine):
                    if is_ours(method) and member in vars(thing) and not member.startswith("_"):
                        found[f"ood_lib.{name}.{member}"] = method
    return {name: thing for name, thing in found.items() if callable(thing)}


def _entry(name: str, thing: Any) -> str:
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    arguments = {} if is_error else dict(inspect.signature(thing).parameters)
    plain = [
        each.replace(annotation=each.empty) for key, each in arguments.items() if key != "self"
    ]
    text = inspect.getdoc(thing) or ""
    for pattern, replacement in TO_MARKDOWN.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    body = markdown_html(f"`{name}{inspect.Signature(plain)}`\n\n{text}", Path())
    return f'<section><h2 id="{name}">{name}</h2>{body}</section>'


def reference_html() -> str:
    objects = public_objects()
    links = " · ".join(f'<a href="#{name}">{name.removeprefix("ood_lib.")}</a>' for name in objects)
    entries = "".join(_entry(name, thing) for name, thing in objects.items())
    return f"<h1>API reference</h1><p>{links}</p>{entries}"
