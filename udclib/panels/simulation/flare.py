"""A capture with the flare of its lamps, and the same capture without it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from udclib.panels.convolution import convolve
from udclib.panels.draws import Draws
from udclib.panels.inverse.haze_evidence import gaussian_blurs
from udclib.panels.lights import tame_lights
from udclib.panels.panel import Panel

# A veil this faint (the share of a point's light on one pixel) cannot be told from haze nearby.
# What stands above it ends within about 120 pixels.
_HAZE_LEVEL = 2.5e-6
_GLOW_REACH = 160


@dataclass(frozen=True)
class ToneCurve:
    """How a phone bends linear light before it stores it. The default only clips.

    Attributes:
        white: The light that becomes white. Above 1, highlights roll off.
        contrast: The power to which the result is raised.
    """

    white: float = 1.0
    contrast: float = 1.0

    @classmethod
    def draw(cls, draws: Draws) -> "ToneCurve":
        """A random curve with a shoulder."""
        return cls(draws.log_uniform(1.2, 8), draws.log_uniform(0.9, 1.25))

    @property
    def ceiling(self) -> float:
        """Light up to this level is an ordinary part of the scene. What exceeds it is flare."""
        return 2.5 * self.white**0.6

    def __call__(self, light: Tensor) -> Tensor:
        """Map light to [0, 1], where it still passes for linear."""
        light = light.clamp(0, self.white)
        if self == ToneCurve():
            return light
        return (light / (1 + (1 - 1 / self.white) * light)) ** self.contrast


def flare_pair(
    scene: Tensor, panel: Panel, curve: ToneCurve, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """A capture of ``scene``, and the same with its haze, blur and noise but no flare.

    Both are B x 3 x H x W in [0, 1], after ``curve``.
    """
    signal = panel.expose(scene)
    signal += panel.noise.on_rgb(signal, generator, curve.white)
    ceiling = curve.ceiling / panel.transmittance.mean()
    tamed = tame_lights(scene, ceiling)
    excess = scene - tamed
    flare = _spread_nearby(excess, panel)
    # A small lamp at the ceiling would be blurred to grey, so it keeps some of its excess.
    lamps = tamed * (excess.amax(1, keepdim=True) / ceiling).clamp(max=0.7)
    lamps *= panel.transmittance[:, None, None]
    down, along = (gaussian_blurs(side, (0.7,))[0].to(scene.device) for side in scene.shape[2:])
    flare -= (down @ lamps @ along.T).minimum(flare.clamp(min=0))
    return curve(signal), curve(signal - flare)


def _spread_nearby(light: Tensor, panel: Panel) -> Tensor:
    sharp = convolve(panel.mix(light), panel.core)
    if (veil := panel.veil) is None:
        return sharp
    reach = _GLOW_REACH // veil.cell
    kernel = _middle(veil.vertical, reach).mT @ _middle(veil.horizontal, reach)
    haze = _HAZE_LEVEL * veil.cell**2 * (1 + veil.total())[:, None, None]
    glow = convolve(veil.to_cells(sharp), (kernel - haze).clamp(min=0))
    return veil.to_pixels(glow, sharp).add_(sharp)


def _middle(profiles: Tensor, reach: int) -> Tensor:
    centre = profiles.shape[-1] // 2
    return profiles[..., max(centre - reach, 0) : centre + reach + 1]
