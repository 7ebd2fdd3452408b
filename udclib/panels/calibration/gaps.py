"""What a set of scenes leaves open, so that the priors decide it, and what to shoot next."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from udclib.panels.calibration.frames import Frame
from udclib.panels.detail import Detail

_BROAD_CONTRAST = 3.0  # between the brightest and the darkest sixteenth of any frame
_COLOUR_SHARE = 1e-3  # of the power at the middle frequencies
_DETAIL_SHARE = 0.01  # of an ordinary photo's power at the fine ones
_CORNER_LIGHT = 0.03  # of the mean, in each sixteenth


def find_gaps(frames: Sequence[Frame], detail: Detail) -> tuple[str, ...]:
    """One sentence for each part of the panel that ``frames`` say little about."""
    grids = [F.adaptive_avg_pool2d(torch.cat([f.scene.mean(1), f.weight[0]]), 4) for f in frames]
    levels, fitted = torch.stack(grids).unbind(1)
    light, ordinary = (levels * fitted).sum(0), Detail()
    gaps = {
        "The wide veil and the level of black: add a scene with large bright and black areas.": (
            levels.max() < _BROAD_CONTRAST * levels.min()
        ),
        "The mixing of colours: add a scene with strong colours.": (
            detail.colour[2] < _COLOUR_SHARE * detail.brightness[2]
        ),
        "The fine blur: add a scene with sharp detail in all directions.": (
            detail.brightness[5] / (detail.level**2 + 1e-12)
            < _DETAIL_SHARE * ordinary.brightness[5] / ordinary.level**2
        ),
        "The shading: add a scene that is lit, and not masked, out to its corners.": (
            light.min() < _CORNER_LIGHT * light.mean()
        ),
        "The fixed patterns: they need two or more scenes, all of one size.": (
            len(frames) < 2 or len({frame.size for frame in frames}) > 1
        ),
    }
    return tuple(text for text, is_open in gaps.items() if is_open)
