"""What the commands take as their pairs: a folder, or pairs that are open already."""

import os
from collections.abc import Iterable

from udclib.datasets.layouts import open_pairs
from udclib.datasets.masks import with_masks
from udclib.datasets.pairs import Pair, PairSet
from udclib.errors import UDCError

PairSource = str | os.PathLike[str] | PairSet | Iterable[Pair]


def as_pairs(
    source: PairSource, mask: str | os.PathLike[str] | None = None, cfa: str | None = None
) -> PairSet:
    """At least one pair, with the masks of `with_masks`. ``cfa`` is for a folder's bare mosaics."""
    is_folder = isinstance(source, str | os.PathLike)
    pairs = (
        open_pairs(source, cfa=cfa) if isinstance(source, str | os.PathLike) else PairSet.of(source)
    )
    if not pairs:
        raise UDCError(f"There are no pairs{f' in {source}' * is_folder}.")
    return pairs if mask is None else with_masks(pairs, mask)
