"""An executed notebook as a web page, as nbconvert makes it."""

from __future__ import annotations

import logging
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter

from ood_lib.support.storage import write_atomically

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def write_page(notebook: nbformat.NotebookNode, source: Path, page: Path) -> None:
    """A widget is dead without a kernel, so the page shows the figure that it left instead."""
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not shows_nothing(output)]
    exporter = HTMLExporter(embed_images=True)
    exporter.log.setLevel(logging.ERROR)  # it would count the plots without alternative text
    about = {"metadata": {"name": source.stem, "path": str(source.parent)}}
    write_atomically(page, exporter.from_notebook_node(notebook, about)[0])


def shows_nothing(output: nbformat.NotebookNode) -> bool:
    data = output.get("data", {})
    return data == {"text/plain": ""} or set(data) - {"text/plain"} == {WIDGET_VIEW}
