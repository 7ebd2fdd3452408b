"""SGSFormer's transformer block."""

import functools

from torch import Tensor, nn

from udclib.blocks.attention import ChannelAttention
from udclib.blocks.feed_forward import FeedForward
from udclib.blocks.layers import use_vector_kernels
from udclib.blocks.maps import in_layout_of
from udclib.blocks.norm import ChannelNorm
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import map_strips, plan_strips
from udclib.kernels.switch import is_as_built, remember_layers


class TransformerBlock(nn.Module):
    """An attention over channels and a feed-forward network of one width::

        y   = x + attention(LN(x), guide)
        out = y + feed_forward(LN(y))

    Maps B x dim x H x W to the same shape. It takes a ``guide`` if its attention is :class:`SGSA`.
    """

    def __init__(self, attention: ChannelAttention, feed_forward: FeedForward) -> None:
        super().__init__()
        if attention.dim != feed_forward.dim:
            raise UDCError(
                f"The attention is {attention.dim} wide, but the feed-forward {feed_forward.dim}."
            )
        self.attention_norm = ChannelNorm(attention.dim)
        self.attention = attention
        self.feed_forward_norm = ChannelNorm(attention.dim)
        self.feed_forward = feed_forward
        self._has_cpu_kernel = all(
            is_as_built(part) and part.has_cpu_kernel for part in (attention, feed_forward)
        )
        remember_layers(self)

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        attention, feed_forward = self.attention, self.feed_forward
        maps = attention.check_inputs(x, guide)
        if self._has_cpu_kernel and use_vector_kernels(self, *maps):
            with or_plain("CPU"):
                from udclib.kernels.cpu.transformer_block import run_transformer_block

                return in_layout_of(x, run_transformer_block(self, x, guide))
        cost = max(
            attention.temporaries * attention.dim, feed_forward.temporaries * feed_forward.hidden
        )
        strips = plan_strips(self, *maps, margin=1, floats_per_pixel=cost)
        if strips is None or attention.in_one_piece(strips, x):
            return in_layout_of(x, self._feed(attention(self.attention_norm(x), guide, x)))
        matrix = attention.matrix_in_strips(strips, x, guide, self.attention_norm)
        rest, margin = functools.partial(self._mix_and_feed, matrix), 1 + feed_forward.margin
        return in_layout_of(x, map_strips(self, rest, *maps, margin=margin, floats_per_pixel=cost))

    def _mix_and_feed(self, matrix: Tensor, x: Tensor, guide: Tensor | None = None) -> Tensor:
        return self._feed(x + self.attention.mix(matrix, self.attention_norm(x), guide))

    def _feed(self, y: Tensor) -> Tensor:
        return y + self.feed_forward(self.feed_forward_norm(y))
