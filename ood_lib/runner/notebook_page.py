"""An executed notebook as an HTML page that needs no network."""

from __future__ import annotations

import functools
import logging
import re

import nbformat
from nbconvert import HTMLExporter

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
FORMULA = re.compile(r"\$[^$]+\$")
# nbconvert loads these scripts from the web. Only a page with a formula needs one of them.
TEMPLATE = """{% extends 'index.html.j2' %}
{% block html_head_js %}{% endblock %}
{% block html_head_js_mermaidjs %}{% endblock %}
{% block html_head_js_mathjax %}{% if resources.formulas %}{{ super() }}{% endif %}{% endblock %}
"""


@functools.cache
def _exporter() -> HTMLExporter:
    exporter = HTMLExporter(
        raw_template=TEMPLATE, exclude_input_prompt=True, exclude_output_prompt=True
    )
    exporter.log.setLevel(logging.ERROR)
    return exporter


def to_page(executed: str, name: str) -> str:
    """A widget is dead without a kernel, so the page shows the figure that it left instead."""
    notebook = nbformat.reads(executed, as_version=4)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not _only_a_widget(output)]
    texts = (cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    resources = {"metadata": {"name": name}, "formulas": any(map(FORMULA.search, texts))}
    return _exporter().from_notebook_node(notebook, resources)[0]


def _only_a_widget(output: nbformat.NotebookNode) -> bool:
    return set(output.get("data", ())) - {"text/plain"} == {WIDGET_VIEW}
