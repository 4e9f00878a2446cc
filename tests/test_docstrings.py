"""Shift-Tab in JupyterLab, and the site's API reference, show these docstrings."""

import doctest
import importlib
import pkgutil

import ood_lib


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    modules = [module.name for module in pkgutil.walk_packages(ood_lib.__path__, "ood_lib.")]
    modules.remove("ood_lib.__main__")
    results = [doctest.testmod(importlib.import_module(m), optionflags=flags) for m in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 100
