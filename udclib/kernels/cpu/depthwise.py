"""Depth-wise convolutions of rows that stream through a ring buffer.

A kernel walks down a tile. It expands each row by a 1 x 1 convolution into the ring, and convolves
the rows that the ring holds. So the wide maps exist only as a few rows, in the cache.
"""

from typing import NamedTuple

import numpy as np
from torch import nn

from udclib.kernels.cpu.bfloat16 import product
from udclib.kernels.cpu.jit import helper, inline
from udclib.kernels.cpu.maps import Array
from udclib.kernels.cpu.pixels import clear, dot3, layer_norm, load3
from udclib.kernels.cpu.simd import (
    CACHE_LINE,
    LANES,
    Pointer,
    Vector,
    address,
    fma,
    load,
    maximum,
    prefetch,
    store,
)

#: As the ``eps`` of :func:`expand_row`: the input is not normalised.
NO_NORM = -1.0
#: As the ``floor`` of a convolution: no activation. Zero is a ReLU.
LINEAR = -np.inf
_RUN = 8  # pixels between prefetches


def eps_of(norm: nn.LayerNorm | None) -> float:
    """The ``eps`` argument of :func:`expand_row`."""
    return NO_NORM if norm is None else float(norm.eps)


class Ring(NamedTuple):
    """The last ``depth`` rows of a map: ``span`` pixels from column ``left``, ``stride`` apart."""

    base: Pointer
    depth: int
    left: int
    span: int
    stride: int


@inline
def new_ring(memory: Pointer, depth: int, left: int, span: int, channels: int) -> Ring:
    """A ring for padded pixels. Its spare vector keeps them from falling on the same cache sets."""
    return Ring(memory, depth, left, span, channels + LANES)


@inline
def ring_end(ring: Ring) -> Pointer:
    """The first float after the ring."""
    return ring.base + ring.depth * ring.span * ring.stride


@inline
def ring_at(ring: Ring, y: int, column: int) -> Pointer:
    """Where the ring holds the map's pixel (y, column)."""
    return ring.base + (y % ring.depth * ring.span + column - ring.left) * ring.stride


@inline
def pixel_at(x: Array, y: int, column: int) -> Pointer:
    """The address of ``x[y, column]``."""
    return address(x) + (y * x.shape[1] + column) * x.shape[2]


@helper
def clear_outside(ring: Ring, y: int, height: int, width: int) -> tuple[int, int]:
    """Zero what of row ``y`` lies outside the image. Returns the rest's first column and length."""
    first, last = max(ring.left, 0), min(ring.left + ring.span, width)
    if y < 0 or y >= height:
        last = first
    clear(ring_at(ring, y, ring.left), (first - ring.left) * ring.stride)
    clear(ring_at(ring, y, last), (ring.left + ring.span - last) * ring.stride)
    return first, last - first


@helper
def expand_row(
    x: Array, y: int, eps: float, layer: Array, ring: Ring, work: Pointer, wanted: Pointer
) -> None:
    """Put ``layer(LN(x[y]))`` into the ring. ``work`` has room for a span of ``x``'s pixels.

    The hardware does not foresee a tile's short rows. So the next row of ``x``, and as much from
    ``wanted``, are prefetched during the product: a little at a time, as a burst would stall.
    """
    height, width, dim = x.shape
    first, count = clear_outside(ring, y, height, width)
    source, below = pixel_at(x, y, first), pixel_at(x, y + 1, first)
    if eps != NO_NORM:
        layer_norm(source, dim, work, dim, count, dim, eps)
        source = work
    target = ring_at(ring, y, first)
    for i in range(0, count, _RUN):
        run = min(_RUN, count - i)
        for at in range(i * dim, (i + run) * dim, CACHE_LINE):
            prefetch(below, at)
            prefetch(wanted, at)
        product(source + i * dim, dim, layer, target + i * ring.stride, ring.stride, run, False)


@helper
def depthwise_3x3(
    ring: Ring,
    y: int,
    left: int,
    count: int,
    channel: int,
    taps: Array,
    floor: float,
    out: Pointer,
    out_stride: int,
) -> None:
    """``count`` pixels from (y, left) of ``max(convolution, floor)``, from a ``channel`` onward."""
    r0, r1 = ring_at(ring, y - 1, left - 1), ring_at(ring, y, left - 1)
    r2, stride = ring_at(ring, y + 1, left - 1), ring.stride
    for panel in range(len(taps)):
        w = address(taps[panel]) + LANES
        before, middle = load3(w, 3 * LANES), load3(w + LANES, 3 * LANES)
        after = load3(w + 2 * LANES, 3 * LANES)
        at, target = channel + panel * LANES, out + panel * LANES
        # Each column is loaded once. It finishes one output, continues one and starts one.
        column = load(r0, at), load(r1, at), load(r2, at)
        older = dot3(before, column, 0.0)
        at += stride
        column = load(r0, at), load(r1, at), load(r2, at)
        older, newer = dot3(middle, column, older), dot3(before, column, 0.0)
        for i in range(count):
            at += stride
            column = load(r0, at), load(r1, at), load(r2, at)
            store(target, i * out_stride, maximum(dot3(after, column, older), floor))
            older, newer = dot3(middle, column, newer), dot3(before, column, 0.0)


@helper
def depthwise_5x5(
    ring: Ring,
    y: int,
    left: int,
    count: int,
    channel: int,
    taps: Array,
    floor: float,
    out: Pointer,
    out_stride: int,
) -> None:
    """Like :func:`depthwise_3x3`."""
    r0, r1 = ring_at(ring, y - 2, left - 2), ring_at(ring, y - 1, left - 2)
    r2, r3 = ring_at(ring, y, left - 2), ring_at(ring, y + 1, left - 2)
    r4 = ring_at(ring, y + 2, left - 2)
    for panel in range(len(taps)):
        w = address(taps[panel]) + LANES
        w0, w1, w2, w3, w4 = _five(w, 0), _five(w, 1), _five(w, 2), _five(w, 3), _five(w, 4)
        at, target = channel + panel * LANES, out + panel * LANES
        a = b = c = d = w0[0]  # any value: the first four sums are dropped
        for i in range(-4, count):
            column = load(r0, at), load(r1, at), load(r2, at), load(r3, at), load(r4, at)
            total = _dot5(w4, column, a)
            a, b = _dot5(w3, column, b), _dot5(w2, column, c)
            c, d = _dot5(w1, column, d), _dot5(w0, column, 0.0)
            if i >= 0:
                store(target, i * out_stride, maximum(total, floor))
            at += ring.stride


@inline
def _five(w: Pointer, column: int) -> tuple[Vector, ...]:
    w, row = w + column * LANES, 5 * LANES
    return load(w, 0), load(w, row), load(w, 2 * row), load(w, 3 * row), load(w, 4 * row)


@inline
def _dot5(w: tuple[Vector, ...], x: tuple[Vector, ...], total: Vector) -> Vector:
    # Two short chains of dependent instructions keep the multipliers busier than one long one.
    return fma(w[1], x[1], fma(w[0], x[0], total)) + fma(w[4], x[4], fma(w[3], x[3], w[2] * x[2]))
