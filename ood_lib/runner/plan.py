"""Find the notebooks, and plan their runs."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ood_lib.errors import InputError, unknown_name
from ood_lib.runner.own_code import modules_in, own_files
from ood_lib.runner.params import (
    GRID,
    Point,
    assigned_values,
    check_names,
    check_version,
    expand,
    folder_name,
    read_params,
)
from ood_lib.storage import user_path

INDEX = "00_index"
PDF_TAG = "pdf-figures"
PDF_CELL = """%config InlineBackend.figure_formats = ["png", "pdf"]
__import__("matplotlib").rcParams["pdf.fonttype"] = 42  # publishers refuse the default, Type 3"""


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


def _read(notebook: Path) -> tuple[str, dict[str, Any]]:
    """Its text, and the parameters that it declares, with their defaults."""
    try:
        source = notebook.read_text("utf-8-sig")
        cells = [(c["metadata"], "".join(c["source"]), c["cell_type"]) for c in _cells(source)]
        tagged = [code for about, code, _ in cells if "parameters" in about.get("tags", ())]
        # Those that a lesson takes from a params file, but does not show in its cell.
        more = dict(json.loads(source).get("metadata", {}).get("more_parameters", {}))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{notebook} is not a notebook. Save it again from JupyterLab.") from error
    return source, more | {k: v for code in tagged for k, v in assigned_values(code).items()}


def _cells(source: str) -> list[dict[str, Any]]:
    return json.loads(source)["cells"]


def declared_parameters(notebook: Path) -> list[str]:
    return list(_read(notebook)[1])


def question_of(source: str) -> str:
    """A notebook's first heading."""
    texts = ("".join(cell["source"]) for cell in _cells(source) if cell["cell_type"] == "markdown")
    lines = (line for text in texts for line in text.splitlines())
    return next((line.lstrip("#").strip() for line in lines if line.startswith("#")), "")


def course_parts() -> dict[str, str]:
    """Each notebook's part, in the course's order: the index's heading above its first link."""
    parts, heading = {INDEX: ""}, ""
    for cell in _cells((bundled("notebooks") / f"{INDEX}.ipynb").read_text("utf-8")):
        text = "".join(cell["source"])
        for title, notebook in re.findall(r"^## (.*)|\]\((\w+)\.ipynb", text, re.MULTILINE):
            heading = title or heading
            if notebook and heading:
                parts.setdefault(notebook, heading)
    return parts


def _profile_file(notebook: Path, profile: str) -> Path:
    places = (notebook.resolve().parent.parent / "params", bundled("params"))
    files = (place / notebook.stem / f"{profile}.yaml" for place in places)
    if (found := next((file for file in files if file.is_file()), None)) is None:
        raise InputError(f"{notebook.stem} has no {profile} profile. Pass a file with --params.")
    return found


@dataclass(frozen=True)
class Task:
    """What a kernel needs for a run, on any machine."""

    name: str
    source: str
    parameters: dict[str, Any]
    own_code: dict[str, bytes]


@dataclass(frozen=True)
class Job:
    """One execution of a notebook, and where its results go."""

    notebook: Path
    source: str = field(repr=False)  # as it was when planned, whatever is edited meanwhile
    parameters: dict[str, Any]
    profile: str
    folder: Path
    root: Path  # where the index page goes
    point: Point = field(default_factory=dict)  # empty outside a sweep
    own_code: dict[str, bytes] = field(default_factory=dict, repr=False)  # by relative path

    @property
    def task(self) -> Task:
        return Task(self.notebook.name, self.source, self.parameters, self.own_code)

    @property
    def home(self) -> Path:
        """The notebook's folder, which in a sweep holds a folder for each point."""
        return self.folder.parent if self.point else self.folder

    @property
    def page(self) -> Path:
        return self.folder / f"{self.notebook.stem}.html"

    def __str__(self) -> str:
        return f"{self.notebook.stem}/{self.folder.name}" if self.point else self.notebook.stem


def plan(
    names: Sequence[str],
    profile: str,
    params_file: Path | None,
    overrides: dict[str, Any],
    out: Path | None,
) -> list[Job]:
    """A job for each notebook, or for each point of its grid. Checks every name first."""
    notebooks = [find_notebook(name) for name in names] or bundled_notebooks()
    contents = {notebook: _read(notebook) for notebook in notebooks}
    check_names(overrides, {name for _, defaults in contents.values() for name in defaults})
    jobs, homes = [], set()
    for notebook, (source, defaults) in contents.items():
        file = user_path(params_file or _profile_file(notebook, profile))
        own = {name: value for name, value in overrides.items() if name in defaults}
        parameters = {"profile": file.stem} if "profile" in defaults else {}
        parameters |= read_params(file) | own
        grid = None if GRID in defaults else parameters.pop(GRID, None)
        check_names(parameters, defaults)
        if "params_version" in own:
            check_version(own["params_version"])
        label = str(parameters.get("profile", file.stem))
        root = user_path(out or Path("runs", label))
        folder = root / notebook.stem
        if not out and parameters.get("out_dir"):
            root = folder = user_path(str(parameters["out_dir"]))
        if folder in homes:
            raise InputError(f"Two notebooks would write to {folder}. Run them one by one.")
        homes.add(folder)
        if "out_dir" in defaults:
            parameters["out_dir"] = str(folder)
        job = Job(notebook, source, parameters, label, folder, root)
        jobs += [job] if grid is None else _sweep(job, expand(grid, defaults | parameters, own))
    return [replace(job, own_code=own_files(_modules_of(job))) for job in jobs]


def with_pdfs(job: Job) -> Job:
    """An added first cell makes the kernel send each figure as PDF too."""
    notebook = json.loads(job.source)
    cell = {"cell_type": "code", "metadata": {"tags": [PDF_TAG]}, "source": PDF_CELL}
    cell |= {"id": PDF_TAG} if notebook.get("nbformat_minor", 0) >= 5 else {}
    notebook["cells"].insert(0, cell | {"outputs": [], "execution_count": None})
    return replace(job, source=json.dumps(notebook))


def _modules_of(job: Job) -> list[str]:
    code = ["".join(cell["source"]) for cell in _cells(job.source) if cell["cell_type"] == "code"]
    return modules_in("\n".join([*code, json.dumps(job.parameters, ensure_ascii=False)]))


def _sweep(job: Job, points: list[Point]) -> list[Job]:
    if "out_dir" not in job.parameters:
        raise InputError(
            f"The runs of a grid would overwrite each other's files, as {job.notebook} has no "
            "out_dir parameter. Add one, and write all files there."
        )
    jobs = []
    for point in points:
        folder = job.folder / folder_name(point)
        parameters = job.parameters | point | {"out_dir": str(folder)}
        jobs.append(replace(job, parameters=parameters, folder=folder, point=point))
    return jobs
