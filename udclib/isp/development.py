"""From a sensor's values to linear camera RGB."""

from torch import Tensor

from udclib.isp.bayer import CFA
from udclib.isp.colour import Gains, white_balance
from udclib.isp.demosaicing import DEMOSAIC_REACH, DemosaicMethod, demosaic
from udclib.kernels.strips import by_rows


def to_camera_rgb(
    samples: Tensor,
    cfa: CFA | None,
    gains: Gains,
    method: DemosaicMethod = "directional",
    white: float = 1.0,
) -> Tensor:
    """Balance, clip and demosaic B x 1 x H x W (or B x 3 x H x W, without ``cfa``) to linear RGB.

    Clipping at ``white`` comes after the ``gains``, so that saturated areas are not tinted.
    """

    def develop_rows(rows: Tensor) -> Tensor:
        balanced = white_balance(rows, gains, cfa).clamp(max=white)
        return demosaic(balanced, cfa, method) if cfa else balanced

    return by_rows(develop_rows, samples, margin=DEMOSAIC_REACH)
