"""Find what moved between the two photos of a pair, or shows parallax."""

import torch
from torch import Tensor

from udclib.panels.calibration.frames import Frame, enlarge, grow, shrink, smooth

_BLOCK = 16
_OVER_TYPICAL = 10  # times the frame's median squared error
_OF_DETAIL, _OF_LEVEL = 0.25, 0.03  # errors that any panel's fit may leave


def find_movement(frame: Frame) -> Tensor:
    """The pixels (H x W, boolean) that the frame's prediction, its ``scene``, misses by far."""
    # Halving first keeps noise, and the Bayer grid, from hiding what is wrong.
    capture, predicted = (shrink(x.mean(1, True), 2) for x in (frame.capture, frame.scene))
    maps = torch.cat([(capture - predicted).square(), predicted, predicted.square()])
    error, level, power = shrink(maps, _BLOCK // 2).split(1)
    noise = level.abs() + level.median().abs() + 1e-6
    allowance = _OVER_TYPICAL * (error / noise).median() * noise
    allowance += _OF_DETAIL * (power - level**2) + (_OF_LEVEL * level) ** 2
    blocks = grow((smooth((error > allowance).float(), 0.7) > 0.4).float(), 1)
    return enlarge(blocks, _BLOCK, frame.size)[0, 0] > 0.5
