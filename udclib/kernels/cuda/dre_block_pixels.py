"""Triton kernels for the two ends of a DREBlock, on either side of its circular convolution.

A program takes a tile of pixels through all its layers, so only q, k and v reach memory.
Products are in TF32, as those of PyTorch's convolutions are by default.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from udclib.kernels.cuda.norm_pixels import convolved_values, per_channel, pixel_tile, standardise


@triton.jit
def _to_tf32(x):
    """Round to nearest. Tensor cores would cut the bits off, which shrinks every product."""
    return ((x.to(tl.int32, bitcast=True) + 4096) & -8192).to(tl.float32, bitcast=True)


@triton.jit
def _linear(x, weight, inputs, outputs, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr):
    """``x`` times a part of the ``OUTPUTS`` x ``INPUTS`` weight. The indices are two rows."""
    inputs = tl.trans(inputs)
    inside = (inputs < INPUTS) & (outputs < OUTPUTS)
    part = tl.load(weight + outputs * INPUTS + inputs, inside, other=0.0).to(tl.float32)
    return tl.dot(_to_tf32(x), _to_tf32(part))


@triton.jit(do_not_specialize=["pixels"])
def enter_block(
    source, scale, shift, expand, hidden, eps, pixels,
    DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """``hidden = expand(LayerNorm(source))``."""
    pixel, channel, offsets, inside = pixel_tile(pixels, DIM, BLOCK, TILE)
    x, _ = standardise(tl.load(source + offsets, inside, other=0.0), inside, eps, DIM)
    x = x * per_channel(scale, channel, DIM) + per_channel(shift, channel, DIM)
    hidden += pixel.to(tl.int64)[:, None] * 6 * DIM
    for start in range(0, 6 * DIM, 64):
        output = start + tl.arange(0, 64)[None, :]
        wanted = (pixel < pixels)[:, None] & (output < 6 * DIM)
        tl.store(hidden + output, _linear(x, expand, channel, output, DIM, 6 * DIM), wanted)


@triton.jit
def _attention(
    mixed, hidden, taps, scale, shift, project, eps, pixels, height, width,
    DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """``project(LayerNorm(mixed) * depthwise(v))``, 32 channels at a time."""
    pixel, _, offsets, inside = pixel_tile(pixels, 2 * DIM, 2 * BLOCK, TILE)
    whole = tl.load(mixed + offsets, inside, other=0.0)
    mean = tl.sum(whole, 1)[:, None] / (2 * DIM)
    inverse_deviation = standardise(whole, inside, eps, 2 * DIM)[1]
    mixed += pixel.to(tl.int64)[:, None] * 2 * DIM

    total = tl.zeros((TILE, BLOCK), tl.float32)
    for start in range(0, 2 * DIM, 32):
        channel = start + tl.arange(0, 32)[None, :]
        a = tl.load(mixed + channel, (pixel < pixels)[:, None] & (channel < 2 * DIM), other=0.0)
        a = (a - mean) * inverse_deviation * per_channel(scale, channel, 2 * DIM)
        a += per_channel(shift, channel, 2 * DIM)
        a *= convolved_values(hidden, taps, pixel, channel, pixels, height, width, 2 * DIM)[0]
        total += _linear(a, project, channel, tl.arange(0, BLOCK)[None, :], 2 * DIM, DIM)
    return total


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def leave_block(
    source, mixed, hidden, taps, gate_scale, gate_shift, project, beta, scale, shift,
    expand, expand_bias, contract, contract_bias, result, gate_eps, eps, pixels, height, width,
    DIM: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """The rest of the attention, scaled by ``beta``; the feed-forward; and both residuals."""
    x = _attention(
        mixed, hidden, taps, gate_scale, gate_shift, project, gate_eps, pixels, height, width,
        DIM, BLOCK, TILE,
    )  # fmt: skip
    pixel, channel, offsets, inside = pixel_tile(pixels, DIM, BLOCK, TILE)
    if beta is not None:
        image = (pixel // (height * width))[:, None]
        x *= tl.load(beta + image * DIM + channel, inside, other=0.0).to(tl.float32)
    x += tl.load(source + offsets, inside, other=0.0).to(tl.float32)

    normal, _ = standardise(x, inside, eps, DIM)
    normal = normal * per_channel(scale, channel, DIM) + per_channel(shift, channel, DIM)
    x += per_channel(contract_bias, channel, DIM)
    for start in range(0, 4 * DIM, 32):
        wide = start + tl.arange(0, 32)[None, :]
        h = _linear(normal, expand, channel, wide, DIM, 4 * DIM)
        h += per_channel(expand_bias, wide, 4 * DIM)
        gelu = 0.5 * h * (1 + tl.erf(h * 0.7071067811865476))
        x += _linear(gelu, contract, wide, channel, 4 * DIM, DIM)
    tl.store(result + offsets, x, inside)
