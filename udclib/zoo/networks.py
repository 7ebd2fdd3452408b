"""The networks that a checkpoint or a recipe can name."""

from typing import Any

from udclib.models import DREUDC, DegradationEncoder, SGSFormer
from udclib.panels import Dehazer

#: Name to class. Each class has a ``Config`` dataclass of its constructor's arguments.
NETWORKS: dict[str, Any] = {
    "dreudc": DREUDC,
    "sgsformer": SGSFormer,
    "encoder": DegradationEncoder,
    "dehazer": Dehazer,
}
