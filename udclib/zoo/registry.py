"""The classes that a checkpoint or a recipe can name.

Each has ``Config``, a dataclass of its constructor's arguments, and keeps one as ``config``.
"""

from typing import Any

from udclib.models import DREUDC, DegradationEncoder, SGSFormer
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.inverse.flare import FlareRemover
from udclib.panels.inverse.precompensation import (
    CoreRemover,
    Deconvolver,
    PatternRemover,
    VeilRemover,
)

#: The networks, by name.
NETWORKS: dict[str, Any] = {
    "dreudc": DREUDC,
    "sgsformer": SGSFormer,
    "encoder": DegradationEncoder,  # what a run with the triplet loss stores
    "dehazer": Dehazer,  # checkpoints of format 1 stored a dehazer's run as a network
}

#: The whole-frame stages, by name.
STAGES: dict[str, Any] = {
    "flare": FlareRemover,
    "patterns": PatternRemover,
    "veil": VeilRemover,
    "dehazer": Dehazer,
    "core": CoreRemover,
    "deconvolver": Deconvolver,
}
