"""A notebook as a page of the book, which needs no network and no script."""

from __future__ import annotations

import html
import logging
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jinja2
import nbformat
from bs4 import BeautifulSoup
from latex2mathml.converter import convert
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from ood_lib.storage import write_atomically

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
ELSEWHERE = re.compile(r"[a-zA-Z][\w+.-]*:|//|#|$")
STYLE = Path(__file__).with_name("book.css").read_text("utf-8")
PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">{head}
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


def markdown_html(text: str, folder: Path, **options: Any) -> str:
    """The pictures that it shows are read from ``folder``, and become part of the page."""
    options |= {"escape": False, "embed_images": True, "path": str(folder)}
    return MarkdownWithMath(_Renderer(**options)).render(text)


class _Exporter(HTMLExporter):
    @jinja2.pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        attachments = context.get("cell", {}).get("attachments")
        return markdown_html(source, context["resources"]["folder"], attachments=attachments)


def _notebook_html(notebook: nbformat.NotebookNode, folder: Path) -> str:
    """A widget is dead without a kernel, so the page shows the figure that it left instead."""
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not shows_nothing(output)]
    cells_only = "{% extends 'lab/base.html.j2' %}"
    exporter = _Exporter(
        raw_template=cells_only, exclude_input_prompt=True, exclude_output_prompt=True
    )
    exporter.log.setLevel(logging.ERROR)
    return exporter.from_notebook_node(notebook, {"folder": folder})[0]


def write_page(notebook: nbformat.NotebookNode, source: Path, page: Path) -> None:
    """Links to other notebooks change with every later run, so ``index_page`` fills those in."""
    body = _notebook_html(notebook, source.parent)
    if (solutions := source.parent / "solutions" / f"{source.stem}.py").is_file():
        code = markdown_html(f"````python\n{solutions.read_text('utf-8')}\n````", source.parent)
        body += f"<details><summary>Solutions to the exercises</summary>{code}</details>"
    soup = BeautifulSoup(body, "html.parser")
    for link in soup.select("a[href]"):
        if ELSEWHERE.match(address := str(link["href"])):
            continue
        name, mark, fragment = address.partition("#")
        if name.endswith(".ipynb"):
            link.attrs = {"data-notebook": quote(Path(name).stem + mark + fragment, "%#?(),'")}
        elif not os.path.isfile(page.parent / unquote(name)):  # else the run wrote it
            link.unwrap()
    write_atomically(page, whole_page(source.stem, str(soup)))


def shows_nothing(output: nbformat.NotebookNode) -> bool:
    data = output.get("data", {})
    return data == {"text/plain": ""} or set(data) - {"text/plain"} == {WIDGET_VIEW}


def whole_page(title: str, body: str, head: str = "") -> str:
    code_style = HtmlFormatter().get_style_defs(".highlight")
    return PAGE.format(title=html.escape(title), style=code_style + STYLE, body=body, head=head)
