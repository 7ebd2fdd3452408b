"""SGSFormer's attention over channels: top-k, segmentation-guided and dense."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import get_args

import torch
from torch import Tensor, nn

from udclib.blocks.fusion import Fuse, Fusion
from udclib.blocks.layers import SeparableConv, pointwise, use_vector_kernels
from udclib.blocks.maps import check_map, in_layout_of
from udclib.errors import UDCError
from udclib.kernels.fallback import or_plain
from udclib.kernels.strips import Strip, map_strips, plan_strips, weight_device
from udclib.kernels.switch import remember_layers
from udclib.kernels.topk_attention import (
    apply_mixing,
    gram_statistics,
    mixing_matrix,
    topk_attention,
)

#: The share of each row that the four top-k branches keep.
FRACTIONS = (1 / 2, 2 / 3, 3 / 4, 4 / 5)


class GuidedAttention(nn.Module):
    """What every attention here has: queries, keys, values, top-k branches and a guide."""

    def __init__(self, dim: int, heads: int, fractions: Sequence[float]) -> None:
        super().__init__()
        if dim < 1 or heads < 1 or dim % heads:
            raise UDCError(f"{dim} channels cannot be split into {heads} heads.")
        if not all(0 < fraction <= 1 for fraction in fractions):
            raise UDCError(f"Top-k fractions must be above 0 and at most 1, not {fractions}.")
        self.dim, self.heads = dim, heads
        self.query_key = SeparableConv(dim, 2 * dim)
        self.value = SeparableConv(dim, dim)
        self.project = pointwise(dim, dim)
        branches = len(fractions)
        self.blend = nn.Parameter(torch.full((branches,), 1 / branches)) if branches else None

    def check_guide(self, x: Tensor, guide: Tensor | None) -> Tensor:
        """Return ``guide``, or refuse it if its shape is not that of ``x``."""
        if not isinstance(guide, Tensor) or guide.shape != x.shape:
            found = tuple(guide.shape) if isinstance(guide, Tensor) else type(guide).__name__
            raise UDCError(
                f"{type(self).__name__}'s guide must have the shape of its input, "
                f"{tuple(x.shape)}, not {found}."
            )
        return guide


def branch_counts(length: int, fractions: Sequence[float]) -> tuple[int, ...]:
    """How many of a row's ``length`` entries each branch keeps: rounded down, but at least one."""
    return tuple(max(1, int(length * Fraction(f).limit_denominator(10_000))) for f in fractions)


class ChannelAttention(GuidedAttention):
    """Base of the attentions in which each head relates its channels, over the whole image.

    It runs in one piece (:meth:`attend`) or, on large maps, in two passes over strips
    (:meth:`matrix_in_strips`, then :meth:`mix`).
    """

    #: The most that is alive at once, in multiples of the input.
    temporaries = 10
    takes_guide = False
    guide_keys = True
    fusion: Fusion = "multiply"
    #: Present for every fusion but multiplication, which is folded into the attention.
    fuse_key: Fuse
    fuse_value: Fuse

    def __init__(
        self, dim: int, heads: int, fractions: Sequence[float], self_guided: bool = False
    ) -> None:
        super().__init__(dim, heads, fractions)
        self.counts = branch_counts(dim // heads, fractions)
        self.temperature = nn.Parameter(torch.ones(heads))
        self.self_guide = pointwise(dim, dim, bias=True) if self_guided else None
        if self.self_guide is not None:
            nn.init.ones_(self.self_guide.get_parameter("bias"))
        remember_layers(self)

    @property
    def has_cpu_kernel(self) -> bool:
        """Whether the fused CPU kernel knows this layer's fusion."""
        return self.fusion in ("multiply", "add")

    def forward(
        self, x: Tensor, guide: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """Attend over ``x``. A ``residual`` is added to the result in the same kernel."""
        maps = self.check_inputs(x, guide)
        if residual is None and self.has_cpu_kernel and use_vector_kernels(self, *maps):
            with or_plain("CPU"):
                from udclib.kernels.cpu.transformer_block import run_attention

                return in_layout_of(x, run_attention(self, x, guide))
        cost = self.temporaries * self.dim
        strips = plan_strips(self, *maps, margin=1, floats_per_pixel=cost)
        if strips is None or self.in_one_piece(strips, x):
            return in_layout_of(x, self.attend(x, guide, residual))
        matrix = self.matrix_in_strips(strips, x, guide)
        out = map_strips(
            self, lambda *parts: self.mix(matrix, *parts), *maps, margin=1, floats_per_pixel=cost
        )
        return in_layout_of(x, out if residual is None else residual + out)

    def check_inputs(self, x: Tensor, guide: Tensor | None) -> tuple[Tensor, ...]:
        """Refuse wrong inputs, and return the maps that the layer reads."""
        check_map(self, x, self.dim)
        if not self.takes_guide:
            if guide is not None:
                raise UDCError(f"{type(self).__name__} takes no guide. SGSA does.")
            return (x,)
        return x, self.check_guide(x, guide)

    def in_one_piece(self, strips: list[Strip], x: Tensor) -> bool:
        """Whether ``x`` needs neither cutting nor moving to the weights' device."""
        return len(strips) == 1 and x.device == weight_device(self, x)

    def attend(self, x: Tensor, guide: Tensor | None, residual: Tensor | None) -> Tensor:
        """The whole layer on whole maps."""
        factor = self._factor(x, guide)
        return topk_attention(
            *self._query_key(x, guide),
            self._value(x, guide),
            self.temperature,
            self.project.weight.flatten(1),
            self.blend,
            self.counts,
            factor,
            self.guide_keys,
            residual,
        )

    def matrix_in_strips(
        self,
        strips: list[Strip],
        x: Tensor,
        guide: Tensor | None = None,
        norm: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """The first pass: the B x dim x dim matrix for the input ``norm(x)``."""
        device, sums = weight_device(self, x), []
        for strip in strips:
            part = strip.read(x, device) if norm is None else norm(strip.read(x, device))
            part_guide = None if guide is None else strip.read(guide, device)
            query, key = map(strip.trim, self._query_key(part, part_guide))
            factor = self._factor(part, part_guide) if self.guide_keys else None
            factor = None if factor is None else strip.trim(factor)
            sums.append(gram_statistics(query, key, self.heads, factor))
        return self.finalize(*(torch.stack(parts).sum(0) for parts in zip(*sums, strict=True)))

    def finalize(self, gram: Tensor, query_energy: Tensor, key_energy: Tensor) -> Tensor:
        """The B x dim x dim matrix, from the sums over all pixels."""
        weights = self.temperature, self.project.weight.flatten(1), self.blend, self.counts
        return mixing_matrix(gram, query_energy, key_energy, *weights)

    def mix(self, matrix: Tensor, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """The second pass, which reaches one pixel each way."""
        return apply_mixing(matrix, self._value(x, guide), self._factor(x, guide))

    def _query_key(self, x: Tensor, guide: Tensor | None) -> tuple[Tensor, Tensor]:
        query, key = self.query_key(x).chunk(2, dim=1)
        if self.fusion != "multiply" and self.guide_keys:
            key = self.fuse_key(key, guide)
        return query, key

    def _value(self, x: Tensor, guide: Tensor | None) -> Tensor:
        value = self.value(x)
        return value if self.fusion == "multiply" else self.fuse_value(value, guide)

    def _factor(self, x: Tensor, guide: Tensor | None) -> Tensor | None:
        if self.self_guide is not None:
            return self.self_guide(x)
        return guide if self.fusion == "multiply" else None


class TopKAttention(ChannelAttention):
    """Sparse attention over channels (Chen et al., CVPR 2023).

    Each head compares its c = ``dim / heads`` query and key channels over the whole image. Branch m
    keeps the ``floor(c * fractions[m])`` best keys of each query, the lower index among equals, and
    learned weights blend the branches. Maps B x ``dim`` x H x W, of any size, to the same shape.
    """

    def __init__(self, dim: int, heads: int, fractions: Sequence[float] = FRACTIONS) -> None:
        super().__init__(dim, heads, fractions)


class SGSA(ChannelAttention):
    """Segmentation-guided sparse attention: :class:`TopKAttention` with guided keys and values.

    Call it with ``x`` and ``guide``, both B x ``dim`` x H x W. It returns the same shape.

    :param fractions: As in :class:`TopKAttention`. With none, every key is kept.
    :param light: Guide the values only, as the paper's encoder does.
    :param fusion: How the guide enters: ``"multiply"``, or as in the paper's ablation ``"add"``,
        ``"conv"``, ``"linear"`` or ``"dot"``.
    """

    takes_guide = True

    def __init__(
        self,
        dim: int,
        heads: int,
        fractions: Sequence[float] = FRACTIONS,
        light: bool = False,
        fusion: Fusion = "multiply",
    ) -> None:
        super().__init__(dim, heads, fractions)
        if fusion not in get_args(Fusion):
            raise UDCError(f"The fusion is one of {', '.join(get_args(Fusion))}, not {fusion!r}.")
        self.guide_keys, self.fusion = not light, fusion
        if fusion != "multiply":
            self.fuse_value = Fuse(fusion, dim, heads)
            if self.guide_keys:
                self.fuse_key = Fuse(fusion, dim, heads)
            remember_layers(self)


class DenseAttention(ChannelAttention):
    """Attention over all channels of each head. Maps B x ``dim`` x H x W to the same shape.

    :param self_guided: Multiply the keys and values by a 1 x 1 convolution of the input, as the
        decoder does. The latent blocks do not.
    """

    def __init__(self, dim: int, heads: int, self_guided: bool = True) -> None:
        super().__init__(dim, heads, (), self_guided)
