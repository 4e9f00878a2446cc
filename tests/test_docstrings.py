"""Shift-Tab in JupyterLab, and the book's API reference, show these docstrings."""

import doctest
import importlib
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from ood_lib.runner.reference import reference_html

ROOT = Path(__file__).parents[1]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("ood_lib/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.testmod(importlib.import_module(module), optionflags=flags)
    assert (failed, attempted > 0) == (0, True)


def test_the_reference_sets_arguments_and_examples():
    page = BeautifulSoup(reference_html(), "html.parser")
    entry = page.find(id="ood_lib.widgets.table_explorer").parent
    names = [term.text.split()[0] for term in entry.select("dt")]
    assert names == ["results", "compare", "baseline", "pictures"]
    assert "One value of that column" in entry.select("dd")[2].text
    assert entry.pre.text.startswith(">>> import pandas")
