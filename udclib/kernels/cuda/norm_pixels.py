"""Triton kernels for LayerNorm over each pixel's channels, alone or gating FSAS's values.

With ``hidden`` (q, k and v, ``DIM`` channels each) the result is multiplied by the depth-wise
convolution of v. All maps are tables without gaps.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from udclib.kernels.cuda.depthwise import convolve, locate


@triton.jit
def pixel_tile(pixels, DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr):
    """This program's pixels, its channels as a row, and their offsets and mask."""
    pixel = tl.program_id(0) * TILE + tl.arange(0, TILE)
    channel = tl.arange(0, BLOCK)[None, :]
    offsets = pixel.to(tl.int64)[:, None] * DIM + channel
    return pixel, channel, offsets, (pixel < pixels)[:, None] & (channel < DIM)


@triton.jit
def standardise(x, inside, eps, DIM: tl.constexpr):
    """Rows with mean 0 and variance 1, and the factor used. ``x`` is 0 where not ``inside``."""
    x = x.to(tl.float32)
    x = tl.where(inside, x - tl.sum(x, 1)[:, None] / DIM, 0.0)
    inverse_deviation = tl.rsqrt(tl.sum(x * x, 1)[:, None] / DIM + eps)
    return x * inverse_deviation, inverse_deviation


@triton.jit
def per_channel(values, channel, DIM: tl.constexpr):
    return tl.load(values + channel, channel < DIM, other=0.0).to(tl.float32)


@triton.jit
def convolved_values(hidden, taps, pixel, channel, pixels, height, width, DIM: tl.constexpr):
    """The convolved v, and its offsets in ``hidden``."""
    offsets = pixel.to(tl.int64)[:, None] * 3 * DIM + 2 * DIM + channel
    y, x = locate(pixel, height, width)
    taps, in_image = taps + 2 * DIM + channel, (pixel < pixels)[:, None]
    v = convolve(hidden + offsets, taps, y, x, in_image, channel < DIM, height, width, 3 * DIM)
    return v, offsets


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def normalise(
    source, weight, bias, hidden, taps, result, eps, pixels, height, width,
    DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """``result = LayerNorm(source)``, times v if there is ``hidden``."""
    pixel, channel, offsets, inside = pixel_tile(pixels, DIM, BLOCK, TILE)
    standard, _ = standardise(tl.load(source + offsets, inside, other=0.0), inside, eps, DIM)
    normal = standard * per_channel(weight, channel, DIM) + per_channel(bias, channel, DIM)
    if hidden is not None:
        normal *= convolved_values(hidden, taps, pixel, channel, pixels, height, width, DIM)[0]
    tl.store(result + offsets, normal, inside)


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def norm_gradients(
    d_result, source, weight, bias, hidden, taps, d_source, d_affine, d_qkv,
    eps, pixels, height, width, DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """``d_affine`` (tiles x 2 x DIM) gets each tile's terms for the weight and the bias."""
    pixel, channel, offsets, inside = pixel_tile(pixels, DIM, BLOCK, TILE)
    standard, inverse_deviation = standardise(
        tl.load(source + offsets, inside, other=0.0), inside, eps, DIM
    )
    scale = per_channel(weight, channel, DIM)
    d_normal = tl.load(d_result + offsets, inside, other=0.0).to(tl.float32)
    if hidden is not None:
        v, v_offsets = convolved_values(hidden, taps, pixel, channel, pixels, height, width, DIM)
        normal = standard * scale + per_channel(bias, channel, DIM)
        tl.store(d_qkv + v_offsets, d_normal * normal, inside)
        d_normal *= v

    d_affine += tl.program_id(0).to(tl.int64) * 2 * DIM + channel
    tl.store(d_affine, tl.sum(d_normal * standard, 0)[None, :], channel < DIM)
    tl.store(d_affine + DIM, tl.sum(d_normal, 0)[None, :], channel < DIM)
    d_standard = d_normal * scale
    shared = tl.sum(d_standard, 1)[:, None] + standard * tl.sum(d_standard * standard, 1)[:, None]
    tl.store(d_source + offsets, (d_standard - shared / DIM) * inverse_deviation, inside)
