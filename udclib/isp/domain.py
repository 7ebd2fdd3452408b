"""What a model's input and output values mean, and the DREUDC paper's ISP."""

import dataclasses
from typing import Annotated, Literal

from torch import Tensor

from udclib.errors import UDCError
from udclib.isp.bayer import CFA, check_cfa, mosaic
from udclib.isp.colour import undo_white_balance, white_balance
from udclib.isp.demosaicing import demosaic
from udclib.isp.transfer import Encoding, check_encoding, decode, encode
from udclib.schema import Range

Gain = Annotated[float, Range(0.01, 100)]


@dataclasses.dataclass(frozen=True)
class Domain:
    """The space that a model works in.

    A ``"raw"`` model takes a linear mosaic in the order ``cfa``, before white balance; its RGB
    output has the gains ``white_balance`` and the curve ``encoding``. With ``output="raw"`` it
    returns a mosaic like its input. An ``"rgb"`` model takes and returns RGB in ``encoding``.
    """

    kind: Literal["raw", "rgb"] = "rgb"
    encoding: Encoding = "srgb"
    cfa: CFA | None = None
    white_balance: tuple[Gain, Gain, Gain] = (1.0, 1.0, 1.0)
    output: Literal["rgb", "raw"] = "rgb"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if (self.kind, self.output) not in (("raw", "raw"), ("raw", "rgb"), ("rgb", "rgb")):
            raise UDCError(
                "A domain goes from 'raw' to 'raw' or 'rgb', or from 'rgb' to 'rgb', "
                f"not from {self.kind!r} to {self.output!r}."
            )
        if self.kind == "raw" or self.cfa is not None:
            object.__setattr__(self, "cfa", check_cfa(self.cfa))
        object.__setattr__(self, "white_balance", tuple(map(float, self.white_balance)))
        if len(self.white_balance) != 3 or not all(gain > 0 for gain in self.white_balance):
            raise UDCError(f"white_balance must be three positive gains, not {self.white_balance}.")

    def develop(self, x: Tensor) -> Tensor:
        """A model's input to B x 3 x H x W in its RGB output space: not restored, not clipped.

        This is the paper's order, on which the networks are trained: Malvar's filter, which mixes
        the colours, and then the gains. ``isp.to_camera_rgb`` balances and clips first.
        """
        if self.kind == "rgb":
            return x
        rgb = demosaic(x, check_cfa(self.cfa))
        return encode(white_balance(rgb, self.white_balance), self.encoding)

    def capture(self, rgb: Tensor) -> Tensor:
        """B x 3 x H x W in ``encoding`` to a model's input: the inverse of :meth:`develop`."""
        if self.kind == "rgb":
            return rgb
        linear = decode(mosaic(rgb, check_cfa(self.cfa)), self.encoding)
        return undo_white_balance(linear, self.white_balance, self.cfa)


PAPER_DOMAIN = Domain("raw", "srgb", "GBRG", (1.82, 1.0, 1.61))


def paper_isp(mosaic: Tensor) -> Tensor:
    """The DREUDC paper's ISP: a GBRG mosaic, B x 1 x H x W in [0, 1], to RGB in [0, 1].

    Malvar demosaic, gains of 1.82 on red and 1.61 on blue, the sRGB curve. The paper then rounds
    to 8 bits; this does not, to stay differentiable.
    """
    return PAPER_DOMAIN.develop(mosaic).clamp(0, 1)


def inverse_paper_isp(rgb: Tensor) -> Tensor:
    """B x 3 x H x W in [0, 1] to the pseudo-raw GBRG mosaic that :func:`paper_isp` expects."""
    return PAPER_DOMAIN.capture(rgb)
