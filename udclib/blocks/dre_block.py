"""DREUDC's transformer block."""

import functools

import torch.nn.functional as F
from torch import Tensor, nn

from udclib.blocks.fsas import FSAS, TEMPORARIES
from udclib.blocks.maps import check_map, in_layout_of
from udclib.blocks.norm import ChannelNorm
from udclib.errors import UDCError
from udclib.kernels import cuda
from udclib.kernels.fallback import or_plain
from udclib.kernels.fsas import PATCH
from udclib.kernels.strips import map_strips
from udclib.kernels.switch import remember_layers, use_cpu_kernels


class DREBlock(nn.Module):
    """A transformer block whose attention is scaled by a degradation representation ``y``::

        x = x + beta(y) * FSAS(LN(x))
        x = x + contract(GELU(expand(LN(x))))

    ``x`` is B x ``dim`` x H x W, of any size, and ``y`` is B x ``representation_dim`` (or one row
    for the whole batch). With ``representation_dim=None`` there is no ``y``, and beta is 1.
    """

    def __init__(self, dim: int, representation_dim: int | None = 256) -> None:
        super().__init__()
        self.dim = dim
        self.representation_dim = representation_dim
        self.attention_norm = ChannelNorm(dim)
        self.attention = FSAS(dim)
        self.beta = nn.Linear(representation_dim, dim, bias=False) if representation_dim else None
        self.feed_forward_norm = ChannelNorm(dim)
        self.expand = nn.Conv2d(dim, 4 * dim, 1)
        self.contract = nn.Conv2d(4 * dim, dim, 1)
        remember_layers(self)

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        check_map(self, x, self.dim)
        beta = self.attention_scale(x, y)
        if beta is not None and beta.requires_grad:  # as when only y is trained
            return in_layout_of(x, self._plain(x, beta))
        if use_cpu_kernels(self, x):
            with or_plain("CPU"):
                from udclib.kernels.cpu.dre_block import run_dre_block

                return in_layout_of(x, run_dre_block(self, x, beta).to(x.dtype))
        in_strips = functools.partial(
            map_strips, margin=PATCH, multiple=PATCH, floats_per_pixel=TEMPORARIES * self.dim
        )
        if cuda.accepts_whole_block(self, x):
            with or_plain("GPU"):
                from udclib.kernels.cuda import dre_block

                # The block's layers were just checked. Given only one of them, map_strips still
                # finds the device, and does not check them all again.
                fused = functools.partial(dre_block.run_dre_block, self, beta=beta)
                return in_layout_of(x, in_strips(self.expand, fused, x))
        return in_layout_of(x, in_strips(self, functools.partial(self._plain, beta=beta), x))

    def attention_scale(self, x: Tensor, y: Tensor | None) -> Tensor | None:
        """Beta for the batch ``x``: B x ``dim``, or None in a block without conditioning."""
        if self.beta is None:
            if y is not None:
                raise UDCError("This block has no conditioning, so it takes no representation.")
            return None
        size = self.representation_dim
        if y is None or y.ndim != 2 or y.shape[1] != size or y.shape[0] not in (x.shape[0], 1):
            found = None if y is None else tuple(y.shape)
            raise UDCError(f"The representation must be {x.shape[0]} x {size}, not {found}.")
        return self.beta(y).expand(x.shape[0], -1)

    def _plain(self, x: Tensor, beta: Tensor | None) -> Tensor:
        attended = self.attention(self.attention_norm(x))
        x = x + (attended if beta is None else attended * beta[:, :, None, None])
        return x + self.contract(F.gelu(self.expand(self.feed_forward_norm(x))))
