"""Frames from real pairs."""

import dataclasses
import functools

import numpy as np
import torch

from udclib.datasets import Pair, PairSet
from udclib.errors import UDCError
from udclib.panels.calibration.aligning import aligned
from udclib.training.data.frames import Frame, make_frame
from udclib.training.recipe import Pairs
from udclib.zoo import Restorer


class PairedSource:
    """The pairs of one data set, in a shuffled order.

    :param second: The same scenes through another panel, for the triplet loss.
    :param validating: Whether the held-out columns are the only ones used, or the only ones not.
    """

    def __init__(
        self,
        settings: Pairs,
        restorer: Restorer,
        pairs: PairSet,
        device: torch.device,
        seed: int,
        second: PairSet | None = None,
        validating: bool = False,
    ) -> None:
        self.settings, self.restorer, self.device = settings, restorer, device
        self.pairs, self.second, self.validating = pairs, second, validating
        self.count: int | None = len(pairs)
        self.order = np.random.default_rng(seed).permutation(len(pairs)).tolist()

    @functools.cached_property
    def pixels(self) -> float:
        return self.pairs[0].lq[0].numel()

    def frame(self, number: int) -> Frame:
        index = self.order[number % len(self.order)]
        pair = self._load(self.pairs, index)
        if self.second is not None:
            return make_frame(self.restorer, pair, self._load(self.second, index))
        pair = dataclasses.replace(pair, mask=self._mask(pair))
        if self.settings.register:
            pair = aligned([pair.to("cpu")])[0].to(self.device)
        return make_frame(self.restorer, pair)

    def _load(self, pairs: PairSet, index: int) -> Pair:
        pair = pairs[index].to(self.device)
        return dataclasses.replace(pair, encoding=self.settings.encoding or pair.encoding)

    def _mask(self, pair: Pair) -> torch.Tensor | None:
        size = pair.lq.shape[1:]
        mask = pair.allowed.cpu()
        if columns := self.settings.held_out.get(pair.name):
            if not columns[0] < columns[1] <= size[1]:
                raise UDCError(
                    f"{pair.name} has {size[1]} columns; {list(columns)} is no range there."
                )
            held_out = torch.zeros(size[1], dtype=torch.bool)
            held_out[slice(*columns)] = True
            mask = mask & (held_out if self.validating else ~held_out)
        if not mask.any():
            raise UDCError(f"No pixel of {pair.name} is left to use. Add it to leave_out.")
        return None if mask.all() else mask.to(self.device)
