"""The site's sources: copies of the checkout's pages, and those that are made from the library."""

import html
import importlib
import inspect
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nbformat

import ood_lib
from ood_lib.detectors.registry import DETECTORS

# A page of docs/ that is not named here goes to the end of "Reference".
MANUAL = {
    "Your own images": ["your-own-images", "images", "serving", "method", "results", "speed"],
    "Experiments": ["bench", "extending", "training", "data", "sweeps", "label-noise"],
    "The two papers": ["study", "what-moves-a-score", "papers"],
    "Reference": ["glossary", "commands", "detectors", "library", "teaching", "architecture"],
}
FILES = ("benchmarks", "params", "results", "scripts")  # a link to one becomes a download
MODULES = ("ood_lib", "ood_lib.metrics", "ood_lib.widgets")


def write_pages(checkout: Path, sources: Path) -> None:
    """The folders keep their places, so a relative link is the same here and on a code host."""
    for folder in ("docs", "notebooks", *FILES):
        shutil.copytree(checkout / folder, sources / folder, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(checkout / "CHANGELOG.md", sources)
    for notebook in sources.glob("notebooks/*.ipynb"):
        _prepare(notebook)
    for page in sources.glob("docs/*.md"):
        _write(page, page.read_text("utf-8").replace("](../README.md", "](../index.md"))
    _write_detectors(sources)
    _write_reference(sources / "reference")
    _write(sources / "index.md", (checkout / "README.md").read_text("utf-8"), *_menu(sources))


def _write(page: Path, *blocks: str) -> None:
    page.parent.mkdir(exist_ok=True)
    page.write_text("\n\n".join(blocks) + "\n", "utf-8")


def _toctree(entries: Iterable[str], caption: str = "") -> str:
    options = [":hidden:", f":caption: {caption}"] if caption else [":hidden:"]
    return "\n".join(["```{toctree}", *options, "", *entries, "```"])


def _menu(sources: Path) -> list[str]:
    """The course's parts and their order are those of the index notebook."""
    cells = nbformat.read(sources / "notebooks/00_index.ipynb", 4).cells
    index = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    menu = {"The course": ["Overview <notebooks/00_index>"]}
    for section in index.split("\n## Part ")[1:]:
        links = re.findall(r"^\| \[(.*?)\]\((\w+)\.ipynb\)", section, re.MULTILINE)
        caption = "Part " + section.partition("\n")[0]
        menu[caption] = [f"{title} <notebooks/{name}>" for title, name in links]
    pages = sorted(page.stem for page in sources.glob("docs/*.md"))
    others = [name for name in pages if not any(name in names for names in MANUAL.values())]
    for caption, names in MANUAL.items():
        menu[caption] = [f"docs/{name}" for name in names]
    menu["Experiments"].append("The notebook template <notebooks/template>")
    menu["Reference"] += [f"reference/{module}" for module in MODULES]
    menu["Reference"] += [*(f"docs/{name}" for name in others), "CHANGELOG"]
    return [_toctree(entries, caption) for caption, entries in menu.items()]


def _prepare(path: Path) -> None:
    """Fold the solutions in at the foot, and describe the pictures inside HTML outputs."""
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        alt = html.escape(cell.metadata.get("mystnb", {}).get("image", {}).get("alt", ""))
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "text/html" in data:
                data["text/html"] = data["text/html"].replace('alt=""', f'alt="{alt}"')
    if (solutions := path.parent / "solutions" / f"{path.stem}.py").is_file():
        code = f"````python\n{solutions.read_text('utf-8')}````"
        folded = f"<details><summary>Solutions to the exercises</summary>\n\n{code}\n\n</details>"
        notebook.cells.append(nbformat.v4.new_markdown_cell(folded))
    nbformat.write(notebook, path)


def _heading(title: str) -> str:
    return f"{title}\n{'=' * len(title)}"


def _own_methods(kind: type) -> list[str]:
    """Not those that scikit-learn adds to each estimator."""
    return [
        name
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if name in vars(kind) and not name.startswith("_") and "ood_lib" in method.__module__
    ]


def _entry(module: str, name: str, thing: Any) -> str:
    # A widget is a class under a function's name, and its methods serve its controls.
    if not inspect.isclass(thing) or thing.__name__ != name:
        return f".. autofunction:: {module}.{name}"
    # A detector has some twenty arguments, which its docstring lists below.
    arguments = "(...)" if thing in DETECTORS.values() else ""
    methods = _own_methods(thing)
    members = f"\n   :members: {', '.join(methods)}" if methods else ""
    return f".. autoclass:: {module}.{name}{arguments}{members}"


def _write_detectors(sources: Path) -> None:
    """A page for each, to which its name in the list of detectors leads."""
    overview = sources / "docs/detectors.md"
    text = overview.read_text("utf-8")
    for name, kind in DETECTORS.items():
        is_public = getattr(ood_lib, kind.__name__, None) is kind
        _write(
            sources / f"detectors/{name}.rst",
            _heading(name),
            f'``make_detector("{name}")`` makes this detector. See :doc:`/docs/detectors` for its '
            "rivals and the formula's symbols, and :class:`ood_lib.Detector` for its methods.",
            _entry("ood_lib" if is_public else kind.__module__, kind.__name__, kind),
        )
        text = text.replace(f"`{name}`", f"[`{name}`](../detectors/{name}.rst)")
    _write(overview, text, _toctree(f"../detectors/{name}" for name in sorted(DETECTORS)))


def _write_reference(folder: Path) -> None:
    for name in MODULES:
        module, blocks = importlib.import_module(name), [_heading(name)]
        public = {each: getattr(module, each) for each in sorted(module.__all__, key=str.lower)}
        detectors = [each for each, thing in public.items() if thing in DETECTORS.values()]
        if detectors:
            links = ", ".join(f":class:`~{name}.{each}`" for each in detectors)
            blocks.append(f"These detectors have pages of their own: {links}.")
        else:
            blocks.append(f".. automodule:: {name}")
        for each, thing in public.items():
            if callable(thing) and each not in detectors:
                blocks.append(_entry(name, each, thing))
        _write(folder / f"{name}.rst", *blocks)
