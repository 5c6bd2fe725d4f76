"""The manual as a site: sphinx-build -W docs site"""

import runpy
from pathlib import Path

import detrem_dask

project = "detrem-dask"
copyright = "the detrem-dask contributors"
release = detrem_dask.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"  # The docstrings give them.
default_role = "code"

_HERE = Path(__file__).parent
(_HERE / "reference" / "options.md").write_text(
    runpy.run_path(str(_HERE / "option_tables.py"))["page"](), encoding="utf-8"
)
