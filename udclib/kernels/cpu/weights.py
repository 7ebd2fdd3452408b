"""From PyTorch's layers to the weights that the kernels take."""

from itertools import accumulate, pairwise
from typing import Any

from torch import nn

from udclib.kernels.cpu.maps import Array, aligned_empty, values
from udclib.kernels.cpu.matmul import pack
from udclib.kernels.cpu.simd import LANES

#: A convolution's weight and bias, as ``convolve`` and ``pack`` take them.
Weights = tuple[Array, Array | None]


def weights_of(conv: nn.Conv2d) -> Weights:
    """A layer's weight and bias."""
    return values(conv.weight), None if conv.bias is None else values(conv.bias)


def pack_layer(conv: Any) -> Array:
    """Pack a convolution. A panel of a depth-wise one holds its channels' taps."""
    return pack(*weights_of(conv))


def pack_expansion(norm: nn.LayerNorm | None, *layers: Weights) -> Array:
    """Pack 1 x 1 convolutions of one input as one layer, with the scale and shift of its norm.

    Each one's outputs are padded to whole vectors.
    """
    scale, shift = (None, None) if norm is None else (values(norm.weight), values(norm.bias))
    edges = [0, *accumulate(-(-len(weight) // LANES) for weight, _ in layers)]
    packed = aligned_empty(edges[-1], 1 + layers[0][0].shape[1], LANES)
    for layer, (start, stop) in zip(layers, pairwise(edges), strict=True):
        pack(*layer, input_scale=scale, input_shift=shift, out=packed[start:stop])
    return packed
