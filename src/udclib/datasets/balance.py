"""One white balance for a set of raw pairs."""

import functools
import itertools
import statistics
from collections.abc import Callable
from dataclasses import replace

import torch

from udclib.datasets.pairs import Pair, PairSet
from udclib.io.sensor import Gains, grey_world, usable_gains
from udclib.messages import tell

_MEASURED_PAIRS = 8


def with_grey_balance(pairs: PairSet) -> PairSet:
    """Give all raw pairs the gains that make their ground truths grey, on average.

    Gains for each image would hide the panel's tint, and make it differ from scene to scene.
    """
    found = [
        grey_world(torch.where(pair.allowed, pair.hq, 1)[0].numpy(), pair.cfa)  # 1 is skipped
        for pair in (each.to("cpu") for each in itertools.islice(pairs, _MEASURED_PAIRS))
        if len(pair.hq) == 1
    ]
    if not found:
        return pairs
    gains = usable_gains(list(map(statistics.geometric_mean, zip(*found, strict=True))))
    assert gains is not None
    tell(
        "Using the white balance {:.2f},{:.2f},{:.2f}, which makes the ground truths grey on "
        "average. If you know the camera's, give it with --white-balance.".format(*gains)
    )
    readers = (functools.partial(_balanced, read, gains) for read in pairs.readers)
    return PairSet(pairs.names, tuple(readers))


def _balanced(read: Callable[[], Pair], gains: Gains) -> Pair:
    pair = read()
    return replace(pair, white_balance=gains) if len(pair.hq) == 1 else pair
