"""What was written against the last release, or stored with it, keeps working.

``stored/`` holds the release's own files. Add to them; never rewrite one. In its list of names, a
value gives the arguments: ``=`` marks an optional one, and those after ``*`` go by keyword.
"""

import ast
import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ood_lib import make_detector, widgets
from ood_lib.cli import main
from ood_lib.detectors.base import check_model
from ood_lib.moved import MOVED
from ood_lib.runner.index_page import write_index
from ood_lib.runner.params import read_params
from ood_lib.runner.plan import bundled, declared_parameters, plan

STORED = Path(__file__).with_name("stored")
SURFACE = json.loads((STORED / "surface-0.1.0.json").read_text())


def assert_takes(function, arguments):
    """Each argument keeps its name and its place, and none has become required."""
    positional, _, keywords = (part.split() for part in arguments.partition("*"))
    signature, names = inspect.signature(function), [name.rstrip("=") for name in positional]
    bound = signature.bind(*names, **{name.rstrip("="): name.rstrip("=") for name in keywords})
    assert [bound.arguments.get(name) for name in names] == names
    signature.bind(**{name: None for name in positional + keywords if not name.endswith("=")})


@pytest.mark.parametrize("name", SURFACE["names"])
def test_a_released_name_takes_its_arguments(name):
    found = pkgutil.resolve_name(name)
    if SURFACE["names"][name] is not None:
        assert_takes(found, SURFACE["names"][name])


def test_the_released_detectors_and_models_keep_their_names_and_settings():
    for name, arguments in SURFACE["detectors"].items():
        assert_takes(type(make_detector(name)), arguments)
    for model in SURFACE["models"].split():
        check_model(model)


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_a_released_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    offered = re.findall(r"(?:^  |, )(--?[a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    assert set(SURFACE["flags"][command].split()) <= set(offered)


def test_the_released_params_keys_and_files_suit_todays_notebooks(released):
    notebooks = sorted(released.glob("notebooks/*.ipynb"))
    assert len(notebooks) == 16
    for old in notebooks:
        today = bundled("notebooks") / old.name
        assert set(declared_parameters(old)) <= set(declared_parameters(today))
        for file in released.glob(f"params/{old.stem}/*.yaml"):
            assert plan([str(today)], "smoke", file, {}, None)


def program_of(notebook, moved=()):
    """Its statements and its smoke profile, with today's names for modules."""
    cells = nbformat.read(notebook, 4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    for old in moved:
        code = code.replace(f"from {old} ", f"from {MOVED[old]} ")
        (package, name), new = old.rsplit(".", 1), MOVED[old].removeprefix(old.rsplit(".", 1)[0])
        if re.search(rf"from {package} import .*\b{name}\b", code):
            code = re.sub(rf"\b{name}\b", new.lstrip("."), code)
    profile = read_params(notebook.parents[1] / "params" / notebook.stem / "smoke.yaml")
    statements = ast.parse(code).body
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    names = {(node.module, name.name, name.asname) for node in imports for name in node.names}
    return names, [ast.dump(node) for node in statements if node not in imports], profile


def test_the_released_notebooks_run(released, run_cells):
    """One that is today's but for the names of moved modules is run in test_study.py."""
    for old in sorted(released.glob("notebooks/*.ipynb")):
        if program_of(old, MOVED) != program_of(bundled("notebooks") / old.name):
            assert run_cells(old)["run"].name == old.stem


def test_plain_papermill_runs_a_released_notebook(released, tmp_path):
    notebook = released / "notebooks/03_ensemble_size.ipynb"
    command = [sys.executable, "-m", "papermill", notebook, "out.ipynb"]
    command += ["-f", released / "params/03_ensemble_size/smoke.yaml", "-y"]
    command += ["{epochs: 2, members: 2, seeds: [0]}"]
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    subprocess.run(command, check=True, cwd=tmp_path, env=environment)
    folder = tmp_path / "runs/smoke/03_ensemble_size"
    assert pd.read_csv(folder / "results.csv")["members"].max() == 2
    recorded = json.loads((folder / "run.json").read_text())["parameters"]
    assert [*recorded] == [name for name in declared_parameters(notebook) if name != "out_dir"]


def test_released_result_tables_open(released):
    browser = widgets.kept_results(released / "results")
    assert browser.view.means["detector"].iloc[0].startswith("reto")
    browser.choice.value = "03_ensemble_size (laptop)"
    assert browser.problem.value == ""
    assert "with ood_lib 0.1.0" in browser.words()


def test_a_released_sweep_record_opens(tmp_path):
    page = write_index(shutil.copytree(STORED / "sweep-v1", tmp_path / "runs"))
    index = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    assert index.h2.text == "What is the square?"
    assert [cell.text for cell in index.select("td")] == ["3", "9"]
    assert "x = four" in index.select_one(".failed").text
