"""Finding a panel by name or path."""

import os

from udclib.panels.panel import Panel
from udclib.panels.panel_file import MEASURED_PROFILES, PROFILES, read_panel


def load_panel(source: "str | os.PathLike[str] | Panel") -> Panel:
    """Open a panel file or a built-in profile. Of a profile that is a range, this is the middle."""
    if isinstance(source, Panel):
        return source
    if source in PROFILES and source not in MEASURED_PROFILES:
        from udclib.panels.simulation.phones import FAMILIES  # no other panel needs the simulator

        return FAMILIES[str(source)].typical()
    return read_panel(source)
