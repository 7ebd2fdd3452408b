"""Sphinx settings. Build with ``sphinx-build docs docs/_build``."""

from pathlib import Path

import udclib
from udclib.zoo import model_card

project = "udclib"
release = udclib.__version__
copyright = "2027, the udclib contributors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
default_role = "py:obj"
myst_heading_anchors = 3
napoleon_use_ivar = True
python_maximum_signature_line_length = 88  # longer ones get a line for each parameter
autodoc_member_order = "bysource"

# The cards are shown as the checkpoints hold them.
cards = Path(__file__).with_name("_build") / "cards.md"
cards.parent.mkdir(exist_ok=True)
cards.write_text("\n".join("#" + model_card(name) for name in udclib.list_pretrained()), "utf-8")
