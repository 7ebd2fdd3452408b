"""The flare stage: its U-Net as fused convolutions, and all its colour work in two kernels.

Images here are rows of interleaved RGB, so a vector holds the colours of neighbouring pixels. The
U-Net's finest level exists only as strips.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from udclib.kernels.cpu.convolution import convolve
from udclib.kernels.cpu.curves import decode_srgb, encode_srgb, log
from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, new_map, values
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
    maximum,
    minimum,
    store,
    store_first,
)
from udclib.kernels.cpu.weights import weights_of
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows
from udclib.kernels.recycling import recycling_maps
from udclib.kernels.strips import Strip

_CELL, _POOL = 16, 8
_REACH = 160  # of the whole U-Net, in pixels
_BAND_PIXELS, _STRIP_PIXELS = 14_000_000, 1_000_000
# From the layers' channels (kind, colour, row, column in a 2 x 2 cell) to an image's own order.
_INTERLEAVED = np.arange(24).reshape(2, 3, 4).swapaxes(1, 2).ravel()


class _Window(NamedTuple):
    """Part of an image, whose rows are ``step`` floats apart."""

    floats: Array
    step: int
    height: int
    width: int


def remove_flare(stage: Any, light: Tensor, shares: Tensor, out: Tensor) -> None:
    """Write a ``FlareRemover``'s result to ``out``, given the ``shares`` of the cells.

    ``light`` and ``out`` are equal parts of two channels-last images.
    """
    height, width = (side * _CELL for side in shares.shape[2:])
    with recycling_maps():
        for image in range(len(light)):
            source, target = _window(light[image]), _window(out[image])
            weights = _widened(values(shares[image].permute(1, 2, 0).expand(-1, -1, 3)), _CELL)
            for band in _strips(0, height, _BAND_PIXELS // width, _REACH, 0, height):
                _correct_band(stage, source, weights, target, band, width)


def _window(image: Tensor) -> _Window:
    (_, height, width), step = image.shape, image.stride(1)
    floats = image.detach().as_strided(((height - 1) * step + 3 * width,), (1,))
    return _Window(floats.numpy(), step, height, width)


def _strips(
    start: int, stop: int, rows: int, margin: int, top: int, bottom: int
) -> Iterator[Strip]:
    rows = max(rows // _CELL, 1) * _CELL
    for first in range(start, stop, rows):
        last = min(first + rows, stop)
        yield Strip(first, last, max(first - margin, top), min(last + margin, bottom))


def _correct_band(
    stage: Any, light: _Window, weights: Array, out: _Window, band: Strip, width: int
) -> None:
    def quarters(top: int, bottom: int) -> tuple[slice, slice]:
        return slice(None), slice((top - band.top) // 4, (bottom - band.top) // 4)

    rows, first = _STRIP_PIXELS // width, stage.downs[0][0]
    x = new_map(1, (band.bottom - band.top) // 4, width // 4, first.out_channels)
    for strip in _strips(band.top, band.bottom, rows, 0, band.top, band.bottom):
        embedded = _embed(stage.stem, light, strip, width)[0]
        convolve(embedded, *weights_of(first), stride=2, out=x[quarters(*strip[:2])])
    x = _coarse_levels(stage, x)
    head = [weight[_INTERLEAVED] for weight in map(values, stage.head.parameters())]
    for strip in _strips(band.start, band.stop, rows, _POOL, band.top, band.bottom):
        embedded, means = _embed(stage.stem, light, strip, width)
        merged = _block(stage.merges[0], _up(stage.ups[0], x[quarters(*strip[2:])], embedded))
        _blend(light, convolve(merged, *head)[0], _widened(means, _POOL), weights, out, strip)


def _coarse_levels(stage: Any, x: Array) -> Array:
    skips = [_block(stage.downs[0][1], x)]
    for conv, block in stage.downs[1:]:
        skips.append(_block(block, convolve(skips[-1], *weights_of(conv), stride=2)))
    x = skips.pop()
    for block in stage.middle:
        x = _block(block, x)
    for level in (2, 1):
        x = _block(stage.merges[level], _up(stage.ups[level], x, skips.pop()))
    return x


def _block(block: Any, x: Array) -> Array:
    """In place."""
    hidden = convolve(x, *weights_of(block.first), slope=0)
    return convolve(hidden, *weights_of(block.second), residual=x, out=x)


def _up(layer: Any, x: Array, skip: Array) -> Array:
    """Add to ``skip``. A transposed 2 x 2 convolution is a 1 x 1 one and a pixel shuffle."""
    weight = values(layer.weight).reshape(layer.in_channels, -1, 1, 1).swapaxes(0, 1)
    bias = values(layer.bias).repeat(4)
    return convolve(x, weight, bias, layout="shuffle", residual=skip, out=skip)


def _embed(stem: Any, light: _Window, strip: Strip, width: int) -> tuple[Array, Array]:
    """The stem's map for a strip with its margins, and the sRGB means of its 8 x 8 blocks."""
    height, size = strip.bottom - strip.top, padded(3 * width)
    weight = values(stem.weight)[:, _INTERLEAVED].reshape(-1, 4, 6).swapaxes(1, 2)
    layer, offsets = pack(np.ascontiguousarray(weight), values(stem.bias)), np.arange(4) * size
    out = new_map(1, height // 2, width // 2, stem.out_channels)
    means = np.empty((height // _POOL, width // _POOL, 3), np.float32)

    def run(rows: tuple[int, int]) -> None:
        memory = scratch(5 * size + width // 2 * len(layer) * LANES)
        _embed_rows(light, strip.top, *rows, layer, offsets, out[0], means, memory)

    run_jobs(run, split_rows(height, multiple=_POOL, most=height))
    return out, means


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
            value = encode_srgb(_clipped(load(row, i)))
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
                    means[y // _POOL, block, c] = total / _POOL**2


def _widened(coarse: Array, factor: int) -> Array:
    """The horizontal half of a bilinear enlargement of h x w x 3."""
    out = np.empty((len(coarse), coarse.shape[1] * factor, 3), np.float32)
    _widen(coarse, factor, out)
    return out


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
    light: _Window, head: Array, means: Array, weights: Array, out: _Window, strip: Strip
) -> None:
    def run(rows: tuple[int, int]) -> None:
        start, stop = (min(strip.start + row, light.height) for row in rows)
        memory = scratch(2 * padded(6 * head.shape[1]))
        _blend_rows(light, head, means, weights, out, strip.top, start, stop, memory)

    run_jobs(run, split_rows(strip.stop - strip.start, multiple=2, most=_STRIP_PIXELS))


@kernel
def _blend_rows(
    light: _Window,
    head: Array,
    means: Array,
    weights: Array,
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
        blur, weight = _rows_around(means, y - top, _POOL), _rows_around(weights, y, _CELL)
        source, target = address(light.floats) + y * light.step, address(out.floats) + y * out.step
        for i in range(0, 3 * light.width, LANES):
            count = min(3 * light.width - i, LANES)
            before = load_first(source, i, count, 0.0)
            image = encode_srgb(_clipped(before))
            detail = image - _between(blur, i, count)
            corrected = image - 0.3 * load(levels, i) - load(fades, i) * detail
            change = decode_srgb(_clipped(corrected)) - before
            store_first(target, i, count, fma(_between(weight, i, count), change, before))


@inline
def _rows_around(widened: Array, y: int, factor: int) -> tuple[Pointer, Pointer, float]:
    above, below, share = _neighbours(y, factor, len(widened))
    return address(widened[above]), address(widened[below]), share


@inline
def _between(rows: tuple[Pointer, Pointer, float], i: int, count: int) -> Vector:
    above = load_first(rows[0], i, count, 0.0)
    return fma(load_first(rows[1], i, count, 0.0) - above, rows[2], above)


@inline
def _clipped(x: Vector) -> Vector:
    return minimum(maximum(x, 0.0), 1.0)
