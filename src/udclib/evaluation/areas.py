"""Which pixels of each pair are scored."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from udclib import io
from udclib.datasets import Pair
from udclib.errors import UDCError
from udclib.evaluation.methods import file_key
from udclib.io.folders import _by_stem
from udclib.io.pixels import undo_upright

Region = tuple[int, int, int, int]


class Area:
    """The pixels that lie in the region, in the mask and in the pair's own mask."""

    def __init__(self, region: Region | None, mask: str | os.PathLike[str] | None) -> None:
        if region is not None and (len(region) != 4 or min(region[:2]) < 0 or min(region[2:]) < 1):
            raise UDCError(f"A region is left, top, width and height in pixels, not {region}.")
        self.region, self.mask = region, None if mask is None else Path(mask)
        self.files = _by_stem(self.mask) if self.mask and self.mask.is_dir() else None

    def describe(self) -> str:
        """What to add to the protocol's line."""
        text = (
            "" if self.region is None else "; region {2} x {3} at ({0}, {1})".format(*self.region)
        )
        return text + ("" if self.mask is None else f"; inside the mask {self.mask.name}")

    def of(self, pair: Pair) -> Tensor | None:
        """H x W booleans, or None for the whole frame. Regions and masks are given upright."""
        if self.region is None and self.mask is None:
            return pair.mask
        scored = io.upright(np.ones(pair.hq.shape[1:], bool), pair.orientation).copy()
        size = f"{scored.shape[1]} x {scored.shape[0]}"
        if self.region is not None:
            left, top, width, height = self.region
            if top + height > scored.shape[0] or left + width > scored.shape[1]:
                raise UDCError(f"The region reaches beyond the image, which is {size}.")
            scored[:] = False
            scored[top : top + height, left : left + width] = True
        if self.mask is not None:
            path = self.mask if self.files is None else self.files.get(file_key(pair.name))
            if path is None:
                raise UDCError(f"{self.mask} has no mask of that name.")
            if (painted := io.read_mask(path) > 0.5).shape != scored.shape:
                raise UDCError(f"The mask {path} must have the image's size, {size}.")
            scored &= painted
        stored = torch.from_numpy(undo_upright(scored, pair.orientation).copy())
        return stored if pair.mask is None else stored & pair.mask
