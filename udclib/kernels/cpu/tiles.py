"""Cutting maps into tiles, and chaining SGSFormer's layers on one tile while it is in the cache."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from udclib.kernels.cpu.maps import Array, new_map, to_tensor
from udclib.kernels.cpu.workers import run_jobs, scratch, split_rows

_ROWS = 128
#: The most columns of a tile with its margins: a whole number of the matrix product's tiles.
SPAN = 128
#: ``(top, bottom, left, right)``
Box = tuple[int, int, int, int]


class Stage(NamedTuple):
    """A layer that reaches ``margin`` pixels, with ``floats`` of working memory for each column.

    ``run(image, x, box, out, corner, memory)`` computes the ``box`` of its result for the
    H x W x C map ``x``, and writes it to ``out`` from the pixel ``corner``.
    """

    run: Callable[[int, Array, Box, Array, tuple[int, int], Array], None]
    margin: int
    floats: int


def tiles_of(x: Array, margin: int) -> list[tuple[int, Box]]:
    """Images and boxes that cover a batch. Each image has the same boxes."""
    batch, height, width, _ = x.shape
    columns = SPAN - 2 * margin
    lefts = range(0, width, columns)
    ranges = split_rows(height, multiple=8 * margin, most=_ROWS, copies=batch * len(lefts))
    return [
        (image, (*rows, left, min(left + columns, width)))
        for image in range(batch)
        for rows in ranges
        for left in lefts
    ]


def run_stage(stage: Stage, x: Array) -> Tensor:
    """Apply a layer to a batch."""
    out = new_map(*x.shape)

    def run(tile: tuple[int, Box]) -> None:
        image, box = tile
        stage.run(image, x[image], box, out[image], box[::2], scratch(SPAN * stage.floats))

    run_jobs(run, tiles_of(x, stage.margin))
    return to_tensor(out)


def chain(first: Stage, second: Stage, dim: int) -> Stage:
    """One layer after the other. The map between them exists only for the tile and its margin."""
    reach = second.margin
    between = (_ROWS + 2 * reach) * dim

    def run(
        image: int, x: Array, box: Box, out: Array, corner: tuple[int, int], memory: Array
    ) -> None:
        # Clipped at the image's edge, the map between is padded with zeros as the whole one is.
        top, bottom = max(box[0] - reach, 0), min(box[1] + reach, x.shape[0])
        left, right = max(box[2] - reach, 0), min(box[3] + reach, x.shape[1])
        size = (bottom - top) * (right - left) * dim
        middle, rest = memory[:size].reshape(bottom - top, right - left, dim), memory[size:]
        first.run(image, x, (top, bottom, left, right), middle, (0, 0), rest)
        inner = box[0] - top, box[1] - top, box[2] - left, box[3] - left
        second.run(image, middle, inner, out, corner, rest)

    return Stage(run, first.margin + reach, between + max(first.floats, second.floats))
