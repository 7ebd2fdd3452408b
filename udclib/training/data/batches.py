"""The crops of each step: a function of the seed and the step, and of nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.isp import CFA
from udclib.training.data.frames import Frame, FramePool, FrameSource
from udclib.training.recipe import Recipe

_TRIES = 8  # places tried for a crop, until one has a usable centre


@dataclass(frozen=True)
class Turn:
    """Flips, and then a transposition."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False

    def __call__(self, image: Tensor) -> Tensor:
        axes = [axis for axis, flip in ((-2, self.flip_rows), (-1, self.flip_columns)) if flip]
        image = image.flip(axes) if axes else image
        return image.mT if self.transpose else image

    def parities(self, cfa: CFA | None) -> tuple[int, int]:
        """Whether a crop must start on an odd row, and an odd column, to end in the same order."""
        if cfa is None:
            return 0, 0
        # Transposing swaps red and blue if they lie off the diagonal; a diagonal shift undoes it.
        shift = self.transpose and cfa[0] == "G"
        return int(self.flip_rows ^ shift), int(self.flip_columns ^ shift)


@dataclass(frozen=True)
class Mixture:
    """Sources, with what their frames are.

    :param cfa: The Bayer order that crops must keep, if frames hold a mosaic.
    :param positions: Crops that are taken from each frame that is picked.
    """

    sources: Sequence[FrameSource]
    cfa: CFA | None = None
    positions: int = 1


class Batches:
    """``batches[step]`` is this process's prepared crops and their targets.

    All processes plan the same whole batch and cut their own part. Each part draws on its own
    stretch of the pools, so that the work of making frames is shared out too.
    """

    def __init__(self, mixture: Mixture, recipe: Recipe, rank: int = 0, processes: int = 1) -> None:
        self.mixture, self.seed, self.crop = mixture, recipe.seed, recipe.crop
        own = recipe.crops_per_step()
        self.total, self.own = own * processes, range(rank * own, (rank + 1) * own)
        weights = np.array([source.settings.weight for source in mixture.sources])
        self.shares = weights / weights.sum()
        pixels = self.total * mixture.positions * self.crop**2
        self.pools = [
            FramePool(source, share * pixels)
            for source, share in zip(mixture.sources, self.shares, strict=True)
        ]

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        random = np.random.default_rng([self.seed, step])
        choices = random.choice(len(self.pools), self.total, p=self.shares)
        places = (np.arange(self.total) + random.random(self.total)) / self.total
        coins = (random.random((self.total, 3)) < 0.5).tolist()
        corners = random.random((self.total, self.mixture.positions, _TRIES, 2))
        spot_draws = random.random((self.total, 2)).tolist()
        prepared, targets = [], []
        for index in self.own:
            pool = self.pools[choices[index]]
            frame = pool.pick(step, places[index])
            augment = pool.source.settings.augment
            turn = Turn(*coins[index][: {"none": 0, "flips": 2, "turns": 3}[augment]])
            spot = _spot(frame, *spot_draws[index])
            for tries in corners[index].tolist():
                rows, columns = self._window(frame, tries, turn, spot)
                prepared.append(turn(frame.prepared[:, rows, columns]))
                targets.append(turn(frame.target[:, rows, columns]))
        layout = torch.channels_last
        return (
            torch.stack(prepared).contiguous(memory_format=layout),
            torch.stack(targets).contiguous(memory_format=layout),
        )

    def _window(
        self, frame: Frame, tries: list[list[float]], turn: Turn, spot: list[int] | None
    ) -> tuple[slice, slice]:
        height, width = frame.target.shape[1:]
        odd_row, odd_column = turn.parities(self.mixture.cfa)
        if height < self.crop + odd_row or width < self.crop + odd_column:
            raise UDCError(f"A frame of {height} x {width} is too small for crop = {self.crop}.")
        for down, across in tries:
            row, column = (
                self._anywhere(down, height - odd_row),
                self._anywhere(across, width - odd_column),
            )
            if spot is not None:
                row, column = spot[0] - int(down * self.crop), spot[1] - int(across * self.crop)
            top, left = self._inside(row, height, odd_row), self._inside(column, width, odd_column)
            if frame.usable is None or frame.usable[top + self.crop // 2, left + self.crop // 2]:
                break
        return slice(top, top + self.crop), slice(left, left + self.crop)

    def _anywhere(self, place: float, side: int) -> int:
        # Overshooting lets more crops touch the frame's edges, which uniform ones hardly do.
        overshoot = self.crop // 8
        return int(place * (side - self.crop + 2 * overshoot + 1)) - overshoot

    def _inside(self, start: int, side: int, odd: int) -> int:
        start = min(max(start, 0), side - self.crop - odd)
        return start - start % 2 + odd


def _spot(frame: Frame, chance: float, choice: float) -> list[int] | None:
    """The row and column that a crop is to hold, if any."""
    if frame.spots is None or not len(frame.spots) or chance >= frame.near_spots:
        return None
    return frame.spots[int(choice * len(frame.spots))].tolist()
