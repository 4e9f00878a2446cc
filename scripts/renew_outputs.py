"""Execute the notebooks, and store their outputs in them for readers without a kernel.

python scripts/renew_outputs.py [--force] [NOTEBOOK ...]

Each notebook is saved as soon as it has run. One whose code has not changed since then is skipped,
so the same command resumes. After a change to ood_lib or to the kept results, add --force.
"""

import argparse
import contextlib
import re
import sys
import tempfile
from pathlib import Path

import nbformat

from ood_lib.runner.execute import execute
from ood_lib.runner.notebook_page import shows_nothing
from ood_lib.runner.plan import Task, bundled, find_notebook
from ood_lib.support.storage import cache_dir, data_dir, digest, write_atomically

MARK = "outputs_of_code"  # in a notebook's metadata: the digest of the code behind its outputs


def code_digest(notebook: nbformat.NotebookNode) -> str:
    """Prose may change without a new run."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return digest(code)


def is_current(notebook: nbformat.NotebookNode) -> bool:
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
    has_run = all(cell.execution_count for cell in cells)
    return has_run and notebook.metadata.get(MARK) == code_digest(notebook)


def for_a_reader(outputs: list) -> list:
    """A widget becomes its still: a plain picture and its words, which any viewer shows."""
    kept = []
    for output in outputs:
        if shows_nothing(output):
            continue
        data = output.get("data", {})
        kept.append(output)
        if "image/png" in data and "ood-still-" in data.get("text/html", ""):
            plumbing = r'<img src="data:[^>]*>|<style>.*?</style>| class="ood-still-\w+"'
            words = re.sub(plumbing, "", data.pop("text/html"))
            kept.append(nbformat.v4.new_output("display_data", {"text/html": words}))
    return kept


def without_local_paths(text: str, scratch: str) -> str:
    places = {
        str(cache_dir()): "OOD_LIB_CACHE",
        str(data_dir()): "OOD_LIB_DATA",
        scratch: ".",
        sys.prefix: ".venv",
        str(bundled("notebooks").parent): "..",
        str(Path.home()): "~",
    }
    for place in sorted(places, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/+]){re.escape(place)}(?!\w)", places[place], text)
    return text


def renew(path: Path) -> str:
    """Returns the error, if there is one. The notebook is then left as it was."""
    notebook = nbformat.read(path, 4)
    task = Task(nbformat.writes(notebook), parameters={}, own_code={}, pdf=False, asked=())
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        execution = execute(task, {"OOD_LIB_PROGRESS": "0"}, abandoned=lambda: False)
    if execution.error:
        return execution.error
    executed = nbformat.reads(without_local_paths(execution.notebook, scratch), 4)
    for cell, ran in zip(notebook.cells, executed.cells, strict=True):
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = for_a_reader(ran.outputs), ran.execution_count
    notebook.metadata.pop("widgets", None)
    notebook.metadata[MARK] = code_digest(notebook)
    write_atomically(path, nbformat.writes(notebook) + "\n")
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("notebooks", nargs="*", type=find_notebook, help="names or paths (all)")
    parser.add_argument("--force", action="store_true", help="also those whose code is unchanged")
    arguments = parser.parse_args()
    status = 0
    for path in arguments.notebooks or sorted(bundled("notebooks").glob("*.ipynb")):
        if not arguments.force and is_current(nbformat.read(path, 4)):
            print(f"{path.name}: current", flush=True)
        elif error := renew(path.resolve()):
            print(f"{path.name}: failed with {error}", flush=True)
            status = 1
        else:
            print(f"{path.name}: renewed, {path.stat().st_size / 1e6:.2f} MB", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
