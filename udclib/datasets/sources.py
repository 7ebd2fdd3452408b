"""What the commands take as their pairs: a folder, or pairs that are open already."""

import os
from collections.abc import Iterable

from udclib.datasets.layouts import open_pairs
from udclib.datasets.masks import with_masks
from udclib.datasets.pairs import Pair, PairSet
from udclib.errors import UDCError

PairSource = str | os.PathLike[str] | PairSet | Iterable[Pair]


def as_pairs(
    source: PairSource,
    mask: str | os.PathLike[str] | None = None,
    cfa: str | None = None,
    aligned: bool = True,
) -> PairSet:
    """At least one pair, with the masks of `with_masks`. The rest is for `open_pairs`."""
    if isinstance(source, str | os.PathLike):
        pairs, where = open_pairs(source, cfa=cfa, aligned=aligned), f" in {source}"
    else:
        pairs, where = PairSet.of(source), ""
    if not pairs:
        raise UDCError(f"There are no pairs{where}.")
    return pairs if mask is None else with_masks(pairs, mask)
