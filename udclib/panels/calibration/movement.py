"""Find what moved between the two photos of a pair, or shows parallax."""

from collections.abc import Sequence

import torch
from torch import Tensor

from udclib.panels.calibration.frames import Frame, enlarge, grow, shrink, smooth
from udclib.panels.enlarging import enlarge as enlarge_to
from udclib.panels.patterns import Patterns

_BLOCK = 16
_OVER_TYPICAL = 10  # times the frame's median squared error
_OF_DETAIL, _OF_LEVEL = 0.25, 0.03  # errors that any panel's fit may leave


def find_movement(frames: Sequence[Frame], patterns: Patterns | None) -> list[Tensor]:
    """For each frame, the pixels (H x W, boolean) that its prediction, as ``scene``, misses by far.

    What all frames miss is a fixed pattern.
    """
    found = []
    for frame in frames:
        shading = 1 if patterns is None else enlarge_to(patterns.flat[None], frame.size)
        # Halving first keeps noise, and the Bayer grid, from hiding what is wrong.
        capture, predicted = (
            shrink(x, 2).mean(1, True) for x in (frame.capture, shading * frame.scene)
        )
        maps = torch.cat([(capture - predicted).square(), predicted, predicted.square()])
        error, level, power = shrink(maps, _BLOCK // 2).split(1)
        noise = level.abs() + level.median().abs() + 1e-6
        allowance = _OVER_TYPICAL * (error / noise).median() * noise
        allowance += _OF_DETAIL * (power - level**2) + (_OF_LEVEL * level) ** 2
        found.append(grow((smooth((error > allowance).float(), 0.7) > 0.4).float(), 1))
    if patterns is not None and len(frames) > 1:
        fixed = torch.stack(found).prod(0)
        found = [blocks * (1 - grow(fixed, 1)) for blocks in found]
    return [enlarge(b, _BLOCK, f.size)[0, 0] > 0.5 for b, f in zip(found, frames, strict=True)]
