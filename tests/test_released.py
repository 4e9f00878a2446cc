"""What was written against the last release, or stored with it, keeps working.

``stored/`` holds the release's own files. Add to them; never rewrite one. In its list of names, a
value gives the arguments: ``=`` marks an optional one, and those after ``*`` go by keyword.
"""

import inspect
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from ood_lib import make_detector, widgets
from ood_lib.cli import main
from ood_lib.detectors.base import check_model
from ood_lib.runner.index_page import write_index
from ood_lib.runner.plan import bundled, declared_parameters, plan

STORED = Path(__file__).with_name("stored")
SURFACE = json.loads((STORED / "surface-0.1.0.json").read_text())
# Enough to reach every line of a notebook. What it finds is tested on today's notebooks.
TINY = {
    **{"seeds": [0], "members": 2, "epochs": 2, "fine_tune_epochs": 1, "max_steps": 2, "draws": 2},
    **{"long_epochs": 2, "learning_rates": [0.01], "batch_sizes": [512], "classifier": {}},
    **{"test_sizes": [50], "ood_ratios": [0.2], "corruptions": ["contrast"]},
    **{"methods": ["nearest", "bilinear"], "variations": {"base": {}, "fast": {"batch_size": 16}}},
}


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


@pytest.mark.parametrize("number", range(16))
def test_a_released_notebook_runs(released, run_cells, number):
    (old,) = released.glob(f"notebooks/{number:02}_*.ipynb")
    tiny = {name: TINY[name] for name in declared_parameters(old) if name in TINY}
    if number == 7:  # its profile lists every detector
        tiny["detectors"] = ["reto", "ensemble", "knn"]
    assert run_cells(old, **tiny)["run"].name == old.stem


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
