"""Light above the clipping level, which ordinary photos have lost and flare needs."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.draws import Draws, on_device
from udclib.panels.inverse.haze_evidence import gaussian_blurs
from udclib.segmentation.thumbnail import shrink

_SPILL_CELLS = 32
#: The most that lights add to a whole frame's mean. Beyond it a camera would shorten its exposure.
GLARE = 0.3


def boost_highlights(scene: Tensor, strength: float = 10.0, glare: float = GLARE) -> Tensor:
    """Make a photo's clipped highlights up to ``strength`` times as bright as white.

    ``scene`` is linear, B x 3 x H x W. Large white areas, such as a sky, get less.
    """
    clipped = ((scene.mean(1, keepdim=True) - 0.85) / 0.13).clamp(0, 1) ** 2
    affordable = glare / 2 / clipped.mean((2, 3), keepdim=True).clamp(min=1e-6)
    return scene * (1 + clipped * affordable.clamp(max=strength - 1))


def add_lights(
    scene: Tensor,
    count: int | None = None,
    generator: torch.Generator | None = None,
    glare: float = GLARE,
    *,
    dazzling: bool = False,
) -> Tensor:
    """Add lamps to a linear scene (B x 3 x H x W): points, discs, tubes and panels.

    They are up to 1,500 times as bright as white, and often alike, as those of one room are. By
    default there are one to ten. Together they add at most ``glare`` to the scene's mean.
    ``dazzling`` lamps are all small, and bright enough to show a panel's far orders.
    """
    draws = Draws.following(generator)
    count = round(draws.log_uniform(1, 10)) if count is None else count
    height, width = scene.shape[-2:]
    scene, side, alike = scene.clone(), math.sqrt(height * width), draws.chance(0.5)
    lamp = _Lamp.draw(draws, side, dazzling)
    for _ in range(count):
        lamp = lamp if alike else _Lamp.draw(draws, side, dazzling)
        half_width = max(lamp.half_width * draws.uniform(0.5, 1.2), 1.2)
        half_length = max(min(half_width * lamp.aspect, side / 4), half_width)
        affordable = glare * side**2 / (4 * half_width * half_length * (count + 1))
        colour = on_device([min(lamp.level, affordable) * c for c in lamp.colour], scene.device)

        y, x = draws.uniform(0, height), draws.uniform(0, width)
        reach = math.ceil(math.hypot(half_length, half_width)) + 2
        top, left = max(int(y) - reach, 0), max(int(x) - reach, 0)
        window = scene[..., top : int(y) + reach, left : int(x) + reach]
        down = torch.arange(window.shape[-2], device=scene.device)[:, None] + (top - y)
        right = torch.arange(window.shape[-1], device=scene.device) + (left - x)
        cos, sin = math.cos(lamp.angle), math.sin(lamp.angle)
        rounding = min(max(half_width * lamp.roundness, lamp.edge), half_width)
        along = (right * cos + down * sin).abs() - (half_length - rounding)
        across = (down * cos - right * sin).abs() - (half_width - rounding)
        outside = torch.hypot(along.clamp(min=0), across.clamp(min=0)) - rounding
        shape = (-outside / lamp.edge).clamp(0, 1) ** 2
        if lamp.bars:
            shape = shape * (torch.cos(along * math.tau / lamp.bars) * 2 + 1).clamp(0, 1)
        window += shape * colour[:, None, None]
    return scene


def add_sign(scene: Tensor, draws: Draws) -> Tensor:
    """Add a lit sign or a screen to a linear scene: bright strokes on a coloured board."""
    height, width = scene.shape[-2:]
    rows, columns = round(height * draws.uniform(0.1, 0.4)), round(width * draws.uniform(0.2, 0.7))
    stroke = draws.log_uniform(3, 14)
    cells = math.ceil(rows / stroke), math.ceil(columns / stroke)
    marks = [[draws.random() * (row % 7 > 1) for _ in range(cells[1])] for row in range(cells[0])]
    coarse = on_device(torch.tensor([[marks]]), scene.device)
    letters = F.interpolate(coarse, (rows, columns), mode="bilinear")
    letters = ((letters - 0.55) * 2 * stroke).clamp(0, 1)
    hue, level = [draws.log_uniform(0.02, 1) for _ in range(3)], draws.log_uniform(0.3, 5)
    board = on_device([level * each / max(hue) for each in hue], scene.device)[:, None, None]
    top, left = draws.randint(0, height - rows), draws.randint(0, width - columns)
    scene = scene.clone()
    scene[..., top : top + rows, left : left + columns] = board + letters * draws.log_uniform(1, 20)
    return scene


@dataclass(frozen=True)
class _Lamp:
    half_width: float
    aspect: float
    angle: float
    roundness: float
    #: The pixels over which its brightness rises.
    edge: float
    #: The period in pixels of a grille or of lettering, or 0.
    bars: float
    level: float
    colour: list[float]

    @classmethod
    def draw(cls, draws: Draws, frame_side: float, dazzling: bool) -> "_Lamp":
        if dazzling:
            lamp = cls.draw(draws, frame_side, False)
            aspect = lamp.aspect if draws.chance(0.6) else 1.0
            half_width = draws.log_uniform(1.5, 10 if aspect < 5 else 5)
            level = draws.log_uniform(150, 3000) / (half_width * aspect**0.6)
            return replace(lamp, half_width=half_width, aspect=aspect, level=level, edge=1.0)
        is_tube, warmth = draws.chance(0.4), draws.log_uniform(0.75, 1.7)
        tinted = [draws.log_uniform(0.03, 1) for _ in range(3)]
        half_width = draws.log_uniform(1.2, max(frame_side, 400) * (0.015 if is_tube else 0.05))
        # Small sources are the bright ones: bulbs and diodes, against screens and windows.
        brightest = 1500 * min(3 / half_width, 1)
        return cls(
            half_width=half_width,
            aspect=draws.log_uniform(5, 25) if is_tube else max(draws.uniform(-1, 3), 1),
            angle=draws.uniform(0, math.pi) if draws.chance(0.45) else draws.gauss(0, 0.08),
            roundness=draws.choice((0.1, 1.0)),
            edge=max(half_width * draws.random(), 1) if draws.chance(0.2) else 1.0,
            bars=draws.log_uniform(6, 30) if half_width > 4 and draws.chance(0.2) else 0.0,
            level=draws.log_uniform(1.2, 8)
            if draws.chance(0.15)
            else draws.log_uniform(8, max(brightest, 20)),
            colour=[each / max(tinted) for each in tinted]
            if draws.chance(0.15)
            else [warmth, 1.0, warmth**-1.5],
        )


def spill_light(scene: Tensor, draws: Draws) -> Tensor:
    """Brighten a linear scene around its lamps, as they would light a ceiling or a wall."""
    lit = (scene.amax(1, keepdim=True) > 2).to(scene.dtype)
    lamps = shrink(lit, (_SPILL_CELLS, _SPILL_CELLS)).sign()
    blur = gaussian_blurs(_SPILL_CELLS, (draws.log_uniform(1, 8),))[0].to(scene.device)
    spill = blur @ lamps @ blur.T
    spill = F.interpolate(spill / (spill.amax() + 1e-6), scene.shape[2:], mode="bilinear")
    gain, shown = draws.log_uniform(1, 8) * spill, scene.clamp(max=1)
    return scene + shown * (1 - shown) * gain / (1 + gain * shown)  # nothing new turns white


def tame_lights(scene: Tensor, ceiling: float | Tensor) -> Tensor:
    """The scene (B x 3 x H x W) with no light above ``ceiling``. Lamps keep most of their hue."""
    peak = scene.amax(1, keepdim=True).clamp(min=1e-6)
    return scene.minimum(ceiling * ((scene / peak).clamp(min=1e-6).log() * 0.6).exp())
