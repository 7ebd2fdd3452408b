"""The logarithm, the exponential and the sRGB curve of vectors, to float32's precision."""

import math

from udclib.kernels.cpu.jit import inline
from udclib.kernels.cpu.simd import Vector, exponent, fma, if_above, ldexp, maximum

_LOG_2 = math.log(2)
_ROUNDER = 1.5 * 2**23  # a float32 this large has no fraction
_TOE = 0.0031308


@inline
def log(x: Vector) -> Vector:
    """For positive, finite ``x``."""
    octaves = exponent(x)
    rest = ldexp(x, -octaves)
    ratio = (rest - 1.0) / (rest + 1.0)  # the series of 2 atanh(ratio) converges fast
    square = ratio * ratio
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(octaves, _LOG_2, series * ratio)


@inline
def exp(x: Vector) -> Vector:
    """For ``x`` within 80 of zero."""
    octaves = fma(x, 1 / _LOG_2, _ROUNDER) - _ROUNDER
    rest = fma(octaves, -_LOG_2, x)
    series = fma(fma(fma(rest, 1 / 720, 1 / 120), rest, 1 / 24), rest, 1 / 6)
    return ldexp(fma(fma(fma(series, rest, 0.5), rest, 1.0), rest, 1.0), octaves)


@inline
def encode_srgb(x: Vector) -> Vector:
    """``isp.encode(x, "srgb")``."""
    curve = exp(log(maximum(x, _TOE)) * (1 / 2.4))
    return if_above(x, _TOE, fma(curve, 1.055, -0.055), x * 12.92)


@inline
def decode_srgb(x: Vector) -> Vector:
    """``isp.decode(x, "srgb")``."""
    curve = exp(log((maximum(x, _TOE * 12.92) + 0.055) * (1 / 1.055)) * 2.4)
    return if_above(x, _TOE * 12.92, curve, x * (1 / 12.92))
