"""SGSFormer's transformer block, and each of its halves alone, on whole maps."""

from typing import Any

from torch import Tensor

from udclib.kernels.cpu.channel_attention import attention_stage
from udclib.kernels.cpu.feed_forward import gdfn_stage, mgfn_stage
from udclib.kernels.cpu.maps import to_array
from udclib.kernels.cpu.tiles import chain, run_stage

_FEED_FORWARD = {"gdfn": gdfn_stage, "mgfn": mgfn_stage}


def run_attention(layer: Any, x: Tensor, guide: Tensor | None) -> Tensor:
    """What a ``ChannelAttention`` computes."""
    source = to_array(x)
    return run_stage(attention_stage(layer, source, guide), source)


def run_feed_forward(layer: Any, x: Tensor) -> Tensor:
    """What a ``GDFN`` or an ``MGFN`` computes."""
    return run_stage(_FEED_FORWARD[layer.kernel](layer), to_array(x))


def run_transformer_block(block: Any, x: Tensor, guide: Tensor | None) -> Tensor:
    """What a ``TransformerBlock`` computes. It reads its input twice and writes one map."""
    source, layer = to_array(x), block.feed_forward
    attention = attention_stage(block.attention, source, guide, block.attention_norm)
    feed_forward = _FEED_FORWARD[layer.kernel](layer, block.feed_forward_norm)
    return run_stage(chain(attention, feed_forward, layer.dim), source)
