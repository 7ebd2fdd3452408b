"""Search for what the veil needs to know of the rig: the scene beyond the frame, and the bend."""

import functools
import math
from dataclasses import replace

from udclib.panels.bending import Margins
from udclib.panels.calibration.broad_fit import Broad, BroadFit

_MARGINS = (0, 1, 2, 4, 8, 16)  # cells
_BENDS = (0.15, 0.3, 0.5)
# Shares of the misfit. Two scenes can favour anything a little, so the plain case has a lead.
_CLEARLY_DARK, _CLEARLY_BENT, _BETTER = 0.97, 0.985, 0.995
# How fast the tents widen, and the samples. Only fine tents show that the veil's arms curve.
_FOR_MARGINS, _FOR_BEND = (1.0, 4000), (0.7, 16_000)


def with_geometry(fit: BroadFit, start: Broad, may_bend: bool) -> Broad:
    """``start`` with a dark surround and a bend, if the frames clearly have them."""

    @functools.cache
    def tried(surround: Margins | None) -> Broad:
        return fit.improve(replace(start, surround=surround), *_FOR_MARGINS, outside=False)

    @functools.cache
    def error(surround: Margins | None) -> float:
        return fit.misfit(tried(surround))

    margins = [cells * fit.cell for cells in _MARGINS]
    dark = min(((pixels,) * 4 for pixels in margins[::2]), key=error)
    if error(dark) >= error(None):
        return tried(None)
    for sides in ((0, 1), (2, 3), (0,), (1,), (2,), (3,)):
        for direction in (-1, 1):
            while 0 <= (place := margins.index(dark[sides[0]]) + direction) < len(margins):
                top, bottom, left, right = (
                    margins[place] if side in sides else dark[side] for side in range(4)
                )
                if error((top, bottom, left, right)) > _BETTER * error(dark):
                    break
                dark = top, bottom, left, right
    if error(dark) > _CLEARLY_DARK * error(None):
        return tried(None)

    best, least = tried(dark), math.inf
    for bend in (0.0, *_BENDS) if may_bend else ():  # only a scene that ends can be straightened
        rival = fit.improve(replace(tried(dark), bend=bend), *_FOR_BEND)
        if (found := fit.misfit(rival)) > _CLEARLY_BENT * least:
            break
        best, least = rival, found
    return best
