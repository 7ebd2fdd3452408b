"""Triton pieces of a depth-wise convolution with zero padding: 3 x 3, or ``SIZE`` x ``SIZE``.

Maps are tables without gaps, ``STEP`` channels wide. ``taps`` has a row for each tap.
"""

# Triton compiles annotations into the signature, so only constants have one.
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def _neighbour(centre, y, x, inside, height, width, down, right, STEP: tl.constexpr):
    exists = (y >= -down) & (y < height - down) & (x >= -right) & (x < width - right)
    pointers = centre + down * width * STEP + right * STEP
    return tl.load(pointers, inside & exists, other=0.0).to(tl.float32)


@triton.jit
def convolve(centre, taps, y, x, in_image, in_channels, height, width, STEP: tl.constexpr):
    """The convolution at the pointers ``centre``, which lie at ``y`` and ``x``. 0 outside."""
    total = tl.zeros(centre.shape, tl.float32)
    inside = in_image & in_channels
    # Unrolled, Triton would move each of the nine loads to a later product's layout on its own.
    for row in range(3):
        for column in tl.static_range(3):
            weight = tl.load(taps + (3 * row + column) * STEP, in_channels, other=0.0)
            around = _neighbour(centre, y, x, inside, height, width, row - 1, column - 1, STEP)
            total += weight * around
    return total


@triton.jit
def locate(pixel, height, width):
    """The image row and column of rows of the table, as two columns."""
    return (pixel // width % height)[:, None], (pixel % width)[:, None]


@triton.jit
def _own_tile(TOTAL: tl.constexpr, CHANNELS: tl.constexpr, TILE: tl.constexpr):
    """This program's tile of pixels: its number, its rows of the table, and its channels."""
    groups: tl.constexpr = (TOTAL + CHANNELS - 1) // CHANNELS
    tile = tl.program_id(0) // groups
    channel = tl.program_id(0) % groups * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return tile, tile * TILE + tl.arange(0, TILE), channel


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def convolve_layer(
    source, filters, result, pixels, height, width, STEP: tl.constexpr,
    CHANNELS: tl.constexpr, TILE: tl.constexpr, SIZE: tl.constexpr, GATED: tl.constexpr,
):  # fmt: skip
    """The whole layer. ``filters`` is PyTorch's weight as it lies, which saves a launch."""
    outputs: tl.constexpr = STEP // 2 if GATED else STEP
    _, pixel, channel = _own_tile(outputs, CHANNELS, TILE)
    y, x = locate(pixel, height, width)
    inside = (pixel < pixels)[:, None] & (channel < outputs)
    centre = source + pixel.to(tl.int64)[:, None] * STEP + channel
    main, gate = tl.zeros((TILE, CHANNELS), tl.float32), tl.zeros((TILE, CHANNELS), tl.float32)
    for row in range(SIZE):
        for column in tl.static_range(SIZE):
            tap = filters + (channel * SIZE + row) * SIZE + column
            down, right = row - SIZE // 2, column - SIZE // 2
            around = _neighbour(centre, y, x, inside, height, width, down, right, STEP)
            main += around * tl.load(tap, channel < outputs, other=0.0).to(tl.float32)
            if GATED:
                other = centre + outputs
                around = _neighbour(other, y, x, inside, height, width, down, right, STEP)
                weight = tl.load(tap + outputs * SIZE * SIZE, channel < outputs, other=0.0)
                gate += around * weight.to(tl.float32)
    if GATED:
        main = 0.5 * main * (1 + tl.erf(main * 0.7071067811865476)) * gate
    tl.store(result + pixel.to(tl.int64)[:, None] * outputs + channel, main, inside)


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def convolution_gradients(
    d_result, source, taps, d_source, d_taps, pixels, height, width,
    STEP: tl.constexpr, CHANNELS: tl.constexpr, TILE: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    """Both gradients from the same loads. ``d_taps`` gets a term for each tile of pixels."""
    tile, pixel, channel = _own_tile(STEP, CHANNELS, TILE)
    y, x = locate(pixel, height, width)
    inside = (pixel < pixels)[:, None] & (channel < STEP)
    offsets = pixel.to(tl.int64)[:, None] * STEP + channel
    d_taps += tile.to(tl.int64) * SIZE * SIZE * STEP + channel

    centre = tl.load(source + offsets, inside, other=0.0).to(tl.float32)
    total = tl.zeros((TILE, CHANNELS), tl.float32)
    d_result += offsets
    for row in range(SIZE):
        for column in tl.static_range(SIZE):
            tap, up, left = (SIZE * row + column) * STEP, SIZE // 2 - row, SIZE // 2 - column
            around = _neighbour(d_result, y, x, inside, height, width, up, left, STEP)
            total += around * tl.load(taps + tap + channel, channel < STEP, other=0.0)
            tl.store(d_taps + tap, tl.sum(around * centre, 0)[None, :], channel < STEP)
    tl.store(d_source + offsets, total, inside)
