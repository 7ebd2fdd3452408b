"""Search for what the veil needs to know of the rig: the scene beyond the frame, and the bend."""

import functools
from dataclasses import replace

from udclib.panels.bending import Margins
from udclib.panels.calibration.broad_fit import Broad, BroadFit

_MARGINS = (0, 1, 2, 4, 8, 16)  # cells
_BENDS = (0.1, 0.17, 0.3, 0.5)
# Shares of the misfit. Two scenes can favour anything a little, so the plain case has a lead.
_CLEARLY_DARK, _CLEARLY_BENT, _BETTER = 0.97, 0.992, 0.995
_GROWTH, _SAMPLES = 1.0, 4000


def with_geometry(fit: BroadFit, start: Broad, may_bend: bool) -> Broad:
    """``start`` with a dark surround and a bend, if the frames clearly have them."""

    @functools.cache
    def tried(surround: Margins | None, bend: float) -> tuple[float, Broad]:
        state = fit.improve(replace(start, surround=surround, bend=bend), _GROWTH, _SAMPLES, False)
        return fit.misfit(state), state

    def error(surround: Margins | None, bend: float = 0.0) -> float:
        return tried(surround, bend)[0]

    margins = [cells * fit.cell for cells in _MARGINS]
    dark = min(((pixels,) * 4 for pixels in margins[::2]), key=error)
    if error(dark) < error(None):
        for sides in ((0, 1), (2, 3), (0,), (1,), (2,), (3,)):
            for direction in (-1, 1):
                while 0 <= (place := margins.index(dark[sides[0]]) + direction) < len(margins):
                    top, bottom, left, right = (
                        margins[place] if side in sides else dark[side] for side in range(4)
                    )
                    if error((top, bottom, left, right)) > _BETTER * error(dark):
                        break
                    dark = top, bottom, left, right

    # Only a scene that ends can be straightened.
    bend = 0.0
    for stronger in _BENDS if may_bend else ():
        if error(dark, stronger) > error(dark, bend):
            break
        bend = stronger
    bend *= error(dark, bend) < _CLEARLY_BENT * error(dark)
    return tried(*((dark, bend) if error(dark, bend) < _CLEARLY_DARK * error(None) else (None, 0)))[
        1
    ]
