"""The committed notebooks can be read without a kernel."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
script = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/renew_outputs.py")))
LOCAL_PATH = re.compile(r"(?<![\w./~])/(home|Users|root|tmp|var|work|opt)/|\b[A-Z]:\\\\Users")


def test_every_notebook_holds_the_outputs_of_its_code():
    stale = [path.name for path in NOTEBOOKS if not script.is_current(nbformat.read(path, 4))]
    assert not stale, "Run: python scripts/renew_outputs.py"


def test_the_outputs_are_small_and_hold_no_path_error_or_live_widget():
    assert sum(path.stat().st_size for path in NOTEBOOKS) <= 15e6
    for path in NOTEBOOKS:
        for cell in nbformat.read(path, 4).cells:
            text = re.sub(r"[\w+/]{200,}", "", json.dumps(cell.get("outputs", [])))  # pictures
            assert not LOCAL_PATH.search(text), path.name
            assert '"output_type": "error"' not in text, path.name
            assert "widget-view" not in text, path.name


def test_renewing_keeps_a_still_and_an_edit_to_the_code_is_noticed(tmp_path):
    code = """import os, numpy as np
from ood_lib import widgets
from ood_lib.support.storage import cache_dir
print(os.getcwd(), cache_dir() / "models")
widgets.threshold_explorer([1, 2], [0, 1], np.zeros((2, 8, 8), np.uint8))"""
    path = tmp_path / "mine.ipynb"
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Why?"), new_code_cell(code)]), path)
    assert script.renew(path) == ""
    notebook = nbformat.read(path, 4)
    printed, picture, words = notebook.cells[1].outputs
    assert printed.text == ". OOD_LIB_CACHE/models\n"
    assert set(picture.data) == {"image/png", "text/plain"}
    assert "Of 1 flags" in words.data["text/html"]
    assert "base64" not in words.data["text/html"]

    notebook.cells[0].source += " Because."
    assert script.is_current(notebook)
    notebook.cells[1].source = "1 / 0"
    assert not script.is_current(notebook)
    nbformat.write(notebook, path)
    assert script.renew(path) == "ZeroDivisionError: division by zero"
    assert nbformat.read(path, 4) == notebook
