"""Light above the clipping level, which ordinary photos have lost and flare needs."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from udclib.panels.draws import Draws, on_device

_MAX_MEAN_LIGHT = 0.3  # added over the frame; beyond it a camera would shorten its exposure


def boost_highlights(scene: Tensor, strength: float = 10.0) -> Tensor:
    """Make a photo's clipped highlights up to ``strength`` times as bright as white.

    ``scene`` is linear, B x 3 x H x W. Large white areas, such as a sky, get less.
    """
    clipped = ((scene.mean(1, keepdim=True) - 0.85) / 0.13).clamp(0, 1) ** 2
    affordable = _MAX_MEAN_LIGHT / 2 / clipped.mean((2, 3), keepdim=True).clamp(min=1e-6)
    return scene * (1 + clipped * affordable.clamp(max=strength - 1))


def add_lights(
    scene: Tensor, count: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """Add lamps to a linear scene (B x 3 x H x W): points, discs, tubes and panels.

    They are 3 to 300 times as bright as white, and often alike, as those of one room are. By
    default there are one to ten.
    """
    draws = Draws.following(generator)
    count = round(draws.log_uniform(1, 10)) if count is None else count
    height, width = scene.shape[-2:]
    scene, side, alike = scene.clone(), math.sqrt(height * width), draws.chance(0.5)
    lamp = _Lamp.draw(draws, side)
    for _ in range(count):
        lamp = lamp if alike else _Lamp.draw(draws, side)
        half_width = max(lamp.half_width * draws.uniform(0.5, 1.2), 0.7)
        half_length = max(min(half_width * lamp.aspect, side / 6), half_width)
        affordable = _MAX_MEAN_LIGHT * side**2 / (4 * half_width * half_length * (count + 1))
        colour = on_device([min(lamp.level, affordable) * c for c in lamp.colour], scene.device)

        y, x = draws.uniform(0, height), draws.uniform(0, width)
        reach = math.ceil(math.hypot(half_length, half_width)) + 2
        top, left = max(int(y) - reach, 0), max(int(x) - reach, 0)
        window = scene[..., top : int(y) + reach, left : int(x) + reach]
        down = torch.arange(window.shape[-2], device=scene.device)[:, None] + (top - y)
        right = torch.arange(window.shape[-1], device=scene.device) + (left - x)
        cos, sin = math.cos(lamp.angle), math.sin(lamp.angle)
        rounding = half_width * lamp.roundness
        along = (right * cos + down * sin).abs() - (half_length - rounding)
        across = (down * cos - right * sin).abs() - (half_width - rounding)
        outside = torch.hypot(along.clamp(min=0), across.clamp(min=0)) - rounding
        window += (-outside / min(rounding, 1.0)).clamp(0, 1) ** 2 * colour[:, None, None]
    return scene


@dataclass(frozen=True)
class _Lamp:
    half_width: float
    aspect: float
    angle: float
    roundness: float
    level: float
    colour: list[float]

    @classmethod
    def draw(cls, draws: Draws, frame_side: float) -> "_Lamp":
        is_tube, warmth = draws.chance(0.45), draws.log_uniform(0.8, 1.35)
        tinted = [draws.log_uniform(0.05, 1) for _ in range(3)]
        return cls(
            half_width=frame_side * draws.log_uniform(0.002, 0.012 if is_tube else 0.035),
            aspect=draws.log_uniform(5, 25) if is_tube else max(draws.uniform(0, 3), 1),
            angle=draws.uniform(0, math.pi) if draws.chance(0.45) else draws.gauss(0, 0.08),
            roundness=draws.choice((0.1, 1.0)),
            level=draws.log_uniform(3, 300),
            colour=tinted if draws.chance(0.1) else [warmth, 1.0, 1 / warmth],
        )
