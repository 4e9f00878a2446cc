import ast
import io
import os
import re
import warnings
from contextlib import redirect_stdout

import nbformat
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from matplotlib.figure import Figure
from PIL import Image
from wrong_answers import WRONG_ANSWERS

from ood_lib import load_setting
from ood_lib.cli import main
from ood_lib.runner.plan import declared_parameters, plan

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["OOD_LIB_PROGRESS"] = "0"


@pytest.fixture(scope="session", autouse=True)
def _never_the_users_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OOD_LIB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OOD_LIB_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("OOD_LIB_DEVICE", "cpu")
        patch.setenv("OOD_LIB_PRECISION", "float32")
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Each call gives a new, empty cache, which is used from then on."""
    made = []

    def renew():
        made.append(tmp_path / f"cache{len(made)}")
        monkeypatch.setenv("OOD_LIB_CACHE", str(made[-1]))
        return made[-1]

    renew()
    return renew


@pytest.fixture(scope="session")
def digits():
    return load_setting("digits:0-4", "digits:5-9")


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def save_image():
    def save(image, path, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(image, np.ndarray):
            image = Image.fromarray(image.squeeze())
        image.save(path, **options)
        return path

    return save


@pytest.fixture
def run_cells(tmp_path):
    """Runs a smoke profile in this process, which spares a kernel's ten seconds of imports.

    Returns the notebook's variables. What ends a cell is drawn, as Jupyter would draw it.
    Each exercise's check must pass its solution, and fail constants, identities and its mistakes.
    """

    def run(notebook, params_file=None, **overrides):
        (job,) = plan([str(notebook)], "smoke", params_file, overrides, tmp_path)
        variables, drawn, solutions = {}, [], _solutions(job.notebook)
        for cell in nbformat.reads(job.source, 4).cells:
            if cell.cell_type == "code":
                shown, tags = _execute(cell.source, variables), cell.metadata.get("tags", [])
                drawn.append(_draw(shown))
                if "parameters" in tags:
                    variables |= job.parameters
                    given = {name: variables[name] for name in declared_parameters(job.notebook)}
                if "check" in tags:
                    _try_answers(cell.source, variables, solutions.pop(0))
        assert not solutions, "A solution has no exercise."
        changed = [name for name in given if variables[name] != given[name]]
        assert not changed, "A cell overwrites a parameter."
        assert any(drawn), "The notebook shows nothing."
        return variables

    return run


@pytest.fixture
def run_smoke(run_cells, capsys):
    def run(name, **smaller):
        folder = run_cells(name, **smaller)["run"].folder
        return pd.read_csv(folder / "summary.csv", index_col=0), folder, capsys.readouterr().out

    return run


def _solutions(notebook):
    file = notebook.parent / "solutions" / f"{notebook.stem}.py"
    parts = re.split("^# %% .*", file.read_text("utf-8") if file.exists() else "", flags=re.M)
    return parts[1:]


LAZY_ANSWERS = ["0", "1", "0.5", "given[0]", "given[-1]", "np.ones(len(given[-1]))"]


def _try_answers(check, variables, solution):
    name = re.search(r"def (\w+)", solution)[1]
    mistakes = WRONG_ANSWERS.get(name, [])

    def verdict(answer):
        exec(answer, variables)
        with redirect_stdout(io.StringIO()) as printed:
            exec(check, variables)
        said = printed.getvalue().strip()
        return "Right." if said.endswith("Right.") else said

    assert verdict("").startswith("Not solved yet")
    for lazy in LAZY_ANSWERS:
        with warnings.catch_warnings(action="ignore"):  # a constant has no correlation
            assert verdict(f"def {name}(*given): return {lazy}").startswith("Not yet."), (
                name,
                lazy,
            )

    assert mistakes or "assert_as_in_key" in check, f"No wrong answer tests this check: {check}"
    for right, wrong, hint in mistakes:
        assert right in solution
        said = verdict(solution.replace(right, wrong))
        assert said.startswith("Not yet."), (wrong, said)
        assert hint in said, (wrong, said)
    assert verdict(solution) == "Right."


def _execute(source, variables):
    """Returns the value of the last expression, as a cell does."""
    tree = ast.parse(source)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, "cell", "exec"), variables)
    return last and eval(compile(ast.Expression(last), "cell", "eval"), variables)


def _draw(shown):
    if isinstance(shown, Figure):
        shown.savefig(picture := io.BytesIO(), dpi=30)
        return picture.getvalue()
    if hasattr(shown, "png"):
        shown.start()
        assert shown.problem.value == ""
        return shown.png()
    return "data:image/" in getattr(shown, "_repr_html_", str)()


@pytest.fixture
def exact_images(monkeypatch):
    """Lowers the number of known images that kernel RETO's regression holds exactly."""

    def lower(count):
        for module in ("detectors.shared.kernel_novelty", "screening.folds"):
            monkeypatch.setattr(f"ood_lib.{module}.MOST_EXACT", count)

    return lower
