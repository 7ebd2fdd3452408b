"""Between an RGB image with any strides and a channels-last map of cells, in one pass."""

import numpy as np
from torch import Tensor

from udclib.kernels.cpu.jit import kernel
from udclib.kernels.cpu.maps import Array, new_map
from udclib.kernels.cpu.simd import address
from udclib.kernels.cpu.workers import run_jobs, split_rows

#: For images, channels, rows and columns: what each index adds to the position in a flat array.
Offsets = tuple[Array, ...]


def image_to_cells(
    image: Tensor, rows: Tensor, columns: Tensor, cell: int, out: Array | None = None
) -> Array:
    """The pixel-unshuffle of the given ``rows`` and ``columns`` of ``image``: B x h x w x C."""
    image = image.detach().float()
    batch, channels = image.shape[:2]
    shape = batch, len(rows) // cell, len(columns) // cell, channels * cell**2
    cells = new_map(*shape) if out is None else out
    indices = np.arange(batch), np.arange(channels), rows.numpy(), columns.numpy()
    offsets = tuple(index * stride for index, stride in zip(indices, image.stride(), strict=True))
    extent = 1 + sum((n - 1) * step for n, step in zip(image.shape, image.stride(), strict=True))
    source = image.as_strided((extent,), (1,)).numpy()
    _move(source, offsets, cells.ravel(), _cell_offsets(cells, cell, len(rows), len(columns)))
    return cells


def cells_to_image(cells: Array, cell: int, image: Array, top: int = 0) -> Array:
    """Pixel-shuffle ``cells`` into B x C x H x W from the row ``top``, as far as they fit."""
    height, width = min(cell * cells.shape[1], image.shape[2] - top), image.shape[3]
    indices = *map(np.arange, image.shape[:2]), top + np.arange(height), np.arange(width)
    steps = np.array(image.strides) // image.itemsize
    offsets = tuple(index * step for index, step in zip(indices, steps, strict=True))
    _move(cells.ravel(), _cell_offsets(cells, cell, height, width), image.ravel(), offsets)
    return image


def _cell_offsets(cells: Array, cell: int, height: int, width: int) -> Offsets:
    batch, rows, columns, depth = cells.shape
    y, x = np.arange(height), np.arange(width)
    return (
        np.arange(batch) * rows * columns * depth,
        np.arange(0, depth, cell**2),
        y // cell * columns * depth + y % cell * cell,
        x // cell * depth + x % cell,
    )


def _move(source: Array, reads: Offsets, target: Array, writes: Offsets) -> None:
    ranges = split_rows(len(reads[2]), multiple=8, most=256)
    run_jobs(lambda rows: _move_rows(source, reads, target, writes, *rows), ranges)


@kernel
def _move_rows(
    source: Array, reads: Offsets, target: Array, writes: Offsets, start: int, stop: int
) -> None:
    read_columns, write_columns = address(reads[3]), address(writes[3])
    for image in range(len(reads[0])):
        for y in range(start, stop):
            for c in range(len(reads[1])):
                old = address(source) + (reads[0][image] + reads[1][c] + reads[2][y])
                new = address(target) + (writes[0][image] + writes[1][c] + writes[2][y])
                for x in range(len(reads[3])):
                    new[write_columns[x]] = old[read_columns[x]]
