"""Operations on a run of channels-last pixels, given as a pointer and a stride in floats.

In scratch memory a pixel takes ``padded(channels)`` floats, so that it is a whole number of
vectors. What the padding holds never reaches a result.
"""

from numba.extending import register_jitable

from udclib.kernels.cpu.jit import helper, inline
from udclib.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    fma,
    lane_sums,
    load,
    load_first,
    maximum,
    minimum,
    sqrt,
    stack,
    store,
    store_first,
)

BATCH = 64
BATCH_VECTORS = BATCH // LANES


@register_jitable
def padded(channels: int) -> int:
    """Round up to whole vectors. Python may call this too."""
    return (channels + LANES - 1) // LANES * LANES


@helper
def clear(out: Pointer, floats: int) -> None:
    """Zero a whole number of vectors."""
    for i in range(0, floats, LANES):
        store(out, i, 0.0)


@helper
def copy_pixels(
    x: Pointer, x_stride: int, out: Pointer, out_stride: int, count: int, channels: int
) -> None:
    """Copy ``count`` pixels, touching exactly ``channels`` floats of each on both sides."""
    if x_stride == channels and out_stride == channels:
        count, channels = 1, count * channels
    whole = channels // LANES * LANES
    for _ in range(count):
        for c in range(0, whole, LANES):
            store(out, c, load(x, c))
        if whole < channels:
            store_first(out, whole, channels - whole, load_first(x, whole, channels - whole, 0.0))
        x += x_stride
        out += out_stride


@helper
def layer_norm(
    x: Pointer, x_stride: int, out: Pointer, out_stride: int, count: int, channels: int, eps: float
) -> None:
    """Bring each pixel to mean 0 and variance 1. ``out`` has padded pixels, and may be ``x``.

    The learned scale and shift are left to the next layer's packed weights.
    """
    means, gains = stack(BATCH_VECTORS), stack(BATCH_VECTORS)
    for start in range(0, count, BATCH):
        batch, source = min(BATCH, count - start), x + start * x_stride
        moments(source, x_stride, batch, channels, eps, means, gains)
        for c in range(0, channels, LANES):
            for i in range(batch):
                at = i * x_stride + c
                whole = c + LANES <= channels
                value = load(source, at) if whole else load_first(source, at, channels - c, 0.0)
                store(out, (start + i) * out_stride + c, (value - means[i]) * gains[i])


@helper
def moments(
    x: Pointer, stride: int, count: int, channels: int, eps: float, means: Pointer, gains: Pointer
) -> None:
    """The mean and ``1 / sqrt(variance + eps)`` of up to ``BATCH`` pixels, in whole vectors."""
    sums, squares = stack(BATCH), stack(BATCH)
    # Narrow pixels are too little work for a loop. With a constant width it is compiled away.
    if channels == LANES:
        _sum_channels(x, stride, count, LANES, means, sums, squares)
    elif channels == 2 * LANES:
        _sum_channels(x, stride, count, 2 * LANES, means, sums, squares)
    elif channels == 4 * LANES:
        _sum_channels(x, stride, count, 4 * LANES, means, sums, squares)
    else:
        _sum_channels(x, stride, count, channels, means, sums, squares)
    # One pixel in each lane, so that sums across lanes and square roots are shared.
    for i in range(0, count, LANES):
        mean = lane_sums(sums + i * LANES) * (1 / channels)
        variance = maximum(lane_sums(squares + i * LANES) * (1 / channels) - mean * mean, 0.0)
        store(gains, i, 1.0 / sqrt(variance + eps))
        store(means, i, load(means, i) + mean)


@inline
def _sum_channels(
    x: Pointer,
    stride: int,
    count: int,
    channels: int,
    origins: Pointer,
    sums: Pointer,
    squares: Pointer,
) -> None:
    last = padded(channels) - LANES
    for i in range(count):
        pixel = x + i * stride
        # Measured from one of the pixel's own values, a one-pass variance does not cancel.
        origin = pixel[0]
        total = load_first(pixel, last, channels - last, origin) - origin
        square = total * total
        for c in range(0, last, LANES):
            value = load(pixel, c) - origin
            total, square = total + value, fma(value, value, square)
        origins[i] = origin
        store(sums, i * LANES, total)
        store(squares, i * LANES, square)


@inline
def load3(x: Pointer, step: int) -> tuple[Vector, Vector, Vector]:
    """A row or column of a 3 x 3 window: three vectors, ``step`` floats apart."""
    return load(x, 0), load(x, step), load(x, 2 * step)


@inline
def dot3(a: tuple[Vector, ...], b: tuple[Vector, ...], total: Vector) -> Vector:
    """``total`` plus the products of three pairs of vectors."""
    return fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], total)))


@inline
def gelu(x: Vector) -> Vector:
    """The exact (erf) GELU to 2e-6: ``max(x, 0) - |x| Phi(-|x|)``.

    The polynomial is a minimax fit to the 16th root of the normal tail ``Phi(-t)`` on [0, 6].
    """
    t = minimum(abs(x), 6.0)
    root = fma(fma(-4.5099476e-05, t, 6.89073905e-04), t, -1.38769786e-03)
    root = fma(fma(fma(root, t, -1.77773131e-02), t, -4.77747074e-02), t, 0.957604851)
    square = root * root
    fourth = square * square
    eighth = fourth * fourth
    return fma(-t, eighth * eighth, maximum(x, 0.0))


@helper
def gelu_in_place(x: Pointer, floats: int) -> None:
    """Apply :func:`gelu` to a whole number of vectors."""
    # Four at a time, since each is one long chain of dependent instructions.
    grouped = floats // (4 * LANES) * (4 * LANES)
    for i in range(0, grouped, 4 * LANES):
        a, b = gelu(load(x, i)), gelu(load(x, i + LANES))
        c, d = gelu(load(x, i + 2 * LANES)), gelu(load(x, i + 3 * LANES))
        store(x, i, a)
        store(x, i + LANES, b)
        store(x, i + 2 * LANES, c)
        store(x, i + 3 * LANES, d)
    for i in range(grouped, floats, LANES):
        store(x, i, gelu(load(x, i)))
