"""Sphinx's settings. build.py gathers the pages and calls Sphinx."""

import sys
from pathlib import Path

import ood_lib

sys.path.insert(0, str(Path(__file__).parent))

project = html_title = "ood_lib"
release = ood_lib.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
extensions += ["alt_text", "manual_links", "mathml"]  # the files beside this one

smartquotes_action = "D"  # dashes only: a quoted value must stay fit to be copied
highlight_language = "text"
nb_execution_mode = "off"
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True  # as in Jupyter, $$ needs no blank line above it
myst_heading_anchors = 4  # so that a link to a heading is the same here and on a code host

add_module_names = False
autodoc_typehints = "none"  # the docstrings give the types in words
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
