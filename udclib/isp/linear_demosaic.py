"""Linear demosaicing, as one strided convolution.

The sharper filters are from Malvar, He and Cutler, "High-quality linear interpolation for
demosaicing of Bayer-patterned color images", ICASSP 2004.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.isp.bayer import CFA, CFAS, mirror_pad, site_colours
from udclib.isp.constants import constant
from udclib.kernels.strips import is_plain

# One quadrant of each symmetric 5x5 filter, in eighths, with the centre at [0][0]. They estimate:
# green at red or blue; at green, the colour of its row; blue at red and red at blue.
_QUADRANTS = {
    "malvar": (
        [[4, 2, -1], [2, 0, 0], [-1, 0, 0]],
        [[5, 4, -1], [0, -1, 0], [0.5, 0, 0]],
        [[6, 0, -1.5], [0, 2, 0], [-1.5, 0, 0]],
    ),
    "bilinear": (
        [[0, 2, 0], [2, 0, 0], [0, 0, 0]],
        [[0, 4, 0], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 2, 0], [0, 0, 0]],
    ),
}


def _cell_filters(method: str, cfa: CFA) -> tuple[float, ...]:
    """3 x 2 x 2 filters of 6 x 6: one for each colour at each position of a Bayer cell."""
    green, along_row, opposite = (
        np.pad(np.array(quadrant) / 8, (2, 0), mode="reflect") for quadrant in _QUADRANTS[method]
    )
    colours = site_colours(cfa)
    filters = np.zeros((3, 4, 6, 6))
    for site in range(4):
        row, column = divmod(site, 2)
        window = filters[:, site, row : row + 5, column : column + 5]
        window[colours[site], 2, 2] = 1
        if colours[site] == 1:
            window[colours[site ^ 1]], window[colours[site ^ 2]] = along_row, along_row.T
        else:
            window[1], window[colours[site ^ 3]] = green, opposite
    return tuple(filters.ravel().tolist())


_FILTERS = {(method, cfa): _cell_filters(method, cfa) for method in _QUADRANTS for cfa in CFAS}


def linear_demosaic(mosaic: Tensor, cfa: CFA, method: str) -> Tensor:
    """B x 1 x H x W to B x 3 x H x W, by the ``"malvar"`` or ``"bilinear"`` filters."""
    filters = constant(_FILTERS[method, cfa], mosaic).view(12, 1, 6, 6)
    height, width = mosaic.shape[-2:]
    padded = mirror_pad(mosaic, 2, 3, 2, 3)  # the third completes the last cell of an odd side
    with torch.autocast(mosaic.device.type, enabled=False):  # 8 bits would band the shadows
        cells = F.conv2d(padded, filters, stride=2)
    return _pixel_shuffle(cells)[..., :height, :width]


def _pixel_shuffle(cells: Tensor) -> Tensor:
    if not (is_plain(cells) and cells.is_cpu):
        return F.pixel_shuffle(cells, 2)
    # PyTorch's own takes longer than the convolution, and five times as long as these copies.
    rgb = cells.new_empty(len(cells), 3, 2 * cells.shape[2], 2 * cells.shape[3])
    for site in range(4):
        rgb[:, :, site // 2 :: 2, site % 2 :: 2] = cells[:, site::4]
    return rgb
