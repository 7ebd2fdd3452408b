"""Light above the clipping level, which ordinary photos have lost and flare needs."""

import math

import torch
from torch import Tensor

from udclib.panels.draws import Draws, on_device

_MAX_MEAN_LIGHT = 0.25  # added over the frame; beyond it a camera would shorten its exposure


def boost_highlights(scene: Tensor, strength: float = 10.0) -> Tensor:
    """Make a photo's clipped highlights up to ``strength`` times as bright as white.

    ``scene`` is linear, B x 3 x H x W. Large white areas, such as a sky, get less.
    """
    clipped = ((scene.mean(1, keepdim=True) - 0.85) / 0.13).clamp(0, 1) ** 2
    affordable = _MAX_MEAN_LIGHT / clipped.mean((2, 3), keepdim=True).clamp(min=1e-6)
    return scene * (1 + clipped * affordable.clamp(max=strength - 1))


def add_lights(
    scene: Tensor, count: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """Add lamps to a linear scene (B x 3 x H x W): points, discs, tubes and panels.

    They are 3 to 300 times as bright as white. By default there are one to six.
    """
    draws = Draws.following(generator)
    count = draws.randint(1, 6) if count is None else count
    height, width = scene.shape[-2:]
    scene, side = scene.clone(), math.sqrt(height * width)
    for _ in range(count):
        half_width = max(side * draws.log_uniform(0.002, 0.035), 0.7)
        aspect = draws.log_uniform(1, 12) if draws.chance(0.6) else 1.0
        half_length = max(min(half_width * aspect, side / 6), half_width)
        affordable = _MAX_MEAN_LIGHT * side**2 / (4 * half_width * half_length * (count + 1))
        level = min(draws.log_uniform(3, 300), affordable)
        warmth = draws.log_uniform(0.75, 1.4)
        colour = [warmth, 1.0, 1 / warmth]
        if draws.chance(0.1):
            colour = [draws.log_uniform(0.05, 1) for _ in range(3)]

        y, x = draws.uniform(0, height), draws.uniform(0, width)
        reach = math.ceil(math.hypot(half_length, half_width)) + 2
        top, left = max(int(y) - reach, 0), max(int(x) - reach, 0)
        window = scene[..., top : int(y) + reach, left : int(x) + reach]
        down = torch.arange(window.shape[-2], device=scene.device)[:, None] + (top - y)
        right = torch.arange(window.shape[-1], device=scene.device) + (left - x)
        angle = draws.uniform(0, math.pi) if draws.chance(0.5) else draws.gauss(0, 0.1)
        rounding = half_width * draws.choice((0.1, 1.0))
        along = (right * math.cos(angle) + down * math.sin(angle)).abs() - (half_length - rounding)
        across = (down * math.cos(angle) - right * math.sin(angle)).abs() - (half_width - rounding)
        outside = torch.hypot(along.clamp(min=0), across.clamp(min=0)) - rounding
        shape = (-outside / min(rounding, 1.0)).clamp(0, 1) ** 2
        window += shape * on_device([level * part for part in colour], scene.device)[:, None, None]
    return scene
