"""Panels from files and from checkpoints. `panel_format` defines what is stored."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor

from udclib.errors import UDCError
from udclib.panels.panel import Panel
from udclib.panels.panel_format import fields_from_data, fields_to_data, read_data

MEASURED_PROFILES = ("toled", "poled", "axon20")
PROFILES = (*MEASURED_PROFILES, "axon30", "zfold3")


def read_panel(source: str | os.PathLike[str]) -> Panel:
    """Open a panel file or a measured profile, checking everything in it."""
    if source in MEASURED_PROFILES:
        source = Path(__file__).with_name("measured") / f"{source}.panel"
    if not Path(source).is_file():
        raise UDCError(f"{source} is neither a panel file nor a profile ({', '.join(PROFILES)}).")
    return panel_from_data(*read_data(source), str(source))


def panel_to_data(panel: Panel) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A panel's settings, fit for JSON, and its tensors."""
    return fields_to_data(vars(panel))


def panel_from_data(table: object, tensors: dict[str, Tensor], where: str) -> Panel:
    """The strict inverse of `panel_to_data`. Errors begin with ``where``."""
    return Panel(**fields_from_data(table, tensors, where))
