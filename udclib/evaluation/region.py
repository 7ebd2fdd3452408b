"""Scoring a part of each frame: a rectangle, or the zone near lamps."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.io import upright
from udclib.io.pixels import undo_upright

#: Left, top, width and height, in the pixels of the upright picture.
Region = tuple[int, int, int, int]

_LAMP_LEVEL = 0.97


def lamp_zone(capture: Tensor, reach: int = 64) -> Tensor:
    """Where flare shows: within ``reach`` pixels, along both axes, of a white pixel.

    A pixel is white if its three colours are at least 0.97, as the capture stores them.
    Takes 3 x H x W or B x 3 x H x W in [0, 1], and returns H x W or B x H x W booleans.
    """
    if capture.ndim not in (3, 4) or capture.shape[-3] != 3 or not capture.is_floating_point():
        raise UDCError(
            f"The capture must be 3 x H x W floats, not {capture.dtype} {tuple(capture.shape)}."
        )
    zone = capture.amin(-3) >= _LAMP_LEVEL
    for _ in range(2):  # along the rows, then the columns; running counts make any reach as quick
        counts = F.pad(zone, (reach + 1, reach)).cumsum(-1, dtype=torch.int32)
        zone = (counts[..., 2 * reach + 1 :] > counts[..., : zone.shape[-1]]).mT
    return zone.contiguous()


def scored_pixels(pair: Pair, region: Region | None) -> Tensor | None:
    """The pixels in both ``region`` and the pair's mask, as H x W booleans. None is all."""
    if region is None:
        return pair.mask
    inside = upright(np.zeros(pair.lq.shape[1:], bool), pair.orientation).copy()
    inside[check_region(region, inside.shape, "region")] = True
    stored = torch.from_numpy(undo_upright(inside, pair.orientation).copy())
    return stored if pair.mask is None else stored & pair.mask


def check_region(region: Region, size: tuple[int, ...], called: str) -> tuple[slice, slice]:
    """The rows and columns of a rectangle, which must lie in an image of that height and width."""
    if len(region) != 4 or min(region[:2]) < 0 or min(region[2:]) < 1:
        raise UDCError(f"A {called} is left, top, width and height in pixels, not {region}.")
    left, top, width, height = region
    if top + height > size[0] or left + width > size[1]:
        raise UDCError(f"The {called} reaches beyond the image, which is {size[1]} x {size[0]}.")
    return slice(top, top + height), slice(left, left + width)
