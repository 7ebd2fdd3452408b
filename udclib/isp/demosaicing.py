"""The choice of a demosaicing method."""

from typing import Literal, get_args

from torch import Tensor

from udclib.errors import UDCError
from udclib.isp.bayer import CFA, check_cfa, check_channels
from udclib.isp.directional_demosaic import directional_demosaic
from udclib.isp.linear_demosaic import linear_demosaic
from udclib.kernels.strips import by_rows

DemosaicMethod = Literal["malvar", "bilinear", "directional"]
_METHODS = get_args(DemosaicMethod)

#: The rows of context that every method needs at most, rounded up to whole Bayer cells.
DEMOSAIC_REACH = 4


def demosaic(mosaic: Tensor, cfa: CFA, method: DemosaicMethod = "malvar") -> Tensor:
    """Interpolate a B x 1 x H x W mosaic of any size to B x 3 x H x W.

    ``"malvar"`` (Malvar-He-Cutler) and ``"bilinear"`` are linear filters. ``"directional"`` follows
    edges and leaves fewer colour fringes; balance the white before it. Measured samples are kept,
    and overshoot is not clipped.
    """
    check_channels(mosaic, 1, "A mosaic")
    if method not in _METHODS:
        raise UDCError(f"Unknown demosaic method {method!r}. Choose one of {', '.join(_METHODS)}.")
    order = check_cfa(cfa)

    def interpolate(rows: Tensor) -> Tensor:
        if method == "directional":
            return directional_demosaic(rows, order)
        return linear_demosaic(rows, order, method)

    return by_rows(interpolate, mosaic, margin=DEMOSAIC_REACH)
