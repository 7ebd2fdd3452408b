"""Winograd's F(4 x 4, 3 x 3): a 3 x 3 convolution with a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016). Each 6 x 6 window of the
input is transformed, its 36 points go through 36 matrix products, and 4 x 4 outputs come back.
"""

from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, aligned_empty
from udclib.kernels.cpu.matmul import matmul
from udclib.kernels.cpu.pixels import padded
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

#: Rows in memory: the first one, the floats between them, their number and their length.
Region = tuple[Pointer, int, int, int]

TILE = 4
POINTS = 36
_UNIT_POINT = 7  # the point (1, 1) enters all 16 outputs with weight 1, so it carries the bias


def transform_weights(packed: Array) -> Array:
    """A packed 3 x 3 layer as 36 packed 1 x 1 layers."""
    out = aligned_empty(POINTS, len(packed), 1 + (packed.shape[1] - 1) // 9, LANES)
    _transform_weights(packed, out)
    return out


@kernel
def _transform_weights(packed: Array, out: Array) -> None:
    inputs, layer_size = out.shape[2] - 1, out.size // POINTS
    half = stack(18)
    for panel in range(len(packed)):
        source, target = address(packed[panel]), address(out[0, panel])
        for point in range(POINTS):
            store(target, point * layer_size, 0.0)
        store(target, _UNIT_POINT * layer_size, load(source, 0))
        for k in range(1, inputs + 1):
            for j in range(3):
                column = source + (j * inputs + k) * LANES
                _spread_taps(column, 3 * inputs * LANES, half + j * LANES, 3 * LANES)
            for i in range(6):
                row = target + (6 * i * layer_size + k * LANES)
                _spread_taps(half + 3 * i * LANES, LANES, row, layer_size)


@helper
def convolve_tiles(
    x: Pointer,
    x_row: int,
    layers: Array,
    out: Pointer,
    out_row: int,
    rows: int,
    columns: int,
    work: Pointer,
    soon: tuple[Region, ...],
) -> None:
    """Compute ``rows`` x ``columns`` tiles of padded pixels; ``x`` has a border of one pixel.

    ``x_row`` and ``out_row`` are the floats in a row. ``work`` has ``POINTS + 1`` input pixels and
    as many output pixels for each tile. The regions ``soon`` are prefetched between the products.
    """
    inputs, outputs = padded(layers.shape[2] - 1), layers.shape[1] * LANES
    # The extra vector keeps the tiles from falling on the same cache sets.
    in_tile, out_tile = POINTS * inputs + LANES, POINTS * outputs + LANES
    tiles, half = rows * columns, stack(POINTS)
    products = work + tiles * in_tile
    for tile in range(tiles):
        window = x + TILE * (tile // columns * x_row + tile % columns * inputs)
        for c in range(0, inputs, LANES):
            for j in range(6):
                _spread_pixels(window + (j * inputs + c), x_row, half + j * LANES, 6 * LANES)
            for i in range(6):
                points = work + (tile * in_tile + 6 * i * inputs + c)
                _spread_pixels(half + 6 * i * LANES, LANES, points, inputs)
    for p in range(POINTS):
        for first, step, count, floats in soon:
            share = floats // (POINTS * CACHE_LINE) + 1
            for i in range(count):
                for line in range(p * share, min(p * share + share, floats // CACHE_LINE + 1)):
                    prefetch(first, i * step + line * CACHE_LINE)
        matmul(work + p * inputs, in_tile, layers[p], products + p * outputs, out_tile, tiles)
    for tile in range(tiles):
        corner = out + TILE * (tile // columns * out_row + tile % columns * outputs)
        for c in range(0, outputs, LANES):
            for j in range(6):
                points = products + (tile * out_tile + j * outputs + c)
                _gather_points(points, 6 * outputs, half + j * LANES, 6 * LANES)
            for i in range(TILE):
                _gather_points(half + 6 * i * LANES, LANES, corner + (i * out_row + c), outputs)


# The three one-dimensional transforms, at the points 0, 1, -1, 2, -2 and infinity.


@inline
def _spread_taps(x: Pointer, step: int, out: Pointer, out_step: int) -> None:
    a, b, c = load(x, 0), load(x, step), load(x, 2 * step)
    store(out, 0, a * 0.25)
    store(out, out_step, (a + c + b) * (-1 / 6))
    store(out, 2 * out_step, (a + c - b) * (-1 / 6))
    store(out, 3 * out_step, fma(b, 2.0, fma(c, 4.0, a)) * (1 / 24))
    store(out, 4 * out_step, fma(b, -2.0, fma(c, 4.0, a)) * (1 / 24))
    store(out, 5 * out_step, c)


@inline
def _spread_pixels(x: Pointer, step: int, out: Pointer, out_step: int) -> None:
    a, b, c = load(x, 0), load(x, step), load(x, 2 * step)
    d, e, f = load(x, 3 * step), load(x, 4 * step), load(x, 5 * step)
    even, odd = fma(c, -4.0, e), fma(b, -4.0, d)
    store(out, 0, fma(a - c, 4.0, e - c))
    store(out, out_step, even + odd)
    store(out, 2 * out_step, even - odd)
    store(out, 3 * out_step, fma(d - b, 2.0, e - c))
    store(out, 4 * out_step, fma(d - b, -2.0, e - c))
    store(out, 5 * out_step, fma(d - b, -4.0, f - d))


@inline
def _gather_points(x: Pointer, step: int, out: Pointer, out_step: int) -> None:
    b, c, d, e = load(x, step), load(x, 2 * step), load(x, 3 * step), load(x, 4 * step)
    store(out, 0, load(x, 0) + (b + c) + (d + e))
    store(out, out_step, fma(d - e, 2.0, b - c))
    store(out, 2 * out_step, fma(d + e, 4.0, b + c))
    store(out, 3 * out_step, fma(d - e, 8.0, b - c) + load(x, 5 * step))
