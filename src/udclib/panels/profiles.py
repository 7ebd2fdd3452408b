"""Finding a panel by name or path."""

import os
from pathlib import Path

from udclib.errors import UDCError
from udclib.panels.panel import Panel
from udclib.panels.panel_file import read_panel

MEASURED_PROFILES = ("toled", "poled")


def load_panel(source: "str | os.PathLike[str] | Panel") -> Panel:
    """Open a built-in profile or a panel file."""
    if isinstance(source, Panel):
        return source
    if source in MEASURED_PROFILES:
        return read_panel(Path(__file__).with_name("measured") / f"{source}.panel")
    if not Path(source).is_file():
        names = ", ".join(MEASURED_PROFILES)
        raise UDCError(f"{source} is neither a panel file nor a profile ({names}).")
    return read_panel(source)
