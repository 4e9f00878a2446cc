"""Find the notebooks, and plan their runs."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ood_lib.runner.grid import GRID, Point, expand, folder_name
from ood_lib.runner.own_code import own_files
from ood_lib.runner.params import assigned_values, checked, read_params, settable
from ood_lib.support.errors import InputError, check_choice, unknown_name
from ood_lib.support.storage import user_path


def bundled(folder: str) -> Path:
    """Inside the package when it came from a wheel; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_notebooks() -> list[Path]:
    """The study, of which the template and its copies are no part."""
    paths = bundled("notebooks").glob("*.ipynb")
    return sorted(path for path in paths if not path.name.startswith("template"))


def short_name(notebook: Path) -> str:
    return notebook.stem.partition("_")[2].replace("_", "-")


def find_notebook(name: str) -> Path:
    """By path, by file name, by number, or by the name without its number."""
    if name.endswith(".ipynb") and user_path(name).is_file():
        return user_path(name)
    wanted = Path(name).stem.replace("_", "-")
    for path in bundled_notebooks():
        number = path.stem.partition("_")[0]
        if wanted in (path.stem.replace("_", "-"), short_name(path), number, number.lstrip("0")):
            return path
    raise unknown_name("notebook", name, map(short_name, bundled_notebooks()))


def texts_of(source: str, kind: str) -> list[str]:
    """The text of a notebook's "code" or "markdown" cells."""
    cells = json.loads(source)["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == kind]


def declared_parameters(notebook: Path) -> dict[str, Any]:
    """The defaults in its cell with the tag "parameters"."""
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
        return assigned_values("\n".join("".join(cell["source"]) for cell in tagged))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{notebook} is not a notebook. Save it again from JupyterLab.") from error


def question_of(source: str) -> str:
    """A notebook's first heading."""
    heading = re.search("^#+(.*)", "\n".join(texts_of(source, "markdown")), re.MULTILINE)
    return heading[1].strip() if heading else ""


def _profile_file(notebook: Path, profile: str) -> Path:
    places = (notebook.resolve().parent.parent / "params", bundled("params"))
    files = (place / notebook.stem / f"{profile}.yaml" for place in places)
    if (found := next((file for file in files if file.is_file()), None)) is None:
        raise InputError(f"{notebook.stem} has no {profile} profile. Pass a file with --params.")
    return found


@dataclass(frozen=True)
class Task:
    """What a kernel needs for a run, on any machine."""

    source: str = field(repr=False)  # as it was when planned, whatever is edited meanwhile
    parameters: dict[str, Any]
    own_code: dict[str, bytes] = field(repr=False)  # the user's modules, by relative path
    pdf: bool  # whether each figure is wanted as PDF too
    asked: tuple[str, ...]  # the parameters that must have an effect


@dataclass(frozen=True)
class Job(Task):
    """One execution of a notebook, and where its results go."""

    notebook: Path
    profile: str
    folder: Path
    root: Path  # where the index page goes
    point: Point  # empty outside a sweep

    @property
    def home(self) -> Path:
        """The notebook's folder, which in a sweep holds a folder for each point."""
        return self.folder.parent if self.point else self.folder

    @property
    def page(self) -> Path:
        return self.folder / f"{self.notebook.stem}.html"

    @property
    def failed_page(self) -> Path:
        return self.page.with_suffix(".failed.html")

    def __str__(self) -> str:
        return f"{self.notebook.stem}/{self.folder.name}" if self.point else self.notebook.stem


def plan(
    names: Sequence[str],
    profile: str,
    params_file: Path | None,
    overrides: dict[str, Any],
    out: Path | None,
    pdf: bool = False,
) -> list[Job]:
    """A job for each notebook, or for each point of its grid. Checks every name first."""
    notebooks = [find_notebook(name) for name in names] or bundled_notebooks()
    declared = {notebook: declared_parameters(notebook) for notebook in notebooks}
    for name in overrides:
        check_choice("parameter", name, set().union(*map(settable, declared.values())))
    jobs: list[Job] = []
    for notebook, defaults in declared.items():
        file = user_path(params_file or _profile_file(notebook, profile))
        own = {name: value for name, value in overrides.items() if name in settable(defaults)}
        given = {"profile": file.stem} if "profile" in defaults else {}
        given |= read_params(file) | own
        grid = None if GRID in defaults else given.pop(GRID, None)
        label = str(given.get("profile", file.stem))
        root = user_path(out or Path("runs", label))
        home = root / notebook.stem
        if not out and given.get("out_dir"):
            root = home = user_path(str(given["out_dir"]))
        if any(job.home == home for job in jobs):
            raise InputError(f"Two notebooks would write to {home}. Run them one by one.")
        if grid is not None and "out_dir" not in defaults:
            raise InputError(
                f"The runs of a grid would overwrite each other's files, as {notebook} has no "
                "out_dir parameter. Add one, and write all files there."
            )
        source, unswept = notebook.read_text("utf-8-sig"), settable(defaults) | given
        for point in [{}] if grid is None else expand(grid, unswept, own):
            folder = home / folder_name(point) if point else home
            parameters = checked(given | point, defaults)
            parameters |= {"out_dir": str(folder)} if "out_dir" in defaults else {}
            code = own_files(*texts_of(source, "code"), json.dumps(parameters, ensure_ascii=False))
            # What is given to several notebooks or kinds of run at once need not suit each.
            is_mixed = len(declared) > 1 or not point.keys().isdisjoint({"detectors", "settings"})
            asked = () if is_mixed else tuple(own | point)
            task = source, parameters, code, pdf, asked
            jobs.append(Job(*task, notebook, label, folder, root, point))
    return jobs
