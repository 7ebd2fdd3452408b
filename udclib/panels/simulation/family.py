"""Ranges of panels to draw from."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.panels.draws import Device, Draws, Interval, Midpoints, on_device
from udclib.panels.inverse.haze_evidence import gaussian_blurs
from udclib.panels.noise import Noise
from udclib.panels.panel import Panel
from udclib.panels.panel_file import read_panel
from udclib.panels.patterns import Patterns
from udclib.panels.simulation.diffraction import diffracted_light, random_cell, random_colours
from udclib.panels.veil import Veil

_WAVELENGTHS = torch.tensor([605, 530, 470]) / 530  # of red, green and blue, over green's
_MAX_CORE_REACH = 128
_TERM_SPREAD = 0.16
_TILT_SPREAD = 0.02
_RAY_BAND = 10  # pixels to each side of an axis


class PanelFamily(ABC):
    """A distribution of panels. `load_family` gives one for a profile's name or a panel file."""

    description: str

    def sample(self, generator: torch.Generator | None = None, device: Device = "cpu") -> Panel:
        """Draw a panel. Give a CPU generator: the panel is then the same on every device."""
        return self.draw(Draws.following(generator), device)

    def typical(self) -> Panel:
        """The panel in the middle of the family."""
        panel = self.draw(Midpoints(), "cpu")
        # Rounded to 16 bits, the core takes half the room in a checkpoint.
        return replace(panel, core=panel.core.half().float(), description=self.description)

    def at_scale(self, scale: Interval) -> "PanelFamily":
        """The same panels, with their lengths multiplied by a factor from ``scale`` instead."""
        raise UDCError("A measured panel has one scale. Only a range of panels can take another.")

    @abstractmethod
    def draw(self, draws: Draws, device: Device) -> Panel:
        """Build the panel that these random numbers choose."""


@dataclass
class MeasuredFamily(PanelFamily):
    """One measured panel, varied by about the error of its calibration."""

    panel: Panel
    _copies: dict[Device, Panel] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.description = self.panel.description

    def typical(self) -> Panel:
        return self.panel

    def draw(self, draws: Draws, device: Device) -> Panel:
        if device not in self._copies:
            self._copies[device] = self.panel.to(device)
        panel = self._copies[device]
        gains = on_device([draws.uniform(0.995, 1.005) for _ in range(3)], device)
        level = draws.uniform(0.85, 1.15)
        core = panel.core
        if panel.filter_reach is not None:
            saw_lamps = panel.encoding == "reinhard"
            core = core if saw_lamps or draws.chance(0.3) else _with_rays(core, draws)
            core = _speckled(core, draws)
        return replace(
            panel,
            core=_stretched(core, draws) * gains[:, None, None],
            veil=panel.veil and _rebalanced(panel.veil, panel.frame_size, draws),
            bend=panel.bend * draws.uniform(0.6, 1.4),
            noise=panel.noise.scaled(level**2, level),
        )


@dataclass
class MixedFamily(PanelFamily):
    """Several families, each with its weight. The first is the typical one."""

    members: tuple[tuple[float, PanelFamily], ...]
    description: str = ""

    def typical(self) -> Panel:
        return replace(self.members[0][1].typical(), description=self.description)

    def at_scale(self, scale: Interval) -> "MixedFamily":
        return replace(self, members=tuple((w, each.at_scale(scale)) for w, each in self.members))

    def draw(self, draws: Draws, device: Device) -> Panel:
        weights, families = zip(*self.members, strict=True)
        return draws.choices(families, weights)[0].draw(draws, device)


@dataclass(frozen=True)
class Shading:
    """Light falls off as ``exp(-sum(falloff * (position - centre) ** 2))`` in whole frames.

    Positions are (y, x), from -1 to 1 across frames of ``frame_size``. The brightest point's
    gain is ``peak``.
    """

    frame_size: tuple[int, int]
    falloff: tuple[float, float]
    centre: tuple[float, float] = (0.0, 0.0)
    peak: float = 1.0

    def patterns(self, strength: float = 1.0, device: Device = "cpu") -> Patterns:
        """The shading as a panel's fixed patterns, with the falloff times ``strength``."""
        positions = (torch.arange(64) + 0.5) / 32 - 1
        down, along = (
            torch.exp(-strength * falloff * (positions - centre) ** 2)
            for falloff, centre in zip(self.falloff, self.centre, strict=True)
        )
        flat = on_device(self.peak * torch.outer(down, along), device).expand(3, -1, -1)
        no_positions = flat.new_zeros(0, 2, dtype=torch.int32)
        return Patterns(flat, flat.new_zeros(3, 1, 1), no_positions, flat.new_zeros(0, 3))


@dataclass
class PanelRange(PanelFamily):
    """Panels made of a random pixel layout's diffraction, a veil and noise, each within a range.

    Lengths are in pixels, times ``scale``. Shares and angles are drawn uniformly, all else on a
    logarithmic scale. Each panel passes all of every colour, as it seems to once a phone has set
    its exposure and white balance: the light that was lost shows as noise.

    Attributes:
        scale: How finely the camera samples the PSF.
        blur: The standard deviation of each diffraction order.
        diffracted: The share of the core's light that lies outside the zeroth order.
        spacing: The distance between orders in green light.
        envelope: About the order whose strength is half that of the innermost. It sets the size
            of the layout's subpixels.
        elongation: The lattice's height over its width.
        angle: The lattice's rotation, in degrees.
        skew: How far each row of orders is shifted, in spacings; 0.5 is hexagonal.
        one_way: The chance of a panel of stripes, which diffracts along one axis only.
        scattered: The share of all light that lies in the veil.
        glow, haze, wash: The standard deviations of the veil's three round parts.
        arms: The length of the veil's cross.
        glow_weight, haze_weight, wash_weight, arms_weight: How those four share the veil.
        tint: The veil's strength in blue over that in red.
        shot: One over the electrons at full scale.
        read: The noise in the dark, over the shot noise at full scale.
        shading: The falloff towards the corners of a known frame.
    """

    scale: Interval = (1.0, 1.0)
    blur: Interval = (0.6, 1.2)
    diffracted: Interval = (0.2, 0.5)
    spacing: Interval = (5.0, 15.0)
    envelope: Interval = (0.8, 2.0)
    elongation: Interval = (0.8, 1.25)
    angle: Interval = (-3.0, 3.0)
    skew: Interval = (0.0, 0.0)
    one_way: float = 0.0
    scattered: Interval = (0.2, 0.5)
    glow: Interval = (12.0, 24.0)
    haze: Interval = (40.0, 100.0)
    wash: Interval = (200.0, 600.0)
    arms: Interval = (60.0, 200.0)
    glow_weight: Interval = (0.5, 1.5)
    haze_weight: Interval = (0.5, 1.5)
    wash_weight: Interval = (0.5, 1.5)
    arms_weight: Interval = (0.0, 0.5)
    tint: Interval = (0.9, 1.1)
    shot: Interval = (2e-5, 5e-4)
    read: Interval = (0.03, 0.15)
    shading: Shading | None = None
    description: str = ""

    def at_scale(self, scale: Interval) -> "PanelRange":
        return replace(self, scale=scale)

    def draw(self, draws: Draws, device: Device) -> Panel:
        scale = draws.log_uniform(*self.scale)
        veil, light = self._veil(draws, scale)
        core = self._core(draws, scale, device) / on_device(light, device)[:, None, None]
        veil = Veil(on_device(veil.vertical, device), on_device(veil.horizontal, device), veil.cell)
        shot = draws.log_uniform(*self.shot)
        read = math.sqrt(shot) * draws.log_uniform(*self.read)
        # White balance amplifies red and blue, and blue the more behind a yellowish panel.
        red, blue = draws.uniform(1.0, 1.8), draws.uniform(1.0, 2.2)
        noise = Noise((shot * red, shot, shot * blue), (read * red, read, read * blue))
        if self.shading is None:
            return Panel(core, veil, noise)
        patterns = self.shading.patterns(draws.uniform(0.85, 1.15), device)
        return Panel(core, veil, noise, frame_size=self.shading.frame_size, patterns=patterns)

    def _core(self, draws: Draws, scale: float, device: Device) -> Tensor:
        """The orders of a random layout as the lens shows them, each colour summing to 1."""
        spacing = scale * draws.log_uniform(*self.spacing)
        stretch = math.sqrt(draws.log_uniform(*self.elongation))
        shear = torch.tensor([[stretch, 0], [draws.uniform(*self.skew) / stretch, 1 / stretch]])
        lattice = spacing * _rotation(draws.uniform(*self.angle)) @ shear
        # An opening of the width w has its half power at the order 0.44 / w.
        feature = min(0.44 / draws.log_uniform(*self.envelope), 0.8)
        cell = random_cell(draws, feature, stripes=draws.chance(self.one_way))
        blur = scale * draws.log_uniform(*self.blur)
        reach = min(math.ceil(14 * spacing + 3 * blur), _MAX_CORE_REACH)
        diffracted = draws.uniform(*self.diffracted)
        core = diffracted * diffracted_light(cell, lattice, random_colours(draws), reach)
        core[:, reach, reach] += 1 - diffracted
        return _focused(on_device(core, device), blur, draws)

    def _veil(self, draws: Draws, scale: float) -> tuple[Veil, Tensor]:
        """The veil, and the light in it and the core together, per colour, for a core of 1."""
        terms = []
        for width, weight in (
            (self.glow, self.glow_weight),
            (self.haze, self.haze_weight),
            (self.wash, self.wash_weight),
        ):
            sigma, stretch = scale * draws.log_uniform(*width), draws.log_uniform(0.87, 1.15)
            terms.append((draws.uniform(*weight), sigma * stretch, sigma / stretch))
        glow = terms[0][1]
        cell = 8 if glow > 40 else 4 if glow > 14 else 2
        arms, upright = draws.uniform(*self.arms_weight), draws.uniform(0.2, 0.8)
        length, thickness = scale * draws.log_uniform(*self.arms), glow / 8
        for reach in (length / 2, length * 1.5):  # two lengths give a streak its long tail
            terms.append((arms * upright / 2, reach, thickness))
            terms.append((arms * (1 - upright) / 2, thickness, reach))
        table = torch.tensor(terms)
        scattered, tint = draws.uniform(*self.scattered), math.sqrt(draws.log_uniform(*self.tint))
        totals = scattered / (1 - scattered) * torch.tensor([1 / tint, 1, tint])
        # Diffraction spreads red further than blue, and scattering does not.
        widening = _WAVELENGTHS[:, None, None] ** draws.uniform(0, 0.6)
        weights = totals[:, None] * table[:, 0] / table[:, 0].sum()
        veil = Veil.from_gaussians(weights, table[:, 1:] * widening, cell)
        return veil, 1 + veil.total(self.shading.frame_size if self.shading else None)


@dataclass
class ProfileRange(PanelRange):
    """A range whose orders are a measured profile's: scaled, turned by ``angle``, and blurred.

    Attributes:
        profile: A measured profile, or a panel file. Its core is the whole PSF.
        saturation: By how much a camera's colour matrix deepens the orders' colours.
    """

    profile: str = ""
    saturation: Interval = (1.2, 3.0)

    @functools.cached_property
    def _measured(self) -> Tensor:
        core = read_panel(self.profile).core
        return (core + core.flip(1, 2)) / 2  # the rest is the rig's shift, and the fit's noise

    def _core(self, draws: Draws, scale: float, device: Device) -> Tensor:
        side = round(self._measured.shape[-1] * scale) | 1
        core = F.interpolate(self._measured[None], side, mode="bilinear", antialias=True)
        # Files are stored turned and mirrored.
        core = core.mT if draws.chance(0.3) else core
        core = core.flip(3) if draws.chance(0.5) else core
        shape = [1, 3, *[min(side, 2 * _MAX_CORE_REACH + 1)] * 2]
        warp = F.pad(_rotation(draws.uniform(*self.angle)) * shape[-1] / side, (0, 1))
        grid = F.affine_grid(warp[None], shape, align_corners=False)
        core = F.grid_sample(core, grid, align_corners=False)[0]
        core = torch.lerp(core.mean(0), core, draws.uniform(*self.saturation))
        return _focused(on_device(core, device), draws.log_uniform(*self.blur), draws)


def _focused(orders: Tensor, blur: float, draws: Draws) -> Tensor:
    """The orders (3 x n x n) through a slightly astigmatic lens, each colour summing to 1."""
    sigmas = tuple(blur * draws.log_uniform(0.87, 1.15) + 0.15 for _ in "yx")
    down, along = on_device(gaussian_blurs(orders.shape[-1], sigmas), orders.device)
    core = (down @ orders @ along.T).clamp(min=0)
    return core / core.sum((1, 2), keepdim=True)


def _rotation(degrees: float) -> Tensor:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor([[cos, sin], [-sin, cos]])


def _stretched(core: Tensor, draws: Draws) -> Tensor:
    """The core a little wider or narrower, as it is in other parts of the frame."""
    # Calibration places far orders to a pixel or two. Further off, none would be removed.
    down, along = (1 + draws.uniform(-1, 1) * min(0.04, 3 / side) for side in core.shape[1:])
    warp = on_device(torch.tensor([[[along, 0, 0], [0, down, 0]]]), core.device)
    grid = F.affine_grid(warp, [1, *core.shape], align_corners=False)
    result = F.grid_sample(core[None], grid, "bicubic", align_corners=False)[0]
    return _with_light_of(core, result)


def _with_rays(core: Tensor, draws: Draws) -> Tensor:
    """A wide core whose light along the axes is gathered into thin rays, as wires throw them.

    Pairs without lamps show such rays only as bands, far from the centre.
    """
    if min(core.shape[1:]) < 8 * _RAY_BAND:
        return core
    across = torch.arange(-_RAY_BAND, _RAY_BAND + 1, device=core.device)[:, None]
    for _ in "yx":
        middle, width = core.shape[1] // 2, core.shape[2]
        far = (torch.arange(width, device=core.device) - width // 2).abs() / _RAY_BAND - 2
        rows = core[:, middle - _RAY_BAND : middle + _RAY_BAND + 1]
        band = (rows - rows.amin(1, keepdim=True)) * far.clamp(0, 1)
        ray = (-0.5 * (across / draws.uniform(0.5, 1.3)) ** 2).softmax(0) * band.sum(1, True)
        core = (core + F.pad(ray - band, (0, 0, *[middle - _RAY_BAND] * 2))).mT
    return core


def _speckled(core: Tensor, draws: Draws) -> Tensor:
    """A wide core with the grain that calibration smooths out of the faint, far orders."""
    generator, logs = torch.Generator().manual_seed(draws.randint(0, 2**31)), torch.zeros(())
    for cell, strength in ((2, draws.uniform(0.1, 0.9)), (12, draws.uniform(0, 0.2))):
        noise = torch.randn(
            1, 4, *(side // cell + 1 for side in core.shape[1:]), generator=generator
        )
        noise = F.interpolate(noise[:, :1] + noise[:, 1:] / 2, core.shape[1:], mode="bilinear")[0]
        logs = logs + strength * (noise + noise.flip(1, 2)) / 2**0.5
    rows, columns = (torch.arange(side) - side // 2.0 for side in core.shape[1:])
    share = (torch.hypot(rows[:, None], columns) / 12 - 0.3).clamp(0, 1)
    factors = 1 + share * (logs.exp() / logs.exp().mean((1, 2), keepdim=True) - 1)
    return _with_light_of(core, core * on_device(factors, core.device))


def _with_light_of(core: Tensor, varied: Tensor) -> Tensor:
    """``varied``, scaled to pass as much of each colour as ``core``."""
    return varied * (core.sum((1, 2)) / varied.sum((1, 2)))[:, None, None]


def _rebalanced(veil: Veil, frame: tuple[int, int] | None, draws: Draws) -> Veil:
    """The veil with some light moved between its terms and its sides, and 1 % more or less."""
    terms = veil.vertical.shape[1]
    factors = on_device([draws.gauss(1, _TERM_SPREAD) for _ in range(terms)], veil.vertical.device)
    tilted = []
    for profiles in (veil.vertical * factors[:, None], veil.horizontal):
        offsets = torch.arange(profiles.shape[2], device=profiles.device) - profiles.shape[2] // 2
        tilted.append(profiles * (1 + draws.gauss(0, _TILT_SPREAD) * (offsets / 8).tanh()))
    varied = Veil(tilted[0], tilted[1], veil.cell)
    # What was measured is the light that lands within the frame.
    scale = (veil.total(frame) / varied.total(frame)).nan_to_num(1).clamp(0.5, 2)
    scale = scale * draws.uniform(0.99, 1.01)
    return replace(varied, vertical=varied.vertical * scale[:, None, None])
