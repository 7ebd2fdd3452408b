"""From sensor counts to a Bayer mosaic: levels, colour patterns and white balance."""

import itertools
from collections.abc import Sequence

import numpy as np

from udclib.errors import UDCError
from udclib.io.pixels import row_bands
from udclib.isp import CFA, CFAS, site_colours

Gains = tuple[float, float, float]
_DEEPEST_CLUSTER = 4
_BY_COLOURS = {site_colours(cfa): cfa for cfa in CFAS}


def normalise(
    counts: np.ndarray,
    black: np.ndarray,
    white: np.ndarray | float,
    row_black: np.ndarray | None = None,
    column_black: np.ndarray | None = None,
) -> np.ndarray:
    """Map H x W or H x W x C counts to float32 in [0, 1], as the DNG specification does.

    ``black`` is a pattern (rows x columns [x C]) that repeats over the image; each row and column
    may add to it. The scale is the same everywhere: ``white`` less the highest black level.
    """
    height, width = counts.shape[:2]
    per_channel = (-1,) + (1,) * (counts.ndim - 2)
    black_rows = black[:height, np.arange(width) % black.shape[1]]
    if column_black is not None:
        black_rows = black_rows + column_black.reshape(per_channel)
    span = white - black_rows.max(axis=(0, 1)) - (0 if row_black is None else row_black.max())
    if not np.all((span > 1e-9) & (span < 1e12) & (black_rows.min() > -1e12)):
        raise UDCError(
            f"The white level ({np.max(white):g}) must be above the black level ({black.max():g})."
        )
    period, scale = len(black_rows), np.float32(1 / span)
    black_rows = black_rows.astype(np.float32)
    result = np.empty(counts.shape, np.float32)
    for rows in row_bands(result, multiple=period):
        band = result[rows]
        band[...] = counts[rows]
        for phase, level in enumerate(black_rows):
            band[phase::period] -= level
        if row_black is not None:
            band -= row_black[rows].reshape(*per_channel, 1)
        band *= scale
        band.clip(0, 1, out=band)
    return result


def find_bayer(pattern: np.ndarray) -> tuple[CFA, int, int, int] | None:
    """Match a repeating pattern of RGB indices to a Bayer order of square blocks.

    Returns the order, the blocks' side (2 for quad Bayer), and the first whole block's row and
    column; None for other sensors.
    """
    if pattern.shape == (2, 2) and (cfa := _BY_COLOURS.get(tuple(pattern.flat))):
        return cfa, 1, 0, 0
    for side, cfa in itertools.product((1, 2, 3, 4), CFAS):
        rows, columns = (np.arange(2 * side * size) for size in pattern.shape)
        tiled = pattern[np.ix_(rows % pattern.shape[0], columns % pattern.shape[1])]
        cell = np.reshape(site_colours(cfa), (2, 2))
        for top, left in itertools.product(range(side), repeat=2):
            if (
                tiled == cell[np.ix_((rows - top) // side % 2, (columns - left) // side % 2)]
            ).all():
                return cfa, side, top, left
    return None


def bin_blocks(mosaic: np.ndarray, side: int) -> np.ndarray:
    """Average each whole block of ``side`` x ``side`` pixels."""
    height, width = (size // side for size in mosaic.shape)
    total = np.zeros((height, width), np.float32)
    for row, column in itertools.product(range(side), repeat=2):
        total += mosaic[row::side, column::side][:height, :width]
    total /= side**2
    return total


def fill_in(samples: np.ndarray, bad: np.ndarray, pattern: np.ndarray | None) -> None:
    """Replace the ``bad`` pixels of H x W x C samples in place, from good ones of their colour.

    Of the four lines through a pixel, the one whose two neighbours agree best gives their mean,
    so that edges stay sharp. In a cluster, the filling works inwards.
    """
    period = np.array((1, 1) if pattern is None else pattern.shape)
    lines = np.array([(0, 1), (1, 0), (1, 1), (1, -1)]) * period
    steps = np.stack([lines, -lines])[:, :, None]  # side, line, pixel, axis
    for _ in range(_DEEPEST_CLUSTER):
        places, was_bad = np.argwhere(bad), bad.copy()
        for band in row_bands(places):
            near = places[band] + steps
            inside = near.clip(0, np.array(bad.shape) - 1)
            index = inside[..., 0], inside[..., 1]
            good = (near == inside).all(axis=3) & ~was_bad[index]
            values = samples[index] * good[..., None].astype(np.float32)
            spread = np.where(good.any(axis=0), 1e30, np.inf)  # one neighbour is better than none
            spread = np.where(good.all(axis=0), abs(values[0] - values[1]).sum(axis=2), spread)
            best = spread.argmin(axis=0), np.arange(spread.shape[1])
            count = good.sum(axis=0)[best]
            rows, columns = places[band][count > 0].T
            mean = values.sum(axis=0)[best][count > 0] / count[count > 0, None]
            samples[rows, columns] = mean if samples.dtype.kind == "f" else mean.round()
            bad[rows, columns] = False
        if not bad.any():
            break


def usable_gains(gains: Sequence[float] | np.ndarray) -> Gains | None:
    """Scale R, G and B gains so that the smallest is 1; None if they are no white balance."""
    if len(gains) != 3 or not all(0 < gain < np.inf for gain in gains):
        return None
    red, green, blue = (float(gain) / float(min(gains)) for gain in gains)
    return (red, green, blue) if max(red, green, blue) < 1000 else None


def scaled_gains(gains: Gains, factor: float) -> Gains:
    return gains[0] * factor, gains[1] * factor, gains[2] * factor


def grey_world(pixels: np.ndarray, cfa: CFA | None) -> Gains:
    """The gains that make the mean grey. Like LibRaw, it skips 8x8 blocks with saturated pixels."""
    height, width = (size // 8 * 8 for size in pixels.shape[:2])
    totals = np.zeros(3)
    whole = pixels[:height, :width]
    for rows in row_bands(whole, multiple=8) if whole.size else ():
        # Axes: block row, cell row, row in the cell, the rest of the row.
        band = whole[rows].reshape(-1, 4, 2, whole[0].size)
        peaks = band.max(axis=(1, 2)).reshape(len(band), width // 8, -1).max(axis=2)
        kept = np.repeat(peaks < 0.998, band.shape[3] // peaks.shape[1], axis=1)
        sums = (band.sum(axis=1) * kept[:, None]).sum(axis=0, dtype=np.float64)
        if cfa:
            sites = sums.reshape(2, -1, 2).sum(axis=1).ravel()
            totals += np.bincount(site_colours(cfa), sites) / (1, 2, 1)
        else:
            totals += sums.reshape(-1, 3).sum(axis=0)
    return (usable_gains(1 / totals) if totals.all() else None) or (1.0, 1.0, 1.0)
