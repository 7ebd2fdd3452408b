"""Where the flare stage works: near saturated pixels, but not around large white areas."""

import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 16  # pixels; the U-Net's coarsest level, and the grid on which lamps are found
#: Linear light from which a colour may have been clipped. Phones and JPEG leave white below 1.
SATURATED = 0.85
_FULL_CELLS, _FADE_CELLS = 8, 2  # around a lamp: all of the correction, then ever less
_CONTEXT_CELLS = 5  # beyond those: what the network is shown too
_WHITE, _WHITE_MARGIN_CELLS = 0.95, 6


def column_extremes(light: Tensor) -> list[Tensor]:
    """The lowest and highest light in each column of each cell. Whole rows compare fastest."""
    bands = [(band.amin(2), band.amax(2)) for band in light.split(CELL, 2)]
    right = (0, -light.shape[3] % CELL, 0, 0)
    return [F.pad(torch.stack(rows, 2), right, "replicate") for rows in zip(*bands, strict=True)]


def cell_peaks(light: Tensor, cell: int | tuple[int, int]) -> Tensor:
    """The highest value of any colour in each cell, B x 1 x h x w."""
    return F.max_pool2d(light.amax(1, keepdim=True), cell)


def cell_shares(lowest: Tensor, peaks: Tensor, cell: int | tuple[int, int]) -> Tensor:
    """How much of the correction each cell gets, B x 1 x h x w: all near lamps, none far away.

    ``lowest`` is the light, or its least in parts of cells, with ``cell`` of them in each.
    """
    darkest = -F.max_pool2d(-lowest.amin(1, keepdim=True), cell)
    allowed = 1 - _grown(_white_areas(darkest), _WHITE_MARGIN_CELLS)
    lamps = peaks >= SATURATED
    near = _grown(lamps * allowed, _FULL_CELLS + _FADE_CELLS) * allowed
    return F.avg_pool2d(F.pad(near, (_FADE_CELLS,) * 4, mode="replicate"), 2 * _FADE_CELLS + 1, 1)


def _white_areas(darkest: Tensor) -> Tensor:
    """1 for the middle of each 3 x 3 white cells.

    The network cannot tell how much of such an area is lamp. It would tint it, and ring it.
    """
    return 1 - _grown((darkest < _WHITE).to(darkest.dtype), 1)


def _grown(cells: Tensor, reach: int) -> Tensor:
    side = 2 * reach + 1
    return F.max_pool2d(F.max_pool2d(cells, (side, 1), 1, (reach, 0)), (1, side), 1, (0, reach))


def find_windows(shares: Tensor) -> list[tuple[slice, slice]]:
    """Rectangles of cells that do not overlap, and hold every corrected cell with its context."""
    cells = _grown(shares.amax(0, keepdim=True), _CONTEXT_CELLS)[0, 0].cpu() > 0
    return [
        (rows, columns) for rows in _runs(cells.any(1)) for columns in _runs(cells[rows].any(0))
    ]


def _runs(flags: Tensor) -> list[slice]:
    edges = F.pad(flags.int(), (1, 1)).diff().nonzero().flatten().tolist()
    return list(map(slice, edges[::2], edges[1::2]))
