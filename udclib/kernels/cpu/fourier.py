"""Circular convolution of 8 x 8 patches by butterflies, one channel in each SIMD lane.

The spectrum of 8 real values is 8 real values: ``(X0, X4, Re X1, Im X1, ..., Re X3, Im X3)``.
Transforming the rows and then the columns this way needs no complex transform.
"""

from typing import Any, TypeAlias

from udclib.kernels.cpu.jit import helper, inline
from udclib.kernels.cpu.simd import LANES, Pointer, fma, load, store

Eight: TypeAlias = Any  # a tuple of eight vectors
_ROW = 8 * LANES
_ROOT_HALF = 0.5**0.5


@helper
def circular_convolution(q: Pointer, k: Pointer, out: Pointer, out_row: int, step: int) -> None:
    """Write 64 times the convolution of two patches of 64 vectors, which are overwritten.

    The result's rows are ``out_row`` floats apart, and its pixels ``step``.
    """
    for i in range(0, 8 * _ROW, _ROW):
        _store8(q + i, LANES, _spectrum(_load8(q + i, LANES)))
        _store8(k + i, LANES, _spectrum(_load8(k + i, LANES)))
    for j in range(0, 2 * LANES, LANES):
        product = _times(_spectrum(_load8(q + j, _ROW)), _spectrum(_load8(k + j, _ROW)))
        _store8(q + j, _ROW, _values(product))
    for j in range(2 * LANES, _ROW, 2 * LANES):
        q_real, q_imaginary = _spectrum(_load8(q + j, _ROW)), _spectrum(_load8(q + j + LANES, _ROW))
        k_real, k_imaginary = _spectrum(_load8(k + j, _ROW)), _spectrum(_load8(k + j + LANES, _ROW))
        real = _add(_times(q_real, k_real), -1.0, _times(q_imaginary, k_imaginary))
        _store8(q + j, _ROW, _values(real))
        imaginary = _add(_times(q_real, k_imaginary), 1.0, _times(q_imaginary, k_real))
        _store8(q + j + LANES, _ROW, _values(imaginary))
    for i in range(8):
        _store8(out + i * out_row, step, _values(_load8(q + i * _ROW, LANES)))


@inline
def _spectrum(x: Eight) -> Eight:
    """The discrete Fourier transform of eight real values."""
    s0, s1, s2, s3 = x[0] + x[4], x[1] + x[5], x[2] + x[6], x[3] + x[7]
    d0, d1, d2, d3 = x[0] - x[4], x[1] - x[5], x[6] - x[2], x[3] - x[7]
    even, odd, minus, plus = s0 + s2, s1 + s3, d1 - d3, d1 + d3
    re1, im1 = fma(minus, _ROOT_HALF, d0), fma(plus, -_ROOT_HALF, d2)
    re3, im3 = fma(minus, -_ROOT_HALF, d0), fma(plus, -_ROOT_HALF, -d2)
    return even + odd, even - odd, re1, im1, s0 - s2, s3 - s1, re3, im3


@inline
def _values(x: Eight) -> Eight:
    """Eight times the inverse of :func:`_spectrum`."""
    even, odd = x[0] + x[1], x[0] - x[1]
    s0, s2 = fma(x[4], 2.0, even), fma(x[4], -2.0, even)
    s1, s3 = fma(x[5], -2.0, odd), fma(x[5], 2.0, odd)
    d0, d2, minus, plus = x[2] + x[6], x[7] - x[3], x[2] - x[6], x[3] + x[7]
    d1, d3, root = minus - plus, minus + plus, 2 * _ROOT_HALF
    x0, x1, x2, x3 = fma(d0, 2.0, s0), fma(d1, root, s1), fma(d2, 2.0, s2), fma(d3, -root, s3)
    x4, x5, x6, x7 = fma(d0, -2.0, s0), fma(d1, -root, s1), fma(d2, -2.0, s2), fma(d3, root, s3)
    return x0, x1, x2, x3, x4, x5, x6, x7


@inline
def _times(a: Eight, b: Eight) -> Eight:
    """The product of two spectra."""
    return (
        a[0] * b[0],
        a[1] * b[1],
        fma(a[2], b[2], -(a[3] * b[3])),
        fma(a[2], b[3], a[3] * b[2]),
        fma(a[4], b[4], -(a[5] * b[5])),
        fma(a[4], b[5], a[5] * b[4]),
        fma(a[6], b[6], -(a[7] * b[7])),
        fma(a[6], b[7], a[7] * b[6]),
    )


@inline
def _add(a: Eight, sign: float, b: Eight) -> Eight:
    return (
        fma(b[0], sign, a[0]),
        fma(b[1], sign, a[1]),
        fma(b[2], sign, a[2]),
        fma(b[3], sign, a[3]),
        fma(b[4], sign, a[4]),
        fma(b[5], sign, a[5]),
        fma(b[6], sign, a[6]),
        fma(b[7], sign, a[7]),
    )


@inline
def _load8(x: Pointer, step: int) -> Eight:
    return (
        load(x, 0),
        load(x, step),
        load(x, 2 * step),
        load(x, 3 * step),
        load(x, 4 * step),
        load(x, 5 * step),
        load(x, 6 * step),
        load(x, 7 * step),
    )


@inline
def _store8(out: Pointer, step: int, x: Eight) -> None:
    for i in range(8):
        store(out, i * step, x[i])
