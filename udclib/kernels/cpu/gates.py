"""Element-wise steps between SGSFormer's matrix products, on runs of padded pixels."""

from udclib.kernels.cpu.jit import helper, inline
from udclib.kernels.cpu.pixels import gelu
from udclib.kernels.cpu.simd import LANES, Pointer, Vector, fma, load, maximum, minimum, store


@inline
def sigmoid(x: Vector) -> Vector:
    """The logistic function to 1e-6, with ``exp(-x)`` as the 16th power of a Padé approximant."""
    t = minimum(maximum(x, -20.0), 20.0) * (1 / 16)
    square = t * t
    even, odd = fma(square, 12.0, 120.0), t * (square + 60.0)
    ratio = (even - odd) / (even + odd)
    for _ in range(4):
        ratio *= ratio
    return 1.0 / (1.0 + ratio)


@helper
def gelu_times(x: Pointer, gate: Pointer, floats: int) -> None:
    """``x = GELU(x) * gate``, on up to three vectors more than ``floats``."""
    # Four at a time, since each is one long chain of dependent instructions.
    for i in range(0, floats, 4 * LANES):
        j, k, m = i + LANES, i + 2 * LANES, i + 3 * LANES
        a, b = gelu(load(x, i)) * load(gate, i), gelu(load(x, j)) * load(gate, j)
        c, d = gelu(load(x, k)) * load(gate, k), gelu(load(x, m)) * load(gate, m)
        store(x, i, a)
        store(x, j, b)
        store(x, k, c)
        store(x, m, d)


@helper
def add_to(x: Pointer, other: Pointer, floats: int) -> None:
    """``x += other``."""
    for i in range(0, floats, LANES):
        store(x, i, load(x, i) + load(other, i))


@helper
def multiply_by(x: Pointer, other: Pointer, other_stride: int, count: int, channels: int) -> None:
    """``x *= other`` for ``count`` pixels, which lie side by side in ``x``."""
    for _ in range(count):
        for c in range(0, channels, LANES):
            store(x, c, load(x, c) * load(other, c))
        x += channels
        other += other_stride
