"""The matrix product behind every 1 x 1 and 3 x 3 convolution: pixels times packed weights.

Packed weights are an array of *panels*, P x (1 + K) x LANES. A panel serves ``LANES`` output
channels: first their biases, then their weights for each of the K inputs. ``packed[a:b]`` is
therefore a layer too. Output pixels are padded: all ``P * LANES`` floats are written.

The innermost loop keeps a tile of ``TILE_PIXELS`` pixels by up to three panels in registers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, aligned_empty
from udclib.kernels.cpu.simd import (
    LANES,
    REGISTERS,
    Pointer,
    address,
    emit_fma,
    emit_load,
    emit_splat,
    emit_store,
    load,
    load_first,
    operation,
    pointer,
    stack,
    store,
    transpose,
)

TILE_PIXELS = REGISTERS // 4
ONE_TAP = np.zeros(1, np.intp)


def pack(
    weight: Array,
    bias: Array | None = None,
    *,
    input_scale: Array | None = None,
    input_shift: Array | None = None,
    output_scale: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Pack ``output_scale * (weight @ (input_scale * x + input_shift) + bias)``.

    All are contiguous float32. ``weight`` is N x K, or a convolution's N x K x h x w, whose taps
    :func:`matmul_taps` then visits in row-major order. Packing is cheap enough to do on every call,
    so there is no copy of the weights that could go stale. ``out`` may give the panels to fill.
    """
    outputs, inputs = weight.shape[:2]
    weight = weight.reshape(outputs, inputs, -1)
    packed = aligned_empty(-(-outputs // LANES), 1 + weight[0].size, LANES) if out is None else out
    _pack(
        weight,
        np.zeros(outputs, np.float32) if bias is None else bias,
        np.ones(inputs, np.float32) if input_scale is None else input_scale,
        np.zeros(0, np.float32) if input_shift is None else input_shift,
        np.ones(outputs, np.float32) if output_scale is None else output_scale,
        packed,
    )
    return packed


@kernel
def _pack(
    weight: Array, bias: Array, scale: Array, shift: Array, output_scale: Array, packed: Array
) -> None:
    outputs, inputs, taps = weight.shape
    depth, square = inputs * taps, stack(LANES)
    for panel in range(len(packed)):
        first, out = panel * LANES, address(packed[panel])
        lanes = min(LANES, outputs - first)
        gains = load_first(address(output_scale), first, lanes, 0.0)
        biases = load_first(address(bias), first, lanes, 0.0) * gains
        k = tap = 0
        for start in range(0, depth, LANES):
            count = min(LANES, depth - start)
            for lane in range(LANES):
                at, wanted = (first + lane) * depth + start, count if lane < lanes else 0
                store(square, lane * LANES, load_first(address(weight), at, wanted, 0.0))
            transpose(square)
            for i in range(count):
                value = load(square, i * LANES) * gains
                store(out, (1 + tap * inputs + k) * LANES, value * scale[k])
                if len(shift):
                    biases += value * shift[k]
                k, tap = (k, tap + 1) if tap + 1 < taps else (k + 1, 0)
        store(out, 0, biases)


@inline
def matmul(
    x: Pointer, x_stride: int, packed: Array, out: Pointer, out_stride: int, count: int
) -> None:
    """``out = bias + x @ weight`` for ``count`` pixels. Strides are in floats."""
    matmul_taps(x, x_stride, address(ONE_TAP), 1, packed, out, out_stride, count, False)


def make_product(multiply_add: Callable[..., Any]) -> Any:
    """Build :func:`matmul_taps` around the instruction that ``multiply_add`` emits."""
    one_panel, two_panels, three_panels = (_tile(panels, multiply_add) for panels in (1, 2, 3))

    @helper
    def product(
        x: Pointer,
        x_stride: int,
        offsets: Pointer,
        taps: int,
        packed: Array,
        out: Pointer,
        out_stride: int,
        count: int,
        add: bool,
    ) -> None:
        panels, depth = len(packed), (packed.shape[1] - 1) // taps
        first = 0
        while first < panels:
            left = panels - first
            group = 2 if left == 4 else min(left, 3)  # a lone panel is the slowest
            panel = address(packed[first])
            for i in range(0, count, TILE_PIXELS):
                source, target = x + i * x_stride, out + (i * out_stride + first * LANES)
                rest = count - i
                tile = source, x_stride, offsets, taps, depth, panel, target, out_stride, rest, add
                if group == 3:
                    three_panels(*tile)
                elif group == 2:
                    two_panels(*tile)
                else:
                    one_panel(*tile)
            first += group

    return product


def _tile(panels: int, multiply_add: Callable[..., Any]) -> Any:
    """The micro-kernel for a number of panels. Its Python loops are unrolled in the result."""

    def emit(builder: Any, *arguments: Any) -> None:
        x, x_stride, offsets, taps, depth, weights, out, out_stride, pixels, add = arguments
        number = depth.type
        panel_size = builder.mul(builder.add(builder.mul(taps, depth), number(1)), number(LANES))
        columns = [
            builder.gep(weights, [builder.mul(panel_size, number(j))]) for j in range(panels)
        ]
        # A tile that runs past the last pixel repeats it, which needs no code for remainders.
        last = builder.sub(pixels, number(1))
        rows = [
            builder.select(builder.icmp_signed("<", number(i), last), number(i), last)
            for i in range(TILE_PIXELS)
        ]
        sources = [builder.gep(x, [builder.mul(row, x_stride)]) for row in rows]
        biases = [emit_load(builder, column, number(0)) for column in columns]
        sums = [[cgutils.alloca_once_value(builder, bias) for bias in biases] for _ in rows]

        with cgutils.for_range(builder, taps) as tap:
            offset = builder.load(builder.gep(offsets, [tap.index]))
            first_row = builder.add(builder.mul(tap.index, depth), number(1))
            with cgutils.for_range(builder, depth) as k:
                at = builder.mul(builder.add(first_row, k.index), number(LANES))
                factors = [emit_load(builder, column, at) for column in columns]
                for source, row_sums in zip(sources, sums, strict=True):
                    value = builder.load(builder.gep(source, [builder.add(offset, k.index)]))
                    value = emit_splat(builder, value)
                    for factor, total in zip(factors, row_sums, strict=True):
                        updated = multiply_add(builder, value, factor, builder.load(total))
                        builder.store(updated, total)

        results = [
            (builder.gep(out, [builder.mul(row, out_stride)]), number(j * LANES), total)
            for row, row_sums in zip(rows, sums, strict=True)
            for j, total in enumerate(row_sums)
        ]
        with builder.if_then(add):  # all loads come before all stores, for the repeated pixel
            for target, at, total in results:
                earlier = emit_load(builder, target, at)
                builder.store(builder.fadd(builder.load(total), earlier), total)
        for target, at, total in results:
            emit_store(builder, target, at, builder.load(total))

    size, sizes = types.intp, types.CPointer(types.intp)
    parameters = pointer, size, sizes, size, size, pointer, pointer, size, size, types.boolean
    return operation(types.none(*parameters), emit)


#: ``matmul_taps(x, x_stride, offsets, taps, packed, out, out_stride, count, add)`` is a row of a
#: convolution: tap t of pixel i is read at ``x + i * x_stride + offsets[t]``.
matmul_taps = make_product(emit_fma)
