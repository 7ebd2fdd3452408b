"""Scoring a rectangle of each frame."""

import numpy as np
import torch
from torch import Tensor

from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.io import upright
from udclib.io.pixels import undo_upright

#: Left, top, width and height, in the pixels of the upright picture.
Region = tuple[int, int, int, int]


def scored_pixels(pair: Pair, region: Region | None) -> Tensor | None:
    """The pixels in both ``region`` and the pair's mask, as H x W booleans. None is all."""
    if region is None:
        return pair.mask
    if len(region) != 4 or min(region[:2]) < 0 or min(region[2:]) < 1:
        raise UDCError(f"A region is left, top, width and height in pixels, not {region}.")
    left, top, width, height = region
    inside = upright(np.zeros(pair.hq.shape[1:], bool), pair.orientation).copy()
    rows, columns = inside.shape
    if top + height > rows or left + width > columns:
        raise UDCError(f"The region reaches beyond the image, which is {columns} x {rows}.")
    inside[top : top + height, left : left + width] = True
    stored = torch.from_numpy(undo_upright(inside, pair.orientation).copy())
    return stored if pair.mask is None else stored & pair.mask
