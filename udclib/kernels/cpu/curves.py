"""The logarithm, the exponential and the sRGB curve of vectors, to float32's precision."""

import math

import torch
from torch import Tensor

from udclib.kernels.cpu.jit import inline, kernel
from udclib.kernels.cpu.maps import Array, new_map, to_array, to_tensor, values
from udclib.kernels.cpu.simd import (
    LANES,
    Vector,
    address,
    exponent,
    fma,
    if_above,
    ldexp,
    load_first,
    maximum,
    minimum,
    store_first,
)
from udclib.kernels.cpu.workers import run_jobs, split_rows

_LOG_2 = math.log(2)
_ROUNDER = 1.5 * 2**23  # a float32 this large has no fraction
_TOE = 0.0031308


def run_curve(image: Tensor, target: str | None, clip: bool) -> Tensor:
    """From sRGB to the ``target`` "linear", or from that to "srgb". None leaves the curve."""
    is_planar = image.stride(3) == 1
    x = values(image) if is_planar else to_array(image)
    out = new_map(*x.shape)

    def run(part: tuple[int, int]) -> None:
        source, result = (array.ravel()[slice(*part)] for array in (x, out))
        _curve(source, result, target == "srgb", target == "linear", clip)

    run_jobs(run, split_rows(x.size, multiple=1 << 16, most=x.size))
    return (torch.from_numpy(out) if is_planar else to_tensor(out)).to(image.dtype)


@kernel
def _curve(x: Array, out: Array, encode: bool, decode: bool, clip: bool) -> None:
    for i in range(0, len(x), LANES):
        value = load_first(address(x), i, len(x) - i, 0.0)
        if encode or decode:  # the difference keeps infinity from coming out finite
            value = (encode_srgb(value) if encode else decode_srgb(value)) + (value - value)
        store_first(address(out), i, len(x) - i, clipped(value) if clip else value)


@inline
def clipped(x: Vector) -> Vector:
    """To [0, 1]."""
    return minimum(maximum(x, 0.0), 1.0)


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
