"""Sensor levels, white balance and colour matrices. Nothing here clips."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udclib.isp.bayer import CFA, check_channels, mosaic
from udclib.isp.constants import constant

Gains = Sequence[float] | Tensor


def _tensor(values: Gains | np.ndarray | float, like: Tensor) -> Tensor:
    """The values as one flat tensor beside ``like``."""
    if isinstance(values, Tensor):
        return values.to(like).flatten()
    if isinstance(values, int | float):
        return constant((values,), like)
    return constant(
        tuple(values.ravel().tolist() if isinstance(values, np.ndarray) else values), like
    )


def _per_position(level: Gains | float, like: Tensor) -> Tensor:
    cell = _tensor(level, like)
    if cell.numel() == 1:
        return cell
    rows, columns = (torch.arange(size, device=like.device) % 2 for size in like.shape[-2:])
    return cell.view(2, 2)[:, columns][rows]


def normalise_levels(counts: Tensor, black_level: Gains | float, white_level: float) -> Tensor:
    """Map a float mosaic (... x H x W) from sensor counts to 0 at black and 1 at white.

    ``black_level`` is one number, or four for the 2x2 positions, row by row. As in DNG, all
    positions share one scale: ``white_level`` less the highest black level.
    """
    span = white_level - _tensor(black_level, counts).max()
    return (counts - _per_position(black_level, counts)) / span


def denormalise_levels(x: Tensor, black_level: Gains | float, white_level: float) -> Tensor:
    """The inverse of :func:`normalise_levels`, not rounded."""
    span = white_level - _tensor(black_level, x).max()
    return x * span + _per_position(black_level, x)


def white_balance(x: Tensor, gains: Gains, cfa: CFA | None = None) -> Tensor:
    """Multiply B x 3 x H x W, or with ``cfa`` a B x 1 x H x W mosaic, by R, G and B gains.

    ``gains`` is three numbers, or a tensor of shape 3 or B x 3.
    """
    check_channels(x, 1 if cfa else 3, "A mosaic" if cfa else "An RGB image")
    factors = _tensor(gains, x).view(-1, 3, 1, 1)
    return x * (mosaic(factors.expand(-1, -1, *x.shape[-2:]), cfa) if cfa else factors)


def undo_white_balance(x: Tensor, gains: Gains, cfa: CFA | None = None) -> Tensor:
    """The inverse of :func:`white_balance`."""
    inverse = 1 / gains if isinstance(gains, Tensor) else [1 / gain for gain in gains]
    return white_balance(x, inverse, cfa)


def apply_colour_matrix(rgb: Tensor, matrix: Tensor | np.ndarray) -> Tensor:
    """Return ``matrix @ pixel`` for every pixel of B x 3 x H x W. It is 3 x 3 or B x 3 x 3."""
    check_channels(rgb, 3, "An RGB image")
    with torch.autocast(rgb.device.type, enabled=False):
        return (_tensor(matrix, rgb).view(-1, 3, 3) @ rgb.flatten(2)).view(rgb.shape)
