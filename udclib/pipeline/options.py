"""The options that one image and a batch share."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import torch

from udclib.devices import DTYPES, Precision
from udclib.errors import UDCError
from udclib.isp import Encoding, check_cfa, check_encoding
from udclib.pipeline.framing import parse_frame


class Keywords(TypedDict, total=False):
    """The fields of `Options`, for type checkers."""

    cfa: str | None
    encoding: Encoding | None
    device: torch.device | str | None
    black_level: float | Sequence[float] | None
    white_level: float | None
    white_balance: Sequence[float] | Literal["auto"] | None
    size: tuple[int, int] | str | None
    bit_depth: int | None
    packing: str | None
    gain: float
    strength: float
    frame: str
    strip_private: bool
    precision: Precision
    quality: int
    overwrite: bool
    progress: bool | Callable[[float], None]


@dataclass(frozen=True)
class Options:
    """See :func:`udclib.restore`."""

    cfa: str | None = None
    encoding: Encoding | None = None
    device: torch.device | str | None = None
    black_level: float | Sequence[float] | None = None
    white_level: float | None = None
    white_balance: Sequence[float] | Literal["auto"] | None = None
    size: tuple[int, int] | str | None = None
    bit_depth: int | None = None
    packing: str | None = None
    gain: float = 1.0
    strength: float = 1.0
    frame: str = "auto"
    strip_private: bool = False
    precision: Precision = "fp32"
    quality: int = 95
    overwrite: bool = False
    progress: bool | Callable[[float], None] = True

    def __post_init__(self) -> None:
        if self.cfa is not None and str(self.cfa).lower() not in ("grey", "gray"):
            check_cfa(self.cfa)
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.precision not in DTYPES:
            raise UDCError(f"Unknown precision {self.precision!r}. Choose {', '.join(DTYPES)}.")
        if not (isinstance(self.gain, numbers.Real) and 0 < self.gain < math.inf):
            raise UDCError(f"The gain must be a positive number, not {self.gain!r}.")
        if not (isinstance(self.strength, numbers.Real) and 0 <= self.strength <= 1):
            raise UDCError(f"The strength must be from 0 to 1, not {self.strength!r}.")
        parse_frame(self.frame)
        if self.quality not in range(1, 101):
            raise UDCError(f"The quality must be from 1 to 100, not {self.quality!r}.")

    @property
    def for_arrays(self) -> dict[str, Any]:
        """The arguments of `udclib.io.from_array`."""
        levels = {"black_level": self.black_level, "white_level": self.white_level}
        return levels | {
            "cfa": self.cfa,
            "white_balance": self.white_balance,
            "bit_depth": self.bit_depth,
        }

    @property
    def for_files(self) -> dict[str, Any]:
        """The arguments of `udclib.io.read_image`."""
        return self.for_arrays | {"size": self.size, "packing": self.packing}
