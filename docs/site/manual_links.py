"""A Sphinx extension: where a docstring names a page of docs/, the reference links to it."""

import re

from sphinx.application import Sphinx


def link(app: Sphinx, what: str, name: str, thing: object, _: object, lines: list[str]) -> None:
    lines[:] = [re.sub(r"\b(docs/[\w-]+)\.md\b", r":doc:`/\1`", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", link)
