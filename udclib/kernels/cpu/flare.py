"""The flare stage: its U-Net as a chain of streams, and all its colour work in two kernels.

Images here are rows of interleaved RGB, so a vector holds the colours of neighbouring pixels.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from udclib.kernels.cpu.convolution import Convolution
from udclib.kernels.cpu.curves import clipped, decode_srgb, encode_srgb, log
from udclib.kernels.cpu.gates import sigmoid
from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, values
from udclib.kernels.cpu.matmul import matmul_taps, pack
from udclib.kernels.cpu.pixels import clear, copy_pixels, padded
from udclib.kernels.cpu.simd import (
    LANES,
    Pointer,
    Vector,
    address,
    fma,
    load,
    load_first,
    store,
    store_first,
)
from udclib.kernels.cpu.streaming import Stream, as_map, band_rows
from udclib.kernels.cpu.weights import weights_of
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows

_CELL, _POOL, _REACH = 16, 8, 8  # as in the stage
# From the layers' channels (kind, colour, row, column in a 2 x 2 cell) to an image's own order.
_INTERLEAVED = np.arange(24).reshape(2, 3, 4).swapaxes(1, 2).ravel()


class _Window(NamedTuple):
    """Part of an image, whose rows are ``step`` floats apart."""

    floats: Array
    step: int
    height: int
    width: int


def remove_flare(stage: Any, light: Tensor, shares: Tensor, peaks: Tensor, out: Tensor) -> None:
    """Write a ``FlareRemover``'s result to ``out``, given its cells' ``shares`` and ``peaks``.

    ``light`` and ``out`` are equal parts of two channels-last images.
    """
    height, width = (side * _CELL for side in shares.shape[2:])
    head = Convolution(*(values(weight)[_INTERLEAVED] for weight in stage.head.parameters()))
    for image in range(len(light)):
        source, target = _window(light[image]), _window(out[image])
        weights = values(shares[image].permute(1, 2, 0).expand(-1, -1, 3))
        means = np.empty((height // _POOL, width // _POOL, 3), np.float32)
        x, backdrop = _levels(stage, _embedded(stage.stem, source, means), peaks[image, None])
        # The U-Net reads far enough ahead to have filled in the means that the background needs.
        background = backdrop.mapped(stage.background, 3, _REACH, as_map(means)).reader(1)
        for start, band in x.convolved(head).bands():
            top, bottom = 2 * start, 2 * (start + len(band))
            behind = background(top // _POOL, bottom // _POOL), len(means), _POOL, top
            near = weights[max(top // _CELL - 1, 0) : bottom // _CELL + 1], len(weights), _CELL, top
            _blend(source, band, _widened(*behind), _widened(*near), target, top)


def _window(image: Tensor) -> _Window:
    (_, height, width), step = image.shape, image.stride(1)
    floats = image.detach().as_strided(((height - 1) * step + 3 * width,), (1,))
    return _Window(floats.numpy(), step, height, width)


def _levels(stage: Any, x: Stream, peaks: Tensor) -> tuple[Stream, Stream]:
    """The last map and the backdrop."""
    skips = []
    for conv, block in stage.downs:
        skips.append(x)
        x = _block(block, x.convolved(Convolution(*weights_of(conv), stride=2)))
    x = x.mapped(stage.beacons, x.shape[2], _REACH, peaks)
    for block in stage.middle:
        x = _block(block, x)
    for up, block in zip(reversed(stage.ups), reversed(stage.merges), strict=True):
        # A transposed 2 x 2 convolution is a 1 x 1 one and a pixel shuffle.
        weight = values(up.weight).reshape(up.in_channels, -1, 1, 1).swapaxes(0, 1)
        layer = Convolution(weight, values(up.bias).repeat(4), layout="shuffle")
        x = _block(block, x.convolved(layer, plus=skips.pop()))
        if block is stage.merges[-1]:
            backdrop = x.convolved(Convolution(*weights_of(stage.backdrop)))
    return x, backdrop


def _block(block: Any, x: Stream) -> Stream:
    hidden = x.convolved(Convolution(*weights_of(block.first), slope=0))
    return hidden.convolved(Convolution(*weights_of(block.second)), plus=x)


def _embedded(stem: Any, light: _Window, means: Array) -> Stream:
    """The stem's map. As it is computed, ``means`` gets the sRGB means of 8 x 8 blocks."""
    height, width = (side * _POOL for side in means.shape[:2])
    weight = values(stem.weight)[:, _INTERLEAVED].reshape(-1, 4, 6).swapaxes(1, 2)
    layer, size = pack(np.ascontiguousarray(weight), values(stem.bias)), padded(3 * width)
    offsets = np.arange(4) * size

    def fill(start: int, out: Array) -> None:
        def run(rows: tuple[int, int]) -> None:
            memory = scratch(5 * size + width // 2 * len(layer) * LANES)
            _embed_rows(light, 2 * start, *rows, layer, offsets, out, means, memory)

        run_jobs(run, split_rows(2 * len(out), multiple=_POOL, most=height))

    shape = height // 2, width // 2, stem.out_channels
    return Stream(shape, fill, band_rows(width) // 2, _POOL // 2)


@kernel
def _embed_rows(
    light: _Window,
    top: int,
    start: int,
    stop: int,
    layer: Array,
    offsets: Array,
    out: Array,
    means: Array,
    memory: Array,
) -> None:
    _, cells, channels = out.shape
    size, features = offsets[1], address(memory)  # two rows of values, then their logarithms
    sums, result = features + 4 * size, features + 5 * size
    for y in range(start, stop):
        if y % _POOL == 0:
            clear(sums, size)
        row, known = features + y % 2 * size, 3 * light.width
        source = address(light.floats) + min(top + y, light.height - 1) * light.step
        copy_pixels(source, known, row, known, 1, known)
        for i in range(known, size):
            row[i] = row[i - 3]
        for i in range(0, size, LANES):
            value = encode_srgb(clipped(load(row, i)))
            store(sums, i, load(sums, i) + value)
            store(row, i, fma(value, 4.0, -2.0))
            store(row, 2 * size + i, log(1.01 - value) + 1.0)
        if y % 2:
            step = padded(channels)
            matmul_taps(features, 6, address(offsets), 4, layer, result, step, cells, False)
            copy_pixels(result, step, address(out[y // 2]), channels, cells, channels)
        if y % _POOL == _POOL - 1:
            for block in range(means.shape[1]):
                for c in range(3):
                    total = 0.0
                    for i in range(_POOL):
                        total += sums[3 * (block * _POOL + i) + c]
                    means[(top + y) // _POOL, block, c] = total / _POOL**2


class _Widened(NamedTuple):
    """The horizontal half of a bilinear enlargement, for a coarse map's rows from ``first``."""

    rows: Array
    first: int
    height: int
    factor: int


def _widened(part: Array, height: int, factor: int, top: int) -> _Widened:
    """``part`` has a margin of one row around the band that starts at the fine row ``top``."""
    rows = np.empty((len(part), part.shape[1] * factor, 3), np.float32)
    _widen(part, factor, rows)
    return _Widened(rows, max(top // factor - 1, 0), height, factor)


@kernel
def _widen(coarse: Array, factor: int, out: Array) -> None:
    for x in range(out.shape[1]):
        left, right, share = _neighbours(x, factor, coarse.shape[1])
        for y in range(len(out)):
            for c in range(3):
                out[y, x, c] = coarse[y, left, c] * (1 - share) + coarse[y, right, c] * share


@helper
def _neighbours(index: int, factor: int, count: int) -> tuple[int, int, Any]:
    """The two coarse places that a fine one lies between, and the second one's share."""
    place = max((index + 0.5) / factor - 0.5, 0.0)
    return int(place), min(int(place) + 1, count - 1), place - int(place)


def _blend(
    light: _Window, head: Array, background: _Widened, weights: _Widened, out: _Window, top: int
) -> None:
    bottom = top + 2 * len(head)

    def run(rows: tuple[int, int]) -> None:
        start, stop = (min(top + row, light.height) for row in rows)
        memory = scratch(2 * padded(6 * head.shape[1]))
        _blend_rows(light, head, background, weights, out, top, start, stop, memory)

    run_jobs(run, split_rows(bottom - top, multiple=2, most=bottom))


@kernel
def _blend_rows(
    light: _Window,
    head: Array,
    background: _Widened,
    weights: _Widened,
    out: _Window,
    top: int,
    start: int,
    stop: int,
    memory: Array,
) -> None:
    cells, levels = head.shape[1], address(memory)
    fades = levels + padded(6 * cells)
    for y in range(start, stop):
        cell = address(head[(y - top) // 2]) + y % 2 * 6
        copy_pixels(cell, 24, levels, 6, cells, 6)
        copy_pixels(cell + 12, 24, fades, 6, cells, 6)
        behind, weight = _rows_around(background, y), _rows_around(weights, y)
        source, target = address(light.floats) + y * light.step, address(out.floats) + y * out.step
        for i in range(0, 3 * light.width, LANES):
            count = min(3 * light.width - i, LANES)
            before = load_first(source, i, count, 0.0)
            lowered = encode_srgb(clipped(before)) - 0.3 * load(levels, i)
            fade = sigmoid(fma(load(fades, i), 6.0, -3.0))
            corrected = fma(fade, _between(behind, i, count) - lowered, lowered)
            change = decode_srgb(clipped(corrected)) - before
            store_first(target, i, count, fma(_between(weight, i, count), change, before))


@inline
def _rows_around(widened: _Widened, y: int) -> tuple[Pointer, Pointer, float]:
    above, below, share = _neighbours(y, widened.factor, widened.height)
    rows, first = widened.rows, widened.first
    return address(rows[above - first]), address(rows[below - first]), share


@inline
def _between(rows: tuple[Pointer, Pointer, float], i: int, count: int) -> Vector:
    above = load_first(rows[0], i, count, 0.0)
    return fma(load_first(rows[1], i, count, 0.0) - above, rows[2], above)
