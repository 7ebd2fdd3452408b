"""The keys that a recipe's ``[[pairs]]`` and ``[[simulated]]`` tables share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from udclib.isp import Encoding
from udclib.schema import Range

Share = Annotated[float, Range(0, 1)]


@dataclass(frozen=True, kw_only=True)
class Source:
    """What both kinds of data have.

    :param weight: Its part in the mixture.
    :param only: Use just the files with these stems; ``*`` and ``?`` are wildcards.
    :param leave_out: Never use the files with these stems.
    :param encoding: How RGB files store light. By default a simulated one follows its panel, and a
        real one its colour tag or else the model.
    :param pool: Whole frames that are held at once. By default they take about 1 GB.
    :param reuse: How often a pixel is cropped, on average, before its frame is replaced.
    :param augment: ``"flips"``, or ``"turns"`` for quarter turns too. Both change the direction of
        a panel's blur, so use them only if it has none.
    """

    weight: Annotated[float, Range(1e-6, 1e6)] = 1.0
    only: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    encoding: Encoding | None = None
    pool: Annotated[int | None, Range(1, 100_000)] = None
    reuse: Annotated[float, Range(0.01, 1e6)] = 4.0
    augment: Literal["none", "flips", "turns"] = "none"
