"""Convolutions of whole maps, up to 3 x 3, with the activation and pixel shuffle fused in."""

import itertools
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from udclib.kernels.cpu.jit import helper, inline, kernel
from udclib.kernels.cpu.maps import Array, new_map
from udclib.kernels.cpu.matmul import matmul_taps, pack
from udclib.kernels.cpu.pixels import clear, copy_pixels, gelu_in_place, padded
from udclib.kernels.cpu.simd import (
    LANES,
    Pointer,
    address,
    load,
    load_first,
    maximum,
    store,
    store_first,
)
from udclib.kernels.cpu.winograd import POINTS, TILE, Region, convolve_tiles, transform_weights
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows

Layout = Literal["plain", "unshuffle", "shuffle"]

# Output pixels computed at a time.
_ROWS, _COLUMNS = 8, 64


class Convolution:
    """A layer with an N x K x s x s ``weight`` (s is 1, 2 or 3), zero-padded as by ``"same"``.

    The result goes through a leaky ReLU (``slope`` in [0, 1]; 1 is none) or a GELU. ``layout`` may
    add a pixel shuffle or unshuffle by 2.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        stride: int = 1,
        slope: float = 1.0,
        gelu: bool = False,
        layout: Layout = "plain",
    ) -> None:
        self._shape, self._stride, self._layout = weight.shape, stride, layout
        self._activation = float(slope), gelu
        if layout == "shuffle":  # sorted by their place in the cell, channels are stored in runs
            order = np.arange(len(weight)).reshape(-1, 4).T.ravel()
            weight, bias = weight[order], None if bias is None else bias[order]
        self._packed = pack(np.ascontiguousarray(weight), bias)
        #: The rows that it reads beyond those which it turns into output.
        self.margin = int(weight.shape[2] > stride)
        self.rows_taken_and_made = (
            2 * stride if layout == "unshuffle" else stride,
            2 if layout == "shuffle" else 1,
        )

    @cached_property
    def _winograd_layers(self) -> Array:
        return transform_weights(self._packed)

    def shape_for(self, height: int, width: int) -> tuple[int, int, int]:
        """The shape of the result for one image."""
        height, width = (-(-side // self._stride) for side in (height, width))
        return _place(self._layout, height, width, self._shape[0])[0]

    def __call__(
        self, x: Array, residual: Array | None = None, out: Array | None = None, first: int = 0
    ) -> Array:
        """Convolve B x H x W x K and add ``residual``, which may be the array ``out``.

        A shorter ``out`` takes only the result for the rows of ``x`` from ``first`` on.
        """
        (outputs, inputs, size, _), stride, batch = self._shape, self._stride, len(x)
        out = new_map(batch, *self.shape_for(*x.shape[1:3])) if out is None else out
        earlier, (taken, made) = out if residual is None else residual, self.rows_taken_and_made
        height = out.shape[1] * taken // made // stride
        width = -(-x.shape[2] // stride)
        shape, placement = _place(self._layout, height, width, outputs)
        fits = x.shape[3] == inputs and first + stride * (height - 1) < x.shape[1]
        if not fits or not out.shape == earlier.shape == (batch, *shape):
            raise ValueError(f"A {self._shape} weight cannot map {x.shape} to {earlier.shape}.")

        # Transforming the weights takes about as long as convolving 16 x 16 pixels directly.
        winograd = size == 3 and stride == 1 and inputs >= 8 and batch * height * width > 256
        layers = self._winograd_layers if winograd else self._packed[None]
        window_row = (stride * _COLUMNS + 2) * padded(inputs)
        taps = np.arange(size) + (size == 2)  # the window has a border of one pixel
        offsets = np.add.outer(taps * window_row, taps * padded(inputs)).ravel()
        floats = (stride * _ROWS + 2) * window_row + _ROWS * _COLUMNS * padded(outputs)
        floats += _ROWS * _COLUMNS // TILE**2 * (POINTS + 1) * (padded(inputs) + padded(outputs))
        options = first, layers, offsets, stride, *self._activation, placement, residual is not None

        def run(job: tuple[int, tuple[int, int], tuple[int, int]]) -> None:
            i, rows, columns = job
            _convolve_rows(x[i], earlier[i], out[i], *rows, *columns, *options, scratch(floats))

        rows = split_rows(height, multiple=_ROWS, most=4 * _ROWS, copies=batch)
        columns = split_rows(width, multiple=_COLUMNS, most=width, copies=batch * len(rows))
        run_jobs(run, list(itertools.product(range(batch), rows, columns)))
        return out


def convolve(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    residual: Array | None = None,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """Build a :class:`Convolution` with the ``options``, and call it once."""
    return Convolution(weight, bias, **options)(x, residual, out)


def compose(outer: Array, inner: Array) -> Array:
    """The weight of the convolution ``inner`` followed by the 1 x 1 convolution ``outer``."""
    # That product is itself a 1 x 1 convolution, of the inner weights seen as one row of pixels.
    pixels = np.ascontiguousarray(inner.reshape(outer.shape[1], -1).T)
    return convolve(pixels[None, None], outer)[0, 0].T.reshape(-1, *inner.shape[1:])


class _Placement(NamedTuple):
    """Channels ``i * run`` onward of pixel (y, x) go to ``rows[y] + columns[x] + runs[i]``."""

    rows: Array
    columns: Array
    runs: Array
    run: int


@lru_cache(64)
def _place(
    layout: Layout, height: int, width: int, channels: int
) -> tuple[tuple[int, int, int], _Placement]:
    """The shape of one output image, and where each value goes in it."""
    y, x, row = np.arange(height), np.arange(width), width * channels
    if layout == "unshuffle":
        if height % 2 or width % 2:
            raise ValueError(f"Cannot unshuffle {height} x {width} pixels.")
        rows, columns = y // 2 * 2 * row + y % 2 * 2, x // 2 * 4 * channels + x % 2
        placement = _Placement(rows, columns, 4 * np.arange(channels), 1)
        return (height // 2, width // 2, 4 * channels), placement
    if layout == "shuffle":
        placement = _Placement(y * row, x * channels // 2, np.array([0, row // 2]), channels // 2)
        return (2 * height, 2 * width, channels // 4), placement
    return (height, width, channels), _Placement(y * row, x * channels, np.array([0]), channels)


@kernel
def _convolve_rows(
    x: Array,
    earlier: Array,
    out: Array,
    start: int,
    stop: int,
    begin: int,
    end: int,
    first: int,
    layers: Array,
    offsets: Array,
    stride: int,
    slope: float,
    gelu: bool,
    placement: _Placement,
    add: bool,
    memory: Array,
) -> None:
    channels, taps = x.shape[2], len(offsets)
    inputs, outputs = padded(channels), layers.shape[1] * LANES
    window_row, result_row = (stride * _COLUMNS + 2) * inputs, _COLUMNS * outputs
    window = address(memory)
    result = window + (stride * _ROWS + 2) * window_row
    work = result + _ROWS * result_row
    # A 1 x 1 convolution needs no padded window, so it can go through memory in order.
    block_rows, winograd = _ROWS if taps > 1 else 1, len(layers) == POINTS
    straight_to_out = placement.run == outputs and not add and not winograd
    for top in range(start, stop, block_rows):
        for left in range(begin, end, _COLUMNS):
            rows, columns = min(block_rows, stop - top), min(_COLUMNS, end - left)
            down, across = -(-rows // TILE), -(-columns // TILE)
            source, step = address(x[first + stride * top, stride * left]), stride * channels
            if taps > 1:
                source, step = window, stride * inputs
                for i in range(stride * TILE * down + 2):
                    y, count = first + stride * top - 1 + i, stride * TILE * across + 2
                    _read_row(x, y, stride * left - 1, count, window + i * window_row)
            if winograd:
                soon = _needed_soon(
                    x[first:], earlier, out, placement, top, left, rows, columns, add
                )
                convolve_tiles(
                    window, window_row, layers, result, result_row, down, across, work, soon
                )
            for i in range(rows):
                place = placement.rows[top + i]
                old, new = address(earlier) + place, address(out) + place
                row = new + left * outputs if straight_to_out else result + i * result_row
                if not winograd:
                    pixels = source + stride * i * window_row
                    matmul_taps(
                        pixels,
                        step,
                        address(offsets),
                        taps,
                        layers[0],
                        row,
                        outputs,
                        columns,
                        False,
                    )
                if slope != 1:
                    for at in range(0, columns * outputs, LANES):
                        store(row, at, maximum(load(row, at), load(row, at) * slope))
                if gelu:
                    gelu_in_place(row, columns * outputs)
                if not straight_to_out:
                    _write_row(row, outputs, old, new, placement, left, columns, add)


@inline
def _needed_soon(
    x: Array,
    earlier: Array,
    out: Array,
    placement: _Placement,
    top: int,
    left: int,
    rows: int,
    columns: int,
    add: bool,
) -> tuple[Region, Region, Region]:
    """The next block's input, and about where this block's output goes."""
    _, width, channels = x.shape
    following = address(x) + ((top - 1) * width + left + _COLUMNS) * channels
    corner = placement.rows[top] + placement.columns[left]
    step = placement.rows[2] // 2 if len(placement.rows) > 2 else 0
    length = placement.columns[left + columns - 1] - placement.columns[left]
    return (
        (following, width * channels, rows + 2, _COLUMNS * channels),
        (address(out) + corner, step, rows, length),
        (address(earlier) + corner, step, rows * add, length),
    )


@helper
def _read_row(x: Array, y: int, left: int, count: int, out: Pointer) -> None:
    """Copy ``x[y, left : left + count]`` to padded pixels, with zeros outside the image."""
    height, width, channels = x.shape
    size = padded(channels)
    first, last = max(-left, 0), min(width - left, count)
    if y < 0 or y >= height or first >= last:
        clear(out, count * size)
        return
    clear(out, first * size)
    source = address(x) + (y * width + left + first) * channels
    copy_pixels(source, channels, out + first * size, size, last - first, channels)
    clear(out + last * size, (count - last) * size)


@helper
def _write_row(
    x: Pointer,
    x_stride: int,
    earlier: Pointer,
    out: Pointer,
    placement: _Placement,
    left: int,
    count: int,
    add: bool,
) -> None:
    run, columns = placement.run, address(placement.columns[left:])
    for i in range(len(placement.runs)):
        source, old, target = x + i * run, earlier + placement.runs[i], out + placement.runs[i]
        if run < 4:
            for c in range(run):
                for p in range(count):
                    value = source[p * x_stride + c]
                    target[columns[p] + c] = value + old[columns[p] + c] if add else value
            continue
        for p in range(count):
            for c in range(0, run, LANES):
                at, vector = columns[p] + c, load(source, p * x_stride + c)
                if add:
                    vector += load_first(old, at, run - c, 0.0)
                if run - c >= LANES:
                    store(target, at, vector)
                else:
                    store_first(target, at, run - c, vector)
