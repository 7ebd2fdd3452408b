"""Where the things that a recipe names are found."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from udclib.zoo import Restorer, as_restorer


@dataclass(frozen=True)
class Inputs:
    """The data folder, objects in memory that stand in for names, and a user's own network."""

    folder: str | os.PathLike[str] | None = None
    objects: Mapping[str, Any] = field(default_factory=dict)
    network: nn.Module | None = None

    def get(self, name: str) -> Any:
        """The object of that name, or else the name: a panel's or a checkpoint's."""
        return self.objects.get(name, name)

    def model(self, name: str) -> Restorer:
        """The model of that name, as a copy on the CPU."""
        return as_restorer(copy.deepcopy(self.get(name))).to("cpu")

    def data(self, name: str) -> Any:
        """The object of that name, or else its path within the data folder."""
        folder = os.environ.get("UDCLIB_DATA", ".") if self.folder is None else self.folder
        return self.objects.get(name, Path(folder, os.path.expanduser(name)))  # noqa: PTH111
