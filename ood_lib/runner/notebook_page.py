"""A notebook or a Markdown text as an HTML page that needs no network and no script."""

from __future__ import annotations

import functools
import html
import logging
import re
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from ood_lib.runner.plan import PDF_TAG

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
STYLE = Path(__file__).with_name("book.css").read_text("utf-8")
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><style>{style}</style></head>
<body><nav class="book"></nav><main>{body}</main><nav class="book"></nav></body></html>
"""


class _Renderer(IPythonRenderer):
    """Formulas become MathML, which browsers set by themselves."""

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return f'<span class="formula">{_mathml(body, "block")}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")


def _mathml(formula: str, display: str) -> str:
    # The converter knows arg and aligned by other names, and would set log 2 as log2.
    known = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}\\,", formula)
    known = re.sub(r"\\(log|ln|exp) (?=[\w\\])", r"\\\1\\,", known)
    try:
        return convert(known.replace("{aligned}", "{align*}"), display=display)
    except Exception:  # the converter's errors have no common class; a typo must not cost the page
        return f'<code class="unset">{html.escape(formula)}</code>'


def markdown_html(text: str, **options: Any) -> str:
    return MarkdownWithMath(_Renderer(escape=False, **options)).render(text)


class _Exporter(HTMLExporter):
    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        return markdown_html(source, attachments=context.get("cell", {}).get("attachments"))


@functools.cache
def _exporter() -> HTMLExporter:
    cells_only = "{% extends 'lab/base.html.j2' %}"
    exporter = _Exporter(
        raw_template=cells_only, exclude_input_prompt=True, exclude_output_prompt=True
    )
    exporter.log.setLevel(logging.ERROR)
    return exporter


def notebook_html(notebook: nbformat.NotebookNode) -> str:
    """A widget is dead without a kernel, so the page shows the figure that it left instead."""
    notebook.metadata.pop("widgets", None)
    notebook.cells = [c for c in notebook.cells if PDF_TAG not in c.metadata.get("tags", ())]
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not shows_nothing(output)]
    return _exporter().from_notebook_node(notebook)[0]


def shows_nothing(output: nbformat.NotebookNode) -> bool:
    data = output.get("data", {})
    return data == {"text/plain": ""} or set(data) - {"text/plain"} == {WIDGET_VIEW}


def whole_page(title: str, body: str) -> str:
    code_style = HtmlFormatter().get_style_defs(".highlight")
    return PAGE.format(title=html.escape(title), style=code_style + STYLE, body=body)
