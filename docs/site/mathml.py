"""A Sphinx extension: formulas become MathML, which a browser sets with no script or network."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator


def to_mathml(latex: str, is_block: bool) -> str:
    """Empty if it cannot be set. Docutils has a converter too, but that misreads ``\\frac12``."""
    # This one knows arg and aligned by other names, and would set log 2 as log2.
    latex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}\\,", latex)
    latex = re.sub(r"\\(log|ln|exp) (?=[\w\\])", r"\\\1\\,", latex).replace("{aligned}", "{align*}")
    try:
        formula = convert(latex, display="block" if is_block else "inline")
    except Exception:  # its errors have no common class
        return ""
    return "" if "\\" in formula else formula  # it passes an unknown command through as text


def write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    if not (formula := to_mathml(node.astext(), is_block)):
        logging.getLogger(__name__).warning("Cannot set %s", node.astext(), location=node)
    writer.body.append(f'<div class="formula">{formula}</div>' if is_block else formula)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
