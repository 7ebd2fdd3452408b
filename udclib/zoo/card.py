"""The model card: what a checkpoint is for, what it came from and what it scores."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Score:
    """PSNR in dB on one set of captures, which are either ``"real"`` or ``"simulated"``."""

    captures: Literal["real", "simulated"]
    data: str
    input_psnr: float
    psnr: float


@dataclass(frozen=True)
class Source:
    """Something that went into the weights: data, a panel's profile or another checkpoint."""

    name: str
    terms: str


@dataclass(frozen=True)
class Card:
    """The part of a model card that cannot be read from the model itself.

    ``terms`` are those of the weights. ``notices`` say what a user must know to report results
    fairly, such as benchmark images that were trained on.
    """

    summary: str = ""
    terms: str = ""
    sources: tuple[Source, ...] = ()
    scores: tuple[Score, ...] = ()
    limits: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
