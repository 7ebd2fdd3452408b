"""FSAS and the whole DREBlock as one kernel, whose wide intermediate maps never leave the cache.

A job walks down a column of tiles, each one patch high. Queries, keys and values are made for one
vector of channels at a time, and the two rows that the next tile's depth-wise convolution shares
with this one are carried over.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from udclib.kernels.cpu.bfloat16 import as_autocast_asks, product
from udclib.kernels.cpu.fourier import circular_convolution
from udclib.kernels.cpu.jit import helper, kernel
from udclib.kernels.cpu.maps import Array, aligned_empty, new_map, to_array, to_tensor, values
from udclib.kernels.cpu.matmul import pack
from udclib.kernels.cpu.pixels import (
    BATCH,
    BATCH_VECTORS,
    clear,
    copy_pixels,
    dot3,
    gelu_in_place,
    layer_norm,
    load3,
    moments,
    padded,
)
from udclib.kernels.cpu.simd import (
    CACHE_LINE,
    LANES,
    Pointer,
    address,
    fma,
    load,
    prefetch,
    stack,
    store,
)
from udclib.kernels.cpu.streaming import Stream
from udclib.kernels.cpu.weights import pack_expansion, pack_layer, weights_of
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows

_PATCH = 8
_AREA = _PATCH * _PATCH
_COLUMNS = 32
_QKV = 3 * LANES  # a pixel of one channel group: a vector each of q, k and v


class _Weights(NamedTuple):
    """With G groups of ``LANES`` attention channels. FSAS alone has no feed-forward panels."""

    qkv: Array  # packed; the panels of q, k and v for each group in turn
    depthwise: Array  # 3G x (1 + 9) x LANES, in the same order
    gate_norm: Array  # 2 x (G * LANES): scale and shift
    project: Array  # packed
    expand: Array  # packed
    contract: Array  # packed
    eps: Array  # of the norms before the attention, inside it, and before the feed-forward layers


def run_fsas(attention: Any, x: Tensor) -> Tensor:
    """What ``attention(x)`` computes, for an ``FSAS``."""
    qkv, depthwise, norm = _pack_attention(attention)
    qkv, project, nothing = as_autocast_asks(
        qkv, pack_layer(attention.project), aligned_empty(0, 1, LANES)
    )
    eps = np.array([0, attention.norm.eps, 0])
    weights = _Weights(qkv, depthwise, norm, project, nothing, nothing, eps)
    return _run(x, [weights] * len(x))


def run_dre_block(block: Any, x: Tensor, beta: Tensor | None) -> Tensor:
    """What a ``DREBlock`` computes, given its beta (B x dim), which is folded into the weights."""
    weights = _pack_block(block, beta)
    return _run(x, weights * len(x) if beta is None else weights)


def stream_dre_block(block: Any, x: Stream, beta: Tensor | None) -> Stream:
    """The same for one image, whose height is whole patches."""
    weights, read = _pack_block(block, beta), x.reader(margin=1)

    def fill(start: int, out: Array) -> None:
        _run_rows(read(start, start + len(out))[None], out[None], min(start, 1), weights)

    return Stream(x.shape, fill, x.band, _PATCH)


def _pack_block(block: Any, beta: Tensor | None) -> list[_Weights]:
    attention, first, second = block.attention, block.attention_norm, block.feed_forward_norm
    qkv, depthwise, norm = _pack_attention(attention, first)
    gains = [None] if beta is None else values(beta)
    qkv, expand, contract, *projections = as_autocast_asks(
        qkv,
        pack_expansion(second, weights_of(block.expand)),
        pack_layer(block.contract),
        *(pack(values(attention.project.weight), output_scale=gain) for gain in gains),
    )
    eps = np.array([first.eps, attention.norm.eps, second.eps])
    return [_Weights(qkv, depthwise, norm, p, expand, contract, eps) for p in projections]


def _pack_attention(
    attention: Any, input_norm: nn.LayerNorm | None = None
) -> tuple[Array, Array, Array]:
    channels = 2 * attention.dim
    # The last group is filled up with copies of the last channel, which nothing reads.
    groups = np.minimum(np.arange(padded(channels)), channels - 1).reshape(-1, 1, LANES)
    order = (groups + channels * np.arange(3)[:, None]).ravel()
    qkv = pack_expansion(input_norm, (values(attention.expand.weight)[order], None))
    depthwise = pack(values(attention.depthwise.weight)[order])
    norm = np.stack([values(p)[groups.ravel()] for p in attention.norm.parameters()])
    return qkv, depthwise, norm


def _run(x: Tensor, weights: list[_Weights]) -> Tensor:
    source = to_array(x)
    out = new_map(*source.shape)
    _run_rows(source, out, 0, weights)
    return to_tensor(out)


def _run_rows(x: Array, out: Array, skipped: int, weights: list[_Weights]) -> None:
    """Fill ``out`` with the result for ``x``, of which the first ``skipped`` rows are a margin."""
    batch, height, width, dim = out.shape
    floats = (_COLUMNS + 2) * (10 * _QKV + _PATCH * 2 * padded(dim) + 22 * padded(2 * dim))

    def run(job: tuple[int, tuple[int, int], int]) -> None:
        i, (start, stop), left = job
        rows = start + skipped, stop + skipped
        _run_column(x[i], out[i, start:stop], *rows, left, weights[i], scratch(floats))

    lefts = range(0, width, _COLUMNS)
    ranges = split_rows(height, multiple=_PATCH, most=256, copies=batch * len(lefts))
    run_jobs(run, [(i, rows, left) for i in range(batch) for rows in ranges for left in lefts])


@kernel
def _run_column(
    x: Array, out: Array, start: int, stop: int, left: int, weights: _Weights, memory: Array
) -> None:
    height, width, dim = x.shape
    narrow, wide, whole_block = padded(dim), padded(2 * dim), len(weights.expand) > 0
    visible = min(_COLUMNS, width - left)
    columns = -(-visible // _PATCH) * _PATCH
    span, pixels = columns + 2, _PATCH * columns

    hidden = address(memory)  # one group's q, k, v: the tile with a border of one pixel
    carried = hidden + 10 * span * _QKV  # the last two rows of that, for every group
    normed = carried + 2 * span * 3 * wide
    stream = normed + _PATCH * span * narrow  # the block's running result
    mixed = stream + pixels * narrow  # q (*) k
    gates = mixed + pixels * wide  # v

    # The step above the first tile only fills the carried rows.
    for top in range(start - _PATCH, stop, _PATCH):
        skipped = _PATCH - 2 if top < start else 0
        first, last = max(left - 1, 0), min(left + columns + 1, width)
        for y in range(max(top + 1 + skipped, 0), min(top + 1 + _PATCH, height)):
            row = address(x) + (y * width + first) * dim
            target = normed + ((y - top - 1) * span + first - left + 1) * narrow
            if whole_block:
                layer_norm(row, dim, target, narrow, last - first, dim, weights.eps[0])
            else:
                copy_pixels(row, dim, target, narrow, last - first, dim)

        rows = min(_PATCH, height - top)
        for group in range(wide // LANES):
            layer, carry = weights.qkv[3 * group : 3 * group + 3], carried + group * 2 * span * _QKV
            source, fresh = normed + skipped * span * narrow, hidden + (2 + skipped) * span * _QKV
            product(source, narrow, layer, fresh, _QKV, (_PATCH - skipped) * span, False)
            _clear_outside(hidden, _QKV, 10, span, top - 1, left - 1, height, width)
            # Rows are too short for the processor to see the next ones coming.
            for i in range(group, _PATCH, wide // LANES):
                for at in range(0, span * dim, CACHE_LINE):
                    prefetch(address(x), ((top + _PATCH + 1 + i) * width + left - 1) * dim + at)
                    prefetch(address(out), ((top - start + i) * width + left) * dim + at)
            if top >= start:
                copy_pixels(carry, _QKV, hidden, _QKV, 2 * span, _QKV)
                taps, at = address(weights.depthwise[3 * group]), group * LANES
                _mix_patches(hidden, taps, mixed + at, gates + at, wide, columns, rows, visible)
            copy_pixels(hidden + _PATCH * span * _QKV, _QKV, carry, _QKV, 2 * span, _QKV)
        if top < start:
            continue

        count, corner = rows * columns, (top * width + left) * dim
        _gate(mixed, gates, count, 2 * dim, address(weights.gate_norm), weights.eps[1])
        if whole_block:
            for i in range(rows):
                row = address(x) + (corner + i * width * dim)
                copy_pixels(row, dim, stream + i * columns * narrow, narrow, visible, dim)
        product(mixed, wide, weights.project, stream, narrow, count, whole_block)
        if whole_block:
            _feed_forward(stream, count, dim, weights, normed, mixed)
        for i in range(rows):
            row = address(out) + (corner + (i - start) * width * dim)
            copy_pixels(stream + i * columns * narrow, narrow, row, dim, visible, dim)


@helper
def _clear_outside(
    tile: Pointer, size: int, rows: int, columns: int, top: int, left: int, height: int, width: int
) -> None:
    """Zero those pixels of a tile, with its corner at (top, left), that lie outside the image."""
    before, inside = max(-left, 0), min(width - left, columns)
    if top >= 0 and top + rows <= height and inside - before == columns:
        return
    for i in range(rows):
        row = tile + i * columns * size
        clear(row, (before if 0 <= top + i < height else inside) * size)
        clear(row + inside * size, (columns - inside) * size)


@helper
def _mix_patches(
    hidden: Pointer,
    taps: Pointer,
    mixed: Pointer,
    gates: Pointer,
    step: int,
    columns: int,
    rows: int,
    visible: int,
) -> None:
    """One group's depth-wise convolutions, then ``mixed = 64 q (*) k`` and ``gates = v``."""
    q, k, hidden_row = stack(_AREA), stack(_AREA), (columns + 2) * _QKV
    for left in range(0, columns, _PATCH):
        corner, at = hidden + left * _QKV, left * step
        _depthwise(corner, hidden_row, taps, q, _PATCH * LANES, LANES)
        _depthwise(corner + LANES, hidden_row, taps + 10 * LANES, k, _PATCH * LANES, LANES)
        _depthwise(
            corner + 2 * LANES, hidden_row, taps + 20 * LANES, gates + at, columns * step, step
        )
        _clear_outside(q, LANES, _PATCH, _PATCH, 0, left, rows, visible)
        _clear_outside(k, LANES, _PATCH, _PATCH, 0, left, rows, visible)
        circular_convolution(q, k, mixed + at, columns * step, step)


@helper
def _depthwise(
    x: Pointer, x_row: int, panel: Pointer, out: Pointer, out_row: int, step: int
) -> None:
    """A 3 x 3 convolution of one vector of channels, for one patch."""
    above, level = load3(panel + LANES, LANES), load3(panel + 4 * LANES, LANES)
    below = load3(panel + 7 * LANES, LANES)
    for i in range(_PATCH):
        row = x + i * x_row
        # All eight are finished before any is stored, so that the compiler can share their loads.
        result = stack(_PATCH)
        for j in range(_PATCH):
            pixel = row + j * _QKV
            total = load(pixel, 0) * above[0]
            total = fma(load(pixel, _QKV), above[1], total)
            total = fma(load(pixel, 2 * _QKV), above[2], total)
            total = dot3(load3(pixel + x_row, _QKV), level, total)
            store(result, j * LANES, dot3(load3(pixel + 2 * x_row, _QKV), below, total))
        for j in range(_PATCH):
            store(out, i * out_row + j * step, load(result, j * LANES))


@helper
def _gate(
    mixed: Pointer, gates: Pointer, count: int, channels: int, norm: Pointer, eps: float
) -> None:
    """``mixed = LayerNorm(mixed / 64) * gates``."""
    size, means, gains = padded(channels), stack(BATCH_VECTORS), stack(BATCH_VECTORS)
    for start in range(0, count, BATCH):
        batch, first = min(BATCH, count - start), start * size
        moments(mixed + first, size, batch, channels, eps * _AREA**2, means, gains)
        for c in range(0, size, LANES):
            scale, shift = load(norm, c), load(norm, size + c)
            for i in range(batch):
                at = first + i * size + c
                normed = (load(mixed, at) - means[i]) * gains[i]
                store(mixed, at, fma(normed, scale, shift) * load(gates, at))


@helper
def _feed_forward(
    stream: Pointer, count: int, dim: int, weights: _Weights, normed: Pointer, expanded: Pointer
) -> None:
    narrow, wide = padded(dim), padded(4 * dim)
    for start in range(0, count, BATCH):
        batch, pixels = min(BATCH, count - start), stream + start * narrow
        layer_norm(pixels, narrow, normed, narrow, batch, dim, weights.eps[2])
        product(normed, narrow, weights.expand, expanded, wide, batch, False)
        gelu_in_place(expanded, batch * wide)
        product(expanded, wide, weights.contract, pixels, narrow, batch, True)
