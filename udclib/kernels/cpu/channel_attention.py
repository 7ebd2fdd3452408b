"""The two passes of an attention over channels, each as one kernel.

The first sums the Gram statistics. The second makes the values and mixes them, and with a ``norm``
it adds the input.
"""

from typing import Any

import numpy as np
from torch import Tensor, nn

from udclib.kernels.cpu.bfloat16 import as_autocast_asks, product
from udclib.kernels.cpu.depthwise import (
    LINEAR,
    NO_NORM,
    Ring,
    depthwise_3x3,
    eps_of,
    expand_row,
    new_ring,
    pixel_at,
    ring_at,
    ring_end,
)
from udclib.kernels.cpu.gates import add_to, multiply_by
from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, to_array
from udclib.kernels.cpu.mixing import mixing_matrices
from udclib.kernels.cpu.simd import LANES, Pointer, Vector, address, fma, load, splat, store
from udclib.kernels.cpu.tiles import SPAN, Box, Stage, tiles_of
from udclib.kernels.cpu.weights import pack_expansion, pack_layer, weights_of
from udclib.kernels.cpu.workers import run_jobs, scratch

# How the guide enters the keys or the values.
_UNGUIDED, _MULTIPLY, _ADD, _SELF = range(4)
_QUERIES = 8  # rows of the Gram matrix that are summed at a time


def attention_stage(
    layer: Any, x: Array, guide: Tensor | None, norm: nn.LayerNorm | None = None
) -> Stage:
    """Make a ``ChannelAttention``'s first pass over the batch ``x``, and return its second."""
    guides = x if guide is None else to_array(guide)
    mode = _guide_mode(layer)
    statistics = _statistics(layer, x, guides, mode if layer.guide_keys else _UNGUIDED, norm)
    matrices = as_autocast_asks(*mixing_matrices(layer, statistics))
    weights = _pack_features(layer, layer.value, norm)

    def run(image: int, *tile: Any) -> None:
        _mix(*tile, guides[image], mode, *weights, matrices[image])

    return Stage(run, 1, 7 * layer.dim + 3 * LANES)  # the ring, and a row of values


def _guide_mode(layer: Any) -> int:
    if layer.takes_guide:
        return _MULTIPLY if layer.fusion == "multiply" else _ADD
    return _UNGUIDED if layer.self_guide is None else _SELF


def _pack_features(layer: Any, conv: Any, norm: nn.LayerNorm | None) -> tuple[float, Array, Array]:
    """A self-guide's channels follow the convolution's in the ring."""
    parts = [conv.pointwise] if layer.self_guide is None else [conv.pointwise, layer.self_guide]
    (expand,) = as_autocast_asks(pack_expansion(norm, *map(weights_of, parts)))
    return eps_of(norm), expand, pack_layer(conv.depthwise)


def _statistics(layer: Any, x: Array, guides: Array, mode: int, norm: nn.LayerNorm | None) -> Array:
    """The sums that ``mixing_matrices`` takes. Tiles are added in fp64, in a fixed order."""
    dim, heads, size = layer.dim, layer.heads, layer.dim // layer.heads
    weights = _pack_features(layer, layer.query_key, norm)
    floats = SPAN * (11 * dim + 3 * LANES)  # the ring, and a row each of queries and keys

    def run(tile: tuple[int, Box]) -> Array:
        image, box = tile
        sums = np.zeros((dim + 2, dim), np.float32)
        _sum_tile(x[image], box, sums, scratch(floats), guides[image], mode, *weights, size)
        gram = sums[:dim].reshape(heads, size, heads, size).diagonal(0, 0, 2).transpose(2, 0, 1)
        return np.concatenate([gram, sums[dim:].T.reshape(heads, size, 2)], axis=2)

    parts = np.reshape(run_jobs(run, tiles_of(x, 1)), (len(x), -1, heads, size, size + 2))
    return parts.sum(1, dtype=np.float64)


@kernel
def _sum_tile(
    x: Array,
    box: Box,
    sums: Array,
    memory: Array,
    guide: Array,
    mode: int,
    eps: float,
    expand: Array,
    taps: Array,
    head_size: int,
) -> None:
    """Add to ``sums``: the heads' blocks of a dim x dim Gram matrix, then two rows of energies."""
    top, bottom, left, right = box
    count, dim = right - left, x.shape[2]
    ring = new_ring(address(memory), 3, left - 1, count + 2, len(expand) * LANES)
    query = ring_end(ring)
    key = query + count * dim
    for y in range(top - 2, bottom):
        expand_row(x, y + 1, eps, expand, ring, query, pixel_at(guide, y + 1, left))
        if y < top:
            continue
        depthwise_3x3(ring, y, left, count, 0, taps[: dim // LANES], LINEAR, query, dim)
        depthwise_3x3(ring, y, left, count, dim, taps[dim // LANES :], LINEAR, key, dim)
        _apply_guide(key, mode, guide, ring, 2 * dim, y, left, count)
        for c in range(0, dim, LANES):
            first = c // head_size * head_size // _QUERIES * _QUERIES
            last = -(-(c + LANES) // head_size) * head_size
            for row in range(first, last, _QUERIES):
                _add_products(query + row, key + c, count, dim, address(sums[row]) + c)
            _add_squares(query + c, key + c, count, dim, address(sums[dim]) + c)


@kernel
def _mix(
    x: Array,
    box: Box,
    out: Array,
    corner: tuple[int, int],
    memory: Array,
    guide: Array,
    mode: int,
    eps: float,
    expand: Array,
    taps: Array,
    matrix: Array,
) -> None:
    top, bottom, left, right = box
    count, dim = right - left, x.shape[2]
    ring = new_ring(address(memory), 3, left - 1, count + 2, len(expand) * LANES)
    value = ring_end(ring)
    for y in range(top - 2, bottom):
        expand_row(x, y + 1, eps, expand, ring, value, pixel_at(guide, y + 1, left))
        if y < top:
            continue
        depthwise_3x3(ring, y, left, count, 0, taps, LINEAR, value, dim)
        _apply_guide(value, mode, guide, ring, dim, y, left, count)
        target = pixel_at(out, corner[0] + y - top, corner[1])
        product(value, dim, matrix, target, dim, count, False)
        if eps != NO_NORM:
            add_to(target, pixel_at(x, y, left), count * dim)


@helper
def _apply_guide(
    row: Pointer, mode: int, guide: Array, ring: Ring, channel: int, y: int, left: int, count: int
) -> None:
    dim = guide.shape[2]
    if mode == _MULTIPLY:
        multiply_by(row, pixel_at(guide, y, left), dim, count, dim)
    elif mode == _ADD:
        add_to(row, pixel_at(guide, y, left), count * dim)
    elif mode == _SELF:
        multiply_by(row, ring_at(ring, y, left) + channel, ring.stride, count, dim)


@helper
def _add_products(query: Pointer, key: Pointer, count: int, dim: int, out: Pointer) -> None:
    """Eight query channels times a vector of key channels, summed over a row of pixels."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for _ in range(count):
        k = load(key, 0)
        a, b = fma(query[0], k, a), fma(query[1], k, b)
        c, d = fma(query[2], k, c), fma(query[3], k, d)
        e, f = fma(query[4], k, e), fma(query[5], k, f)
        g, h = fma(query[6], k, g), fma(query[7], k, h)
        query, key = query + dim, key + dim
    for row, total in enumerate((a, b, c, d, e, f, g, h)):
        _accumulate(out, row * dim, total)


@helper
def _add_squares(query: Pointer, key: Pointer, count: int, dim: int, out: Pointer) -> None:
    a = b = splat(0.0)
    for i in range(0, count * dim, dim):
        q, k = load(query, i), load(key, i)
        a, b = a + q * q, b + k * k
    _accumulate(out, 0, a)
    _accumulate(out, dim, b)


@inline
def _accumulate(out: Pointer, at: int, value: Vector) -> None:
    store(out, at, load(out, at) + value)
