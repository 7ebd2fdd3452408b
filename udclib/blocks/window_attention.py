"""Top-k attention over the pixels of a window: the other reading of the SGSFormer paper."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.blocks.attention import FRACTIONS, GuidedAttention, branch_counts
from udclib.blocks.maps import check_map, in_layout_of
from udclib.errors import UDCError
from udclib.kernels.strips import map_strips
from udclib.kernels.topk_attention import full_precision, topk_softmax


class WindowTopKAttention(GuidedAttention):
    """Sparse attention in which each pixel picks the best pixels of its window.

    Maps B x ``dim`` x H x W, of any size, to the same shape. An optional ``guide`` of that shape
    multiplies the values and, unless ``light`` is set, the keys. Branch m keeps
    ``floor(window ** 2 * fractions[m])`` keys, the earlier among equals. Windows start at the top
    left, and what sticks out of the image is never attended to.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        window: int = 8,
        fractions: Sequence[float] = FRACTIONS,
        light: bool = False,
    ) -> None:
        super().__init__(dim, heads, fractions)
        if window < 1:
            raise UDCError(f"The window must be at least 1 pixel wide, not {window}.")
        self.window, self.light = window, light
        self.counts = branch_counts(window**2, fractions)

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        check_map(self, x, self.dim)
        if guide is not None:
            self.check_guide(x, guide)
        maps, size = (x,) if guide is None else (x, guide), self.window
        cost = 8 * self.dim + (8 + 3 * len(self.counts)) * self.heads * size**2
        out = map_strips(
            self, self._plain, *maps, margin=size, multiple=size, floats_per_pixel=cost
        )
        return in_layout_of(x, out)

    def _plain(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        (query, key), value = self.query_key(x).chunk(2, dim=1), self.value(x)
        if guide is not None:
            key, value = key if self.light else key * guide, value * guide
        with full_precision(x):
            dtype = torch.promote_types(x.dtype, torch.float32)
            query, key = (self._split(part.to(dtype), self.heads) for part in (query, key))
            logits = query @ key.transpose(-1, -2) * (self.dim // self.heads) ** -0.5
            inside = self._split(torch.ones_like(x[:1, :1]), 1).transpose(-1, -2) > 0
            weights = topk_softmax(logits.where(inside, -torch.inf), self.blend, self.counts)
        attended = weights.to(value.dtype) @ self._split(value, self.heads)
        return self.project(self._join(attended, x))

    def _split(self, x: Tensor, heads: int) -> Tensor:
        """B x C x H x W to B x window rows x window columns x heads x pixels x channels."""
        size, (batch, channels, height, width) = self.window, x.shape
        rows, columns = (height + size - 1) // size, (width + size - 1) // size
        x = F.pad(x, (0, columns * size - width, 0, rows * size - height))
        x = x.reshape(batch, heads, channels // heads, rows, size, columns, size)
        return x.permute(0, 3, 5, 1, 4, 6, 2).flatten(4, 5)

    def _join(self, windows: Tensor, like: Tensor) -> Tensor:
        x = windows.unflatten(4, (self.window, self.window)).permute(0, 1, 4, 2, 5, 3, 6)
        x = x.flatten(5, 6).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
        return F.pad(x, (0, like.shape[3] - x.shape[3], 0, like.shape[2] - x.shape[2]))
