"""A Sphinx extension: a figure without alt text is a warning."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

ADVICE = (
    "A figure has no alt text. In Markdown, write ![TEXT](FILE). In a notebook, give the cell the "
    'metadata "mystnb": {"image": {"alt": "TEXT"}}.'
)


def check_figures(app: Sphinx, page: nodes.document, name: str) -> None:
    for image in page.findall(nodes.image):
        if not image.get("alt"):
            logging.getLogger(__name__).warning(ADVICE, location=image)


def setup(app: Sphinx) -> None:
    app.connect("doctree-resolved", check_figures)
