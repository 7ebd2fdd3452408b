"""One white balance for a set of raw pairs."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from udclib.datasets.pairs import Pair, PairSet
from udclib.io.sensor import Gains, usable_gains
from udclib.isp import check_cfa, pack, site_colours
from udclib.messages import tell

_MEASURED_PAIRS = 8
_HIGHLIGHTS = 0.999  # a quantile, so that hot pixels have no say
_SATURATED = 0.98


def with_auto_balance(pairs: PairSet) -> PairSet:
    """Give all raw pairs the gains that make the highlights of their ground truths white.

    Gains for each image would hide the panel's tint, and make it differ from scene to scene. The
    mean of a few colourful scenes is far from grey, but one of them usually holds a white.
    """
    measured = itertools.islice(pairs, _MEASURED_PAIRS)
    found = [_highlights(pair.to("cpu")) for pair in measured if len(pair.hq) == 1]
    if not found or not (white := np.max(found, axis=0)).all():
        return pairs
    if (gains := usable_gains(1 / white)) is None:
        return pairs
    tell(
        "Using the white balance {:.2f},{:.2f},{:.2f}, from the ground truths' highlights. "
        "If you know the camera's, give it with --white-balance.".format(*gains)
    )
    readers = (functools.partial(_balanced, read, gains) for read in pairs.readers)
    return PairSet(pairs.names, tuple(readers))


def _highlights(pair: Pair) -> np.ndarray:
    """How high red, green and blue reach, in the cells that are neither masked nor saturated."""
    height, width = (side // 2 * 2 for side in pair.hq.shape[1:])
    same_size = pair.hq.shape[1:] == pair.lq.shape[1:]  # the mask is drawn on the capture
    visible = pair.hq.masked_fill(~pair.allowed, 1) if same_size else pair.hq
    planes = pack(visible[None, :, :height, :width])[0].flatten(1).numpy()
    cells = planes[:, planes.max(axis=0) < _SATURATED]
    sites = np.quantile(cells, _HIGHLIGHTS, axis=1) if cells.size else np.zeros(4)
    return np.bincount(site_colours(check_cfa(pair.cfa)), sites) / (1, 2, 1)


def _balanced(read: Callable[[], Pair], gains: Gains) -> Pair:
    pair = read()
    return replace(pair, white_balance=gains) if len(pair.hq) == 1 else pair
