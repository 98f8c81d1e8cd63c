import xska21

project = "xska21"
release = xska21.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.doctest", "sphinx.ext.napoleon"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints_format = "short"
napoleon_use_rtype = False
html_theme = "furo"
html_title = "xska21"
exclude_patterns = ["_build"]
doctest_global_setup = "import matplotlib; matplotlib.use('agg')"
