"""The book's API reference, made from the docstrings of the public names."""

from __future__ import annotations

import html
import importlib
import inspect
import re
from typing import Any

PUBLIC_MODULES = ("ood_lib", "ood_lib.metrics", "ood_lib.widgets")
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
LISTS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Raises")


def public_objects() -> dict[str, Any]:
    """By full name: the public classes and functions, each class followed by its own methods."""
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        for name in sorted(module.__all__, key=str.lower):
            found[f"{module.__name__}.{name}"] = thing = getattr(module, name)
            # A widget's methods serve its controls.
            if inspect.isclass(thing) and module.__name__ == "ood_lib":
                for member in vars(thing):
                    method = getattr(thing, member, None)
                    is_ours = getattr(method, "__module__", "").startswith("ood_lib")
                    if not member.startswith("_") and inspect.isroutine(method) and is_ours:
                        found[f"ood_lib.{name}.{member}"] = method
    return {name: thing for name, thing in found.items() if callable(thing)}


def arguments_of(thing: Any) -> list[inspect.Parameter]:
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return []
    arguments = inspect.signature(thing).parameters.values()
    return [each.replace(annotation=each.empty) for each in arguments if each.name != "self"]


def reference_html() -> str:
    objects = public_objects()
    links = " ".join(f'<a href="#{name}">{name.removeprefix("ood_lib.")}</a>' for name in objects)
    parts = [f'<h1>API reference</h1><p class="names">{links}</p>']
    for name, thing in objects.items():
        signature = html.escape(f"{name}{inspect.Signature(arguments_of(thing))}")
        parts.append(f'<section><h2 id="{name}">{name}</h2><p><code>{signature}</code></p>')
        summary, *sections = SECTION.split(inspect.getdoc(thing) or "")
        parts.append(_prose(summary))
        for title, text in zip(sections[::2], sections[1::2], strict=True):
            parts.append(f"<h3>{title}</h3>{_entries(text) if title in LISTS else _prose(text)}")
        parts.append("</section>")
    return "".join(parts)


def _inline(text: str) -> str:
    return re.sub(r"`+([^`]+)`+", r"<code>\1</code>", html.escape(text))


def _prose(text: str) -> str:
    """Examples and indented formulas keep their lines."""
    return "".join(
        f"<pre><code>{html.escape(block)}</code></pre>"
        if re.search(r"^(>>>|  )", block, re.MULTILINE)
        else f"<p>{_inline(block)}</p>"
        for block in text.strip("\n").split("\n\n")
    )


def _entries(text: str) -> str:
    """A line that starts at the margin names an entry, and the indented ones describe it."""
    entries = re.findall(r"^(\S.*)((?:\n(?: .*)?$)*)", text, re.MULTILINE)
    items = (f"<dt>{_inline(name)}</dt><dd>{_inline(about)}</dd>" for name, about in entries)
    return f"<dl>{''.join(items)}</dl>"
