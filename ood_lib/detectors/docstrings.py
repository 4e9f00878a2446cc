"""Completes our detectors' docstrings, so that ``help`` shows every argument and an example."""

from __future__ import annotations

import inspect
import re

EXAMPLE = """Examples
--------
>>> from ood_lib import load_setting, make_detector
>>> data = load_setting("digits:0-4", "digits:5-9")
>>> detector = make_detector("{name}", epochs=5)
>>> detector = detector.fit(data.train_images, data.train_labels, data.test_images)
>>> detector.ood_score(data.test_images[:3]).shape
(3,)"""


def completed(own: str, parent: str, name: str | None) -> str:
    """``own``, with the parent's arguments as "Other Parameters". Both are in NumPy's style."""
    sections = _sections(own)
    inherited = [text for title, text in _sections(parent).items() if "Parameters" in title]
    parts = [sections.pop("")]
    if "Parameters" in sections:
        parts.append(_titled("Parameters", sections.pop("Parameters")))
    parts.append(_titled("Other Parameters", "\n".join(inherited)))
    parts += [_titled(title, text) for title, text in sections.items()]
    if name and "Examples" not in sections:
        parts.append(EXAMPLE.format(name=name))
    return "\n\n".join(parts)


def _sections(docstring: str) -> dict[str, str]:
    summary, *rest = re.split(r"\n\n([A-Z][\w ]+)\n-{4,}\n", inspect.cleandoc(docstring))
    return {"": summary} | dict(zip(rest[::2], rest[1::2], strict=True))


def _titled(title: str, text: str) -> str:
    return f"{title}\n{'-' * len(title)}\n{text}"
