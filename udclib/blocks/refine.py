"""The refine module, which fuses the decoder's scales."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.caab import CAAB
from udclib.blocks.layers import pointwise
from udclib.blocks.maps import check_map, in_layout_of
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import remember_layers, use_cpu_kernels


class Refine(nn.Module):
    """Projects the maps of all scales to the finest one's width, sums them, and applies a CAAB.

    Takes one map for each of ``widths``, finest first: map i is B x ``widths[i]`` x H/2^i x W/2^i.
    Returns B x ``widths[0]`` x H x W.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = tuple(widths)
        self.projections = nn.ModuleList(pointwise(width, widths[0]) for width in widths[1:])
        self.caab = CAAB(widths[0])
        remember_layers(self)

    def forward(self, *maps: Tensor) -> Tensor:
        if len(maps) != len(self.widths):
            raise UDCError(f"Refine takes {len(self.widths)} maps, not {len(maps)}.")
        total = None
        for level in reversed(range(len(maps))):
            total = self.accumulate(level, maps[level], total)
        return in_layout_of(maps[0], self.caab(total))

    def accumulate(self, level: int, x: Tensor, coarser: Tensor | None) -> Tensor:
        """Add one level's map to the sum of the ``coarser`` ones, which a decoder can then free."""
        check_map(self, x, self.widths[level])
        if coarser is not None and any(x.shape[i] != 2 * coarser.shape[i] for i in (2, 3)):
            raise UDCError("Each of Refine's maps must have half the sides of the one before it.")
        if coarser is not None and coarser.shape[:2] != (x.shape[0], self.widths[0]):
            raise UDCError("Refine's maps must all hold the same number of images.")
        projection = self.projections[level - 1] if level else None
        if use_cpu_kernels(self, x, x if coarser is None else coarser):
            with or_plain("CPU"):
                from udclib.kernels.cpu.sgsformer_layers import run_refine_step

                return run_refine_step(projection, x, coarser)
        if projection is not None:
            x = map_strips(self, projection, x, margin=0, floats_per_pixel=2 * self.widths[level])
        return x if coarser is None else x + F.interpolate(coarser, scale_factor=2.0).to(x.dtype)
