"""A Sphinx extension: formulas become MathML, which a browser sets with no script or network."""

import re

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator


def write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    # Docutils knows \dots by another name, and has no \big for a bracket.
    latex = re.sub(r"\\[bB]igg?\b", "", node.astext().strip().replace(r"\dots", r"\ldots"))
    try:
        formula = tex2mathml(latex, as_block=is_block)
    except MathError as error:
        logging.getLogger(__name__).warning("A formula cannot be set: %s", error, location=node)
    else:
        writer.body.append(f'<div class="formula">{formula}</div>' if is_block else formula)
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
