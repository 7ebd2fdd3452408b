"""Feature maps that never exist at full size: each computes its rows when they are asked for.

Nothing is computed twice, and a layer writes straight into the memory that the next one reads.
"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from udclib.kernels.cpu.convolution import Convolution
from udclib.kernels.cpu.maps import Array, aligned_empty

_BAND_PIXELS = 500_000
_BAND_MULTIPLE = 64  # rows: whole patches and Winograd tiles at every network's coarsest level


class Stream:
    """An H x W x C map that is computed from the top down.

    :param fill: ``fill(start, out)`` writes as many rows as ``out`` has, from ``start``.
    :param band: The most rows that it is asked for at a time.
    :param multiple: Of ``start``, and of the number of rows before the last.
    """

    def __init__(
        self, shape: tuple[int, ...], fill: Callable[[int, Array], None], band: int, multiple: int
    ) -> None:
        self.shape, self.band, self._fill, self._multiple = shape, band, fill, multiple
        self._held = aligned_empty(0, *shape[1:])
        self._top = self._bottom = 0
        self._needed: list[int] = []  # for each reader, the first row that it may still ask for

    def reader(self, margin: int = 0) -> Callable[[int, int], Array]:
        """Gives the rows ``start:stop`` with what there is of a margin, until the next read."""
        index = len(self._needed)
        self._needed.append(0)

        def read(start: int, stop: int) -> Array:
            top, bottom = max(start - margin, 0), min(stop + margin, self.shape[0])
            self._compute(bottom)
            self._needed[index] = max(stop - margin, 0)
            return self._held[top - self._top : bottom - self._top]

        return read

    def bands(self) -> Iterator[tuple[int, Array]]:
        """The whole map in parts, each with the number of its first row."""
        read = self.reader()
        for start in range(0, self.shape[0], self.band):
            yield start, read(start, start + self.band)

    def convolved(self, layer: Convolution, plus: "Stream | None" = None) -> "Stream":
        """``layer(self) + plus``."""
        shape, (taken, made) = layer.shape_for(*self.shape[:2]), layer.rows_taken_and_made
        read, read_added = self.reader(layer.margin), plus.reader() if plus else None

        def fill(start: int, out: Array) -> None:
            stop = start + len(out)
            x = read(start * taken // made, stop * taken // made)
            added = None if read_added is None else read_added(start, stop)[None]
            layer(x[None], added, out[None], first=min(start, layer.margin))

        return Stream(shape, fill, max(self.band * made // taken, 1), made)

    def mapped(
        self, layer: Callable[[Tensor, Tensor], Tensor], channels: int, margin: int, beside: Tensor
    ) -> "Stream":
        """``layer(self, beside)`` in PyTorch, for small maps. It may look ``margin`` rows away."""
        read = self.reader(margin)

        def fill(start: int, out: Array) -> None:
            x, top = as_map(read(start, start + len(out))), max(start - margin, 0)
            result = layer(x, beside[:, :, top : top + x.shape[2]])
            as_map(out).copy_(result[:, :, start - top :][:, :, : len(out)])

        # Each call computes its margins again, so it takes at least as many rows as they have.
        return Stream((*self.shape[:2], channels), fill, max(self.band, 2 * margin), 2 * margin)

    def _compute(self, bottom: int) -> None:
        bottom = min(-(-bottom // self._multiple) * self._multiple, self.shape[0])
        if bottom <= self._bottom:
            return
        top, room = min(*self._needed, self._bottom), self._held
        kept = room[top - self._top : self._bottom - self._top]
        if bottom - top > len(room):  # spare rows cost nothing until they are touched
            rows = min(2 * (bottom - top), self.shape[0])
            room = aligned_empty(rows, *self.shape[1:])
        room[: len(kept)].ravel()[:] = kept.ravel()  # flat, NumPy moves an overlap without a copy
        self._held, self._top = room, top
        for start in range(self._bottom, bottom, self.band):
            self._fill(start, room[start - top : min(start + self.band, bottom) - top])
        self._bottom = bottom


def as_map(rows: Array) -> Tensor:
    """H x W x C as 1 x C x H x W, in the same memory."""
    return torch.from_numpy(rows)[None].permute(0, 3, 1, 2)


def band_rows(width: int) -> int:
    """The rows of an image to take at a time."""
    return max(round(_BAND_PIXELS / (width * _BAND_MULTIPLE)), 1) * _BAND_MULTIPLE
