"""Find the notebooks, and execute them with papermill."""

from __future__ import annotations

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ood_lib.errors import InputError, unknown_name
from ood_lib.storage import make_folder, write_atomically
from ood_lib.study.params import assigned_names, check_names, read_params

KERNEL = "ood-lib"


class NotebookFailedError(Exception):
    """A cell raised something other than an InputError."""


def bundled(folder: str) -> Path:
    """Inside the package when it came from a wheel; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def bundled_notebooks() -> list[Path]:
    return sorted(bundled("notebooks").glob("*.ipynb"))


def short_name(notebook: Path) -> str:
    return notebook.stem.partition("_")[2].replace("_", "-")


def find_notebook(name: str) -> Path:
    """By path, by file name, by number, or by the name without its number."""
    if name.endswith(".ipynb") and Path(name).is_file():
        return Path(name)
    wanted = Path(name).stem.replace("_", "-")
    for path in bundled_notebooks():
        number = path.stem.partition("_")[0]
        if wanted in (path.stem.replace("_", "-"), short_name(path), number, number.lstrip("0")):
            return path
    raise unknown_name("notebook", name, map(short_name, bundled_notebooks()))


def declared_parameters(notebook: Path) -> list[str]:
    try:
        cells = json.loads(notebook.read_bytes())["cells"]
        tagged = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{notebook} is not a notebook. Save it again from JupyterLab.") from error
    return [name for cell in tagged for name in assigned_names("".join(cell["source"]))]


def _profile_file(notebook: Path, profile: str) -> Path:
    places = (notebook.resolve().parent.parent / "params", bundled("params"))
    files = (place / notebook.stem / f"{profile}.yaml" for place in places)
    if (found := next((file for file in files if file.is_file()), None)) is None:
        raise InputError(f"{notebook.stem} has no {profile} profile. Pass a file with --params.")
    return found


@dataclass(frozen=True)
class Job:
    notebook: Path
    parameters: dict[str, Any]
    folder: Path


def plan(
    names: Sequence[str],
    profile: str,
    params_file: Path | None,
    overrides: dict[str, Any],
    out: Path | None,
) -> list[Job]:
    """Check every name before the first notebook starts."""
    notebooks = [find_notebook(name) for name in names] or bundled_notebooks()
    declared = {notebook: declared_parameters(notebook) for notebook in notebooks}
    check_names(overrides, {name for known in declared.values() for name in known})
    jobs = []
    for notebook, known in declared.items():
        file = params_file or _profile_file(notebook, profile)
        parameters = {"profile": file.stem} if "profile" in known else {}
        parameters |= read_params(file) | {k: v for k, v in overrides.items() if k in known}
        check_names(parameters, known)
        default = Path("runs", str(parameters.get("profile", file.stem)), notebook.stem)
        folder = out / notebook.stem if out else Path(str(parameters.get("out_dir") or default))
        if "out_dir" in known:
            parameters["out_dir"] = str(folder)
        jobs.append(Job(notebook, parameters, folder))
    return jobs


@contextmanager
def _own_kernel() -> Iterator[Path]:
    """A scratch folder with a kernel for this very interpreter, whatever else is registered."""
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {
        "argv": [*command, "--IPKernelApp.capture_fd_output=False", "--log-level=ERROR"],
        "display_name": KERNEL,
        "language": "python",
        "env": {
            "OOD_LIB_PROGRESS": os.environ.get("OOD_LIB_PROGRESS", "terminal"),
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        },
    }
    before = os.environ.get("JUPYTER_PATH")
    with tempfile.TemporaryDirectory() as scratch:
        write_atomically(Path(scratch, "kernels", KERNEL, "kernel.json"), json.dumps(spec))
        os.environ["JUPYTER_PATH"] = os.pathsep.join(filter(None, [scratch, before]))
        try:
            yield Path(scratch)
        finally:
            os.environ.pop("JUPYTER_PATH")
            os.environ.update({} if before is None else {"JUPYTER_PATH": before})


def execute(job: Job) -> Path:
    """Leave the executed notebook and its HTML page in the job's folder; return the page."""
    import nbformat
    import papermill
    from nbconvert import HTMLExporter

    name, folder = job.notebook.stem, make_folder(job.folder)
    failed = folder / f"{name}.failed.ipynb"
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with _own_kernel() as scratch:
        output = scratch / "output.ipynb"
        try:
            papermill.execute_notebook(
                job.notebook, output, job.parameters, kernel_name=KERNEL, progress_bar=False
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in ("InputError", "UnreadableImageError"):
                raise InputError(error.evalue) from error
            write_atomically(failed, output.read_bytes())
            raise NotebookFailedError(
                f"{name} failed with {error.ename}: {error.evalue}. See {failed}."
            ) from error
        notebook = nbformat.read(output, as_version=4)
    # The temporary kernel is gone, so the copy must open with the ordinary one.
    notebook.metadata["kernelspec"] = {
        "name": "python3",
        "display_name": "Python 3",
        "language": "python",
    }
    write_atomically(folder / f"{name}.ipynb", nbformat.writes(notebook))
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.log.setLevel(logging.ERROR)
    page = exporter.from_notebook_node(notebook, {"metadata": {"name": name}})[0]
    write_atomically(folder / f"{name}.html", page)
    failed.unlink(missing_ok=True)
    return folder / f"{name}.html"


def summary_of(job: Job) -> str:
    """The summary table of an executed job, under what it was measured on. Empty without one."""
    import pandas as pd

    if not (job.folder / "run.json").exists():
        return ""
    record = json.loads((job.folder / "run.json").read_bytes())
    parameters = record["parameters"]
    shown = ["profile", "model", "seeds", "seed"]
    shown += [] if parameters.get("train_dir") else ["id_data", "ood_data", "stand_in_model"]
    origin = [f"{k}: {v}" for k, v in parameters.items() if k in shown and v is not None]
    table = pd.read_csv(job.folder / "summary.csv").to_string(index=False, na_rep="-")
    return "".join(f"{part}\n" for part in (", ".join(origin), record["data_note"], table) if part)
