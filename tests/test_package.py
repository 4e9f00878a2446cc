"""The package as a whole: the order of its imports, and its wheel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ood_lib.runner.records import library_digest

CHECKOUT = Path(__file__).parents[1]


def lint_imports(folder):
    code = "from importlinter.cli import lint_imports_command; lint_imports_command()"
    environment = os.environ | {"PYTHONPATH": str(folder), "COLUMNS": "200"}
    command = [sys.executable, "-c", code, "--no-cache"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_imports_point_one_way():
    result = lint_imports(CHECKOUT)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("file", "line", "contract"),
    [
        ("detectors/knn.py", "import ood_lib.viz.style", "Imports point down"),
        ("runner/params.py", "import ood_lib.metrics", "The runner knows no science"),
        ("runner/params.py", "import ood_lib.runner.plan", "No circles"),
    ],
)
def test_an_import_the_wrong_way_is_found(tmp_path, file, line, contract):
    shutil.copytree(CHECKOUT / "ood_lib", tmp_path / "ood_lib")
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    with (tmp_path / "ood_lib" / file).open("a") as module:
        module.write(f"{line}\n")
    assert f"{contract} BROKEN" in lint_imports(tmp_path).stdout


def test_the_wheel_runs_the_tour_outside_the_checkout(tmp_path):
    site, pip = tmp_path / "site", [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *alone, "--wheel-dir", tmp_path, CHECKOUT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *alone, "--no-compile", "--target", site, wheel], check=True)

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    probe = "from ood_lib.runner.plan import bundled; print(bundled('notebooks'), end='')"
    notebooks = subprocess.check_output([sys.executable, "-c", probe], **options)
    assert Path(notebooks) == site / "ood_lib/notebooks"
    command = [site / "bin/ood-lib", "run", "tour", "-p", "epochs", "5", "-p", "members", "2"]
    printed = subprocess.check_output(command, **options)
    assert "mahalanobis" in printed
    folder = tmp_path / "runs/smoke/01_tour"
    assert "data:image/png" in (folder / "01_tour.html").read_text("utf-8")
    assert json.loads((folder / "run.json").read_text())["parameters"]["members"] == 2

    probe = "from ood_lib.runner.records import library_digest; print(library_digest(), end='')"
    assert subprocess.check_output([sys.executable, "-c", probe], **options) == library_digest()

    def files_in(package):
        paths = (path for path in package.rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in paths}

    assert files_in(CHECKOUT / "ood_lib") <= files_in(site / "ood_lib")


def test_a_notebook_does_not_wait_for_what_executes_it():
    probe = "import sys, ood_lib.study.record; print('papermill' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "False"
