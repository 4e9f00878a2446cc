"""Shift-Tab in JupyterLab, and the book's API reference, show these docstrings."""

import doctest
import importlib
import pkgutil

from bs4 import BeautifulSoup

import ood_lib
from ood_lib.runner.reference import reference_html


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    modules = [module.name for module in pkgutil.walk_packages(ood_lib.__path__, "ood_lib.")]
    modules.remove("ood_lib.__main__")
    results = [doctest.testmod(importlib.import_module(m), optionflags=flags) for m in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 100


def test_the_reference_sets_arguments_and_examples():
    page = BeautifulSoup(reference_html(), "html.parser")
    assert "set_fit_request" not in page.text  # which scikit-learn adds to each detector
    entry = page.find(id="ood_lib.widgets.table_explorer").parent
    arguments = entry.select("li")
    names = [argument.code.text.split()[0] for argument in arguments]
    assert names == ["results", "compare", "baseline", "pictures"]
    assert "One value of that column" in arguments[2].text
    assert entry.pre.text.startswith(">>> import pandas")
