"""Fit what the veil needs to know of the camera: the scene beyond the frame, and the bend."""

import functools
from collections.abc import Sequence

from udclib.panels.bending import Bending, Margins, extend
from udclib.panels.calibration.frames import Frame, shrink
from udclib.panels.calibration.veil_fit import fit_wide_kernel

_MARGINS = (0, 16, 32, 64, 96, 160, 256, 512)
_BENDS = (0.05, 0.1, 0.17, 0.3, 0.5)
_SLIGHTEST_BEND = 0.01  # resampling smooths the noise, so the straight case is resampled too


def in_cells(frames: Sequence[Frame], cell: int, surround: Margins, bend: float) -> list[Frame]:
    """The frames with their surround, averaged over cells and straightened."""
    top, bottom, left, right = (pixels // cell for pixels in surround)
    margins, result = (top, bottom, left, right), []
    for frame in frames:
        capture, scene = (extend(shrink(x, cell), margins) for x in (frame.capture, frame.scene))
        weight = extend(shrink(frame.weight, cell).floor(), margins, "constant")
        if bend:
            bending = Bending(scene, margins, bend)
            capture, scene = (bending.straighten(x, "bicubic") for x in (capture, scene))
            weight = ((bending.resample(weight, "bicubic") - 1).abs() < 1e-3).float()
        result.append(Frame(capture, scene, weight))
    return result


def find_surround(frames: Sequence[Frame], cell: int) -> Margins:
    """How many pixels the lit scene reaches beyond each edge."""
    grey = _in_grey(frames, cell)

    @functools.cache
    def error(margins: tuple[int, ...]) -> float:
        top, bottom, left, right = (pixels // cell for pixels in margins)
        return fit_wide_kernel(in_cells(grey, 1, (top, bottom, left, right), 0), 0.8, 4000).error

    best: tuple[int, ...] = min(((margin,) * 4 for margin in _MARGINS), key=error)
    for sides in ((0, 1), (2, 3), (0,), (1,), (2,), (3,)):
        options = [tuple(m if i in sides else best[i] for i in range(4)) for m in _MARGINS]
        rival = min(options, key=error)
        best = rival if error(rival) < 0.996 * error(best) else best
    return best[0], best[1], best[2], best[3]


def find_bend(frames: Sequence[Frame], cell: int, surround: Margins) -> float:
    """The bend that fits best, or 0 if none is clearly better."""
    grey = _in_grey(frames, cell)
    top, bottom, left, right = (pixels // cell for pixels in surround)

    def error(bend: float) -> float:
        cells = in_cells(grey, 1, (top, bottom, left, right), bend)
        # Straightening brightens the corners, and their errors with them.
        level = sum(float((frame.capture.square() * frame.weight).sum()) for frame in cells)
        count = sum(float(frame.weight.sum()) for frame in cells)
        return fit_wide_kernel(cells, 0.5, 15_000).error * count / (level + 1e-12)

    best, least = 0.0, 0.98 * error(_SLIGHTEST_BEND)
    for bend in _BENDS:
        if (found := error(bend)) < least:
            best, least = bend, found
        elif bend > 0.1:
            break
    return best


def _in_grey(frames: Sequence[Frame], cell: int) -> list[Frame]:
    cells = in_cells(frames, cell, (0, 0, 0, 0), 0)
    return [Frame(f.capture.mean(1, True), f.scene.mean(1, True), f.weight) for f in cells]
