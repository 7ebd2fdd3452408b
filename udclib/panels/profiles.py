"""Finding a panel by name or path."""

import os
from pathlib import Path

from udclib.errors import UDCError
from udclib.panels.panel import Panel
from udclib.panels.panel_file import read_panel
from udclib.panels.simulation.phones import FAMILIES

MEASURED_PROFILES = ("toled", "poled")
PROFILES = (*MEASURED_PROFILES, "axon30", "zfold3")


def load_panel(source: "str | os.PathLike[str] | Panel") -> Panel:
    """Open a panel file or a built-in profile. Of a profile that is a range, this is the middle."""
    if isinstance(source, Panel):
        return source
    if source in MEASURED_PROFILES:
        return read_panel(Path(__file__).with_name("measured") / f"{source}.panel")
    if source in PROFILES:
        return FAMILIES[str(source)].typical()
    if not Path(source).is_file():
        names = ", ".join(PROFILES)
        raise UDCError(f"{source} is neither a panel file nor a profile ({names}).")
    return read_panel(source)
