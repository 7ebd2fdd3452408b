"""Masks: pictures that are black where a pair's pixels must be left out."""

import functools
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from udclib.datasets.pairs import Pair, PairSet
from udclib.errors import UDCError
from udclib.io import list_images, read_mask
from udclib.io.pixels import undo_upright


def with_masks(pairs: PairSet, source: str | os.PathLike[str]) -> PairSet:
    """Mask every pair with one picture, or some with a folder of pictures named like them."""
    source = Path(source)
    files = dict.fromkeys(pairs.names, source)
    if source.is_dir():
        files = {path.stem: path for path in list_images(source)}
        if not files:
            raise UDCError(f"The folder {source} holds no masks.")
        if strangers := sorted(set(files) - set(pairs.names)):
            raise UDCError(f"No pair is named like the masks {', '.join(strangers)} in {source}.")
    readers = (
        functools.partial(_masked, read, files[name]) if name in files else read
        for name, read in zip(pairs.names, pairs.readers, strict=True)
    )
    return PairSet(pairs.names, tuple(readers))


def _masked(read: Callable[[], Pair], path: Path) -> Pair:
    pair = read()
    drawn = torch.from_numpy(undo_upright(read_mask(path), pair.orientation) > 0.5)
    if drawn.shape != pair.lq.shape[1:]:
        sizes = [f"{shape[-1]}x{shape[-2]}" for shape in (drawn.shape, pair.lq.shape)]
        raise UDCError(f"The mask {path} is {sizes[0]}, but the pair {pair.name} is {sizes[1]}.")
    return replace(pair, mask=drawn if pair.mask is None else drawn & pair.mask.cpu())
