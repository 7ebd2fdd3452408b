"""Feature maps that never exist at full size: each computes its rows when they are asked for.

Strips through a whole network would compute all of its reach twice. Here a layer repeats only its
own margin.
"""

from collections.abc import Callable

import torch
from torch import Tensor


class LazyMap:
    """A B x C x ``height`` x W map that is computed from the top down.

    :param compute: Gives the rows from ``start`` to ``stop``.
    :param multiple: Both are a multiple of this.
    """

    def __init__(self, compute: Callable[[int, int], Tensor], height: int, multiple: int) -> None:
        self.compute, self.height, self._multiple = compute, height, multiple
        self._held: list[Tensor] = []
        self._top = self._bottom = 0
        self._needed: list[int] = []  # for each reader, the first row that it may still ask for

    def then(
        self,
        layer: Callable[..., Tensor],
        *others: "LazyMap",
        margin: int,
        multiple: int = 1,
        scale: float = 1,
    ) -> "LazyMap":
        """The map ``layer(self, *others)``, which has ``scale`` times as many rows as this one.

        The ``margin`` that a cut spoils, and the ``multiple`` that cuts fall on, are in its rows.
        """
        height = int(self.height * scale)
        readers = [source._reader(height) for source in (self, *others)]

        def compute(start: int, stop: int) -> Tensor:
            top, bottom = max(start - margin, 0), min(stop + margin, height)
            inputs = (read(top, bottom, max(stop - margin, 0)) for read in readers)
            return layer(*inputs)[:, :, start - top : stop - top]

        return LazyMap(compute, height, multiple)

    def _reader(self, height: int) -> Callable[[int, int, int], Tensor]:
        """For a map of that height: gives ``top:bottom``, and is told where it will read next."""
        index = len(self._needed)
        self._needed.append(0)

        def read(*rows: int) -> Tensor:
            top, bottom, self._needed[index] = (row * self.height // height for row in rows)
            if bottom > self._bottom:
                stop = min(-(-bottom // self._multiple) * self._multiple, self.height)
                self._held.append(self.compute(self._bottom, stop))
                self._bottom = stop
            held = torch.cat(self._held, 2) if len(self._held) > 1 else self._held[0]
            first, self._top = self._top, min(self._needed)
            rest = held[:, :, self._top - first :]
            self._held = [rest.clone() if self._top > first else rest]  # a view keeps it all alive
            return held[:, :, top - first : bottom - first]

        return read
