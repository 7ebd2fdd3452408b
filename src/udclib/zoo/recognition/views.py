"""The two looks that the recogniser takes at an image. Both cost little at any size."""

import torch
import torch.nn.functional as F
from torch import Tensor

PATCH_SIDE = 48
PATCHES = 12
THUMBNAIL_SIDE = 160
_GRID = 10
_PLAIN_PATCHES = 3


def thumbnail(image: Tensor) -> Tensor:
    """The whole frame (1 x 3 x H x W) squeezed into a square, which shows haze and flare."""
    steps = [max(side // (4 * THUMBNAIL_SIDE), 1) for side in image.shape[-2:]]
    sparse = image[..., :: steps[0], :: steps[1]].float()
    return F.interpolate(sparse, THUMBNAIL_SIDE, mode="bilinear", antialias=True)[0]


def patches(image: Tensor, side: int = PATCH_SIDE) -> Tensor:
    """Squares at the image's own resolution, ``PATCHES`` x 3 x ``side`` x ``side``.

    Most are the sharpest of a grid, since one crisp edge anywhere rules out a panel's blur. The
    rest are plainer, and show the noise.
    """
    rows, columns = (_grid_indices(length, side, image.device) for length in image.shape[-2:])
    grid = image[0][:, rows[:, None, :, None], columns[None, :, None, :]].float()
    grid = grid.flatten(1, 2).transpose(0, 1)
    coarse = F.avg_pool2d(grid.mean(1, keepdim=True), 2)
    detail = sum(coarse.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
    order = torch.as_tensor(detail).argsort(descending=True, stable=True)
    step = len(order) // (_PLAIN_PATCHES + 1)
    return grid[torch.cat([order[: PATCHES - _PLAIN_PATCHES], order[step::step]])]


def _grid_indices(length: int, side: int, device: torch.device) -> Tensor:
    # Starts are multiples of 16, so that JPEG blocks lie alike in every patch.
    starts = torch.arange(_GRID, device=device) * (length - side) // (_GRID - 1) // 16 * 16
    return starts[:, None] + torch.arange(side, device=device)
