"""Triton kernels for FSAS's circular convolution of q and k in every 8 x 8 patch.

A program holds one patch as a channels x 64 matrix, so that each Fourier transform is one product
with a real 64 x 64 matrix on the tensor cores. A spectrum is 32 pairs of numbers: the real and
imaginary parts of 30 frequencies, and two pairs that hold the 4 frequencies that are real.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl

from udclib.kernels.cuda.depthwise import convolve


@triton.jit
def _holds_real_frequencies(pair):
    return (pair == 0) | (pair == 4)


@triton.jit
def _fourier_matrix(position, index):
    """Entry ``index`` of the spectrum of a 1 at ``position``."""
    pair, second = index // 2, index % 2
    u = tl.where(pair < 8, pair // 4 * 4, pair // 8)
    v = tl.where(pair < 8, pair % 4, pair % 8)
    v += tl.where(_holds_real_frequencies(pair), 4 * second, 0)
    phase = tl.where(_holds_real_frequencies(pair), 0, 2 * second)  # cos(t + 90 degrees) = -sin t
    eighths = u * (position // 8) + v * (position % 8) + phase
    cosine = tl.where(
        (eighths & 1) != 0, 0.7071067811865476, tl.where((eighths & 2) != 0, 0.0, 1.0)
    )
    return tl.where(((eighths + 1) & 4) != 0, -cosine, cosine)


@triton.jit
def _split(x):
    """The part of ``x`` that TF32 holds, and the rest."""
    head = (x.to(tl.int32, bitcast=True) & -8192).to(tl.float32, bitcast=True)
    return head, x - head


@triton.jit
def _product(a, b, PRECISE: tl.constexpr):
    # Triton's own tf32x3 does the same, but runs out of registers on tiles this large.
    if PRECISE:
        a, a_rest = _split(a)
        b, b_rest = _split(b)
        return tl.dot(a, b, tl.dot(a, b_rest, tl.dot(a_rest, b)))
    else:
        return tl.dot(a, b)


@triton.jit
def _transform(patch, PRECISE: tl.constexpr):
    index = tl.arange(0, 64)
    return _product(patch, _fourier_matrix(index[:, None], index[None, :]), PRECISE)


@triton.jit
def _multiply_and_invert(a, b, CONJUGATE: tl.constexpr, PRECISE: tl.constexpr):
    """From two spectra: the convolution, or with ``CONJUGATE`` (of ``b``) the correlation."""
    channels: tl.constexpr = a.shape[0]
    a0, a1 = tl.split(tl.reshape(a, (channels, 32, 2)))
    b0, b1 = tl.split(tl.reshape(b, (channels, 32, 2)))
    real = _holds_real_frequencies(tl.arange(0, 32))[None, :]
    imaginary = -b1 if CONJUGATE else b1
    # A complex frequency counts twice, once for its conjugate.
    first = tl.where(real, a0 * b0 / 64, (a0 * b0 - a1 * imaginary) / 32)
    second = tl.where(real, a1 * b1 / 64, (a0 * imaginary + a1 * b0) / 32)
    index = tl.arange(0, 64)
    inverse = _fourier_matrix(index[None, :], index[:, None])
    product = tl.reshape(tl.join(first, second), (channels, 64))
    return _product(product, inverse, PRECISE)


@triton.jit
def _spectra(
    hidden, taps, height, width, DIM: tl.constexpr, CHANNELS: tl.constexpr, PRECISE: tl.constexpr
):
    """The spectra of this program's q and k, and its pixels, channels and mask."""
    groups: tl.constexpr = (DIM + CHANNELS - 1) // CHANNELS
    patch, rows, columns = tl.program_id(0) // groups, tl.cdiv(height, 8), tl.cdiv(width, 8)
    position = tl.arange(0, 64)[None, :]
    y, x = patch // columns % rows * 8 + position // 8, patch % columns * 8 + position % 8
    pixel = ((patch // columns // rows * height + y) * width + x).to(tl.int64)
    channel = tl.program_id(0) % groups * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    in_image, in_channels = (y < height) & (x < width), channel < DIM

    centre, taps = hidden + pixel * 3 * DIM + channel, taps + channel
    q = convolve(centre, taps, y, x, in_image, in_channels, height, width, 3 * DIM)
    q = _transform(q, PRECISE)
    k = convolve(centre + DIM, taps + DIM, y, x, in_image, in_channels, height, width, 3 * DIM)
    return q, _transform(k, PRECISE), pixel, channel, in_image & in_channels


@triton.jit(do_not_specialize=["height", "width"])
def mix_patches(
    hidden, taps, mixed, height, width,
    DIM: tl.constexpr, CHANNELS: tl.constexpr, PRECISE: tl.constexpr,
):  # fmt: skip
    """``mixed = depthwise(q) (*) depthwise(k)``. ``hidden`` holds q, k and v, ``DIM`` each."""
    q, k, pixel, channel, inside = _spectra(hidden, taps, height, width, DIM, CHANNELS, PRECISE)
    tl.store(mixed + pixel * DIM + channel, _multiply_and_invert(q, k, False, PRECISE), inside)


@triton.jit(do_not_specialize=["height", "width"])
def patch_gradients(
    hidden, taps, d_mixed, d_qkv, height, width,
    DIM: tl.constexpr, CHANNELS: tl.constexpr, PRECISE: tl.constexpr,
):  # fmt: skip
    """The gradients of q and k after their depth-wise convolution."""
    q, k, pixel, channel, inside = _spectra(hidden, taps, height, width, DIM, CHANNELS, PRECISE)
    gradient = _transform(tl.load(d_mixed + pixel * DIM + channel, inside, other=0.0), PRECISE)
    d_qkv += pixel * 3 * DIM + channel
    tl.store(d_qkv, _multiply_and_invert(gradient, k, True, PRECISE), inside)
    tl.store(d_qkv + DIM, _multiply_and_invert(gradient, q, True, PRECISE), inside)
