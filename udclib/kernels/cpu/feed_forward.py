"""GDFN and MGFN, each as one kernel. With a ``norm`` they compute ``x + layer(norm(x))``."""

from typing import Any

import numpy as np
from torch import nn

from udclib.kernels.cpu.bfloat16 import as_autocast_asks, product
from udclib.kernels.cpu.depthwise import (
    LINEAR,
    NO_NORM,
    clear_outside,
    depthwise_3x3,
    depthwise_5x5,
    eps_of,
    expand_row,
    new_ring,
    pixel_at,
    ring_at,
    ring_end,
)
from udclib.kernels.cpu.gates import add_to, gelu_times
from udclib.kernels.cpu.jit import kernel
from udclib.kernels.cpu.maps import Array, values
from udclib.kernels.cpu.matmul import pack
from udclib.kernels.cpu.pixels import padded
from udclib.kernels.cpu.simd import LANES, address
from udclib.kernels.cpu.tiles import Box, Stage
from udclib.kernels.cpu.weights import pack_expansion, pack_layer, weights_of


def gdfn_stage(layer: Any, norm: nn.LayerNorm | None = None) -> Stage:
    """The kernel of a ``GDFN``."""
    expand, wide = layer.expand, padded(layer.hidden)
    main, gate = _halves(expand.pointwise)
    weights = (
        eps_of(norm),
        *as_autocast_asks(
            pack_expansion(norm, (main, None), (gate, None)),
            pack_layer(layer.project),
        ),
        *map(pack, _halves(expand.depthwise)),
    )
    floats = 8 * wide + layer.dim + 4 * LANES  # the ring, two rows, and a normalised one
    return Stage(lambda _, *tile: _gdfn(*tile, *weights), layer.margin, floats)


def _halves(conv: nn.Conv2d) -> tuple[Array, Array]:
    weight = values(conv.weight)
    return weight[: len(weight) // 2], weight[len(weight) // 2 :]


@kernel
def _gdfn(
    x: Array,
    box: Box,
    out: Array,
    corner: tuple[int, int],
    memory: Array,
    eps: float,
    expand: Array,
    project: Array,
    main_taps: Array,
    gate_taps: Array,
) -> None:
    top, bottom, left, right = box
    count, dim, wide = right - left, x.shape[2], len(main_taps) * LANES
    ring = new_ring(address(memory), 3, left - 1, count + 2, 2 * wide)
    gate = ring_end(ring)
    main = gate + count * wide
    for y in range(top - 2, bottom):
        target = pixel_at(out, corner[0] + y - top, corner[1])
        expand_row(x, y + 1, eps, expand, ring, gate, target)
        if y < top:
            continue
        depthwise_3x3(ring, y, left, count, 0, main_taps, LINEAR, main, wide)
        depthwise_3x3(ring, y, left, count, wide, gate_taps, LINEAR, gate, wide)
        gelu_times(main, gate, count * wide)
        product(main, wide, project, target, dim, count, False)
        if eps != NO_NORM:
            add_to(target, pixel_at(x, y, left), count * dim)


def mgfn_stage(layer: Any, norm: nn.LayerNorm | None = None) -> Stage:
    """The kernel of an ``MGFN``."""
    branches = layer.main, layer.fine, layer.coarse
    weights = (
        eps_of(norm),
        layer.hidden,
        *as_autocast_asks(
            pack_expansion(norm, *(weights_of(branch.pointwise) for branch in branches)),
            pack(_swap_last_quarters(values(layer.merge.weight))),
            pack_layer(layer.project),
        ),
        *(pack_layer(branch.depthwise) for branch in branches),
        pack_layer(layer.fine_again),
        # The layer reads [q, p] here and the kernel [p, q], so both sets of weights turn by half.
        pack(np.roll(values(layer.coarse_again.weight), layer.hidden // 2, axis=0)),
    )
    floats = 21 * padded(layer.hidden) + layer.dim + 32 * LANES  # both rings, and the rows
    return Stage(lambda _, *tile: _mgfn(*tile, *weights), layer.margin, floats)


def _swap_last_quarters(weight: Array) -> Array:
    first, second, third, fourth = np.split(weight, 4, axis=1)
    return np.concatenate([first, second, fourth, third], axis=1)


@kernel
def _mgfn(
    x: Array,
    box: Box,
    out: Array,
    corner: tuple[int, int],
    memory: Array,
    eps: float,
    hidden: int,
    expand: Array,
    merge: Array,
    project: Array,
    main_taps: Array,
    fine: Array,
    coarse: Array,
    fine_again: Array,
    coarse_again: Array,
) -> None:
    top, bottom, left, right = box
    height, width, dim = x.shape
    count, wide, narrow = right - left, padded(hidden), padded(hidden // 2)
    expanded = new_ring(address(memory), 6, left - 4, count + 8, wide + 2 * narrow)
    pq = new_ring(ring_end(expanded), 5, left - 2, count + 4, wide)
    gate = ring_end(pq)
    mixed, mixed_stride = gate + count * wide, 2 * wide + LANES
    main = mixed
    # To concatenate, the second part is written over the padding of the first.
    for y in range(top - 8, bottom):
        target = pixel_at(out, corner[0] + y - top, corner[1])
        expand_row(x, y + 4, eps, expand, expanded, gate, target)
        if y < top - 4:
            continue
        first, inside = clear_outside(pq, y + 2, height, width)
        p = ring_at(pq, y + 2, first)
        depthwise_3x3(expanded, y + 2, first, inside, wide, fine, 0.0, p, pq.stride)
        q = p + hidden // 2
        depthwise_5x5(expanded, y + 2, first, inside, wide + narrow, coarse, 0.0, q, pq.stride)
        if y < top:
            continue
        depthwise_3x3(pq, y, left, count, 0, fine_again, 0.0, mixed, mixed_stride)
        depthwise_5x5(pq, y, left, count, 0, coarse_again, 0.0, mixed + hidden, mixed_stride)
        product(mixed, mixed_stride, merge, gate, wide, count, False)
        depthwise_3x3(expanded, y, left, count, 0, main_taps, LINEAR, main, wide)
        gelu_times(main, gate, count * wide)
        product(main, wide, project, target, dim, count, False)
        if eps != NO_NORM:
            add_to(target, pixel_at(x, y, left), count * dim)
