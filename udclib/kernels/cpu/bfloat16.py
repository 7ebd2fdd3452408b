"""Matrix products in bfloat16 with float32 sums, under autocast on CPUs with AVX512-BF16.

One instruction multiplies two inputs at once. Packed weights keep their layout, but each 32-bit
entry after the biases holds the weights of two neighbouring inputs, and their dtype is uint32.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import overload

from udclib.kernels.cpu.jit import helper, kernel
from udclib.kernels.cpu.maps import Array, aligned_empty
from udclib.kernels.cpu.matmul import ONE_TAP, TILE_PIXELS, make_product, matmul_taps
from udclib.kernels.cpu.simd import (
    FEATURES,
    LANES,
    VECTOR,
    Pointer,
    address,
    emit_call,
    emit_shuffle,
    load,
    load_first,
    operation,
    stack,
    store,
    vector,
)

_BUFFER_VECTORS = 512
_MAX_INPUTS = 2 * LANES * _BUFFER_VECTORS // TILE_PIXELS


def as_autocast_asks(*layers: Array) -> list[Array]:
    """A kernel's packed 1 x 1 layers: all in bfloat16 if that is wanted and possible, or none."""
    reduced = (
        "+avx512bf16" in FEATURES
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") == torch.bfloat16
        and all(n % 2 == 0 and n <= _MAX_INPUTS for n in (layer.shape[1] - 1 for layer in layers))
    )
    return [_to_bfloat16(layer) if reduced else layer for layer in layers]


def _to_bfloat16(packed: Array) -> Array:
    out = aligned_empty(len(packed), 1 + packed.shape[1] // 2, LANES)
    _pair_inputs(packed, out)
    return out.view(np.uint32)


@kernel
def _pair_inputs(packed: Array, out: Array) -> None:
    for panel in range(len(packed)):
        source, target = address(packed[panel]), address(out[panel])
        store(target, 0, load(source, 0))
        for k in range(1, out.shape[1]):
            first, second = load(source, (2 * k - 1) * LANES), load(source, 2 * k * LANES)
            store(target, k * LANES, _interleaved(first, second))


def product(
    x: Pointer, x_stride: int, packed: Array, out: Pointer, out_stride: int, count: int, add: bool
) -> None:
    """``matmul`` in the precision of the packed weights. With ``add``, it adds to ``out``."""
    matmul_taps(x, x_stride, address(ONE_TAP), 1, packed, out, out_stride, count, add)


_OPTIONS: Any = {"_nrt": False, "error_model": "numpy"}


@overload(product, jit_options=_OPTIONS, strict=False)
def _choose_product(
    x: Any, x_stride: Any, packed: Any, out: Any, out_stride: Any, count: Any, add: Any
) -> Any:
    return product if packed.dtype == types.float32 else _rounded_product


def _rounded_product(
    x: Pointer, x_stride: int, packed: Array, out: Pointer, out_stride: int, count: int, add: bool
) -> None:
    inputs, pairs = 2 * (packed.shape[1] - 1), stack(_BUFFER_VECTORS)
    stride = -(-inputs // (2 * LANES)) * LANES
    chunk = _BUFFER_VECTORS * LANES // stride // TILE_PIXELS * TILE_PIXELS
    layer, taps = packed.view(np.float32), address(ONE_TAP)
    for start in range(0, count, chunk):
        batch = min(chunk, count - start)
        _round_pixels(x + start * x_stride, x_stride, pairs, stride, batch, inputs)
        _paired_taps(
            pairs, stride, taps, 1, layer, out + start * out_stride, out_stride, batch, add
        )


@helper
def _round_pixels(
    x: Pointer, x_stride: int, out: Pointer, out_stride: int, count: int, channels: int
) -> None:
    for c in range(0, channels, 2 * LANES):
        for i in range(count):
            low = load(x, i * x_stride + c)
            high = load_first(x, i * x_stride + c + LANES, channels - c - LANES, 0.0)
            store(out, i * out_stride + c // 2, _rounded(low, high))


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


_PAIRS = ir.VectorType(_BFloat(), 2 * LANES)


def _emit_rounded(builder: Any, low: Any, high: Any) -> Any:
    pairs = emit_call(builder, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", _PAIRS, high, low)
    return builder.bitcast(pairs, VECTOR)


def _emit_interleaved(builder: Any, first: Any, second: Any) -> Any:
    halves = builder.bitcast(
        _emit_rounded(builder, first, second), ir.VectorType(ir.IntType(16), 2 * LANES)
    )
    order = [half + lane for lane in range(LANES) for half in (0, LANES)]
    return builder.bitcast(emit_shuffle(builder, halves, halves, order), VECTOR)


def _emit_dot(builder: Any, a: Any, b: Any, total: Any) -> Any:
    a, b = builder.bitcast(a, _PAIRS), builder.bitcast(b, _PAIRS)
    return emit_call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", VECTOR, total, a, b)


_rounded = operation(vector(vector, vector), _emit_rounded)
_interleaved = operation(vector(vector, vector), _emit_interleaved)
_paired_taps = make_product(_emit_dot)
