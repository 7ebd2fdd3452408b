"""The regularised inverse of a panel's linear part, as three stages."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.panels.bending import softness
from udclib.panels.inverse.deblurring import apply_filter, design_filter
from udclib.panels.inverse.deconvolver import deconvolve
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.inverse.denoising import noise_by_octave, remove_noise
from udclib.panels.inverse.stages import Stages
from udclib.panels.panel import Panel, add_levels

_HAZE_TOLERANCE = 3e-3  # of the first guess's error
_MAX_ITERATIONS = 24


class Precompensation(Stages):
    """The stages that undo a panel: its fixed patterns, its veil and its core, in that order.

    A frame of another size than the panel's is taken to be a crop: it gets everything but the
    fixed patterns. `udclib.restore` fits other frames to the panel's first. The module exports
    at any size.

    :param panel: What is known of the panel, if anything is.
    :param dehazer: Estimates the veil from each frame, in place of the panel's.
    """

    def __init__(self, panel: Panel | None, dehazer: Dehazer | None = None) -> None:
        if panel is None and dehazer is None:
            raise UDCError("Pre-compensation needs a panel, a dehazer or both.")
        stages: list[nn.Module] = [] if dehazer is None else [dehazer]
        if panel is not None:
            if dehazer is not None:
                stages.append(CoreRemover(panel, holds_veil_light=True))
            elif panel.encoding == "reinhard" and panel.filter_reach is not None:
                stages = [Deconvolver(panel)]
            else:
                stages = [] if panel.narrowed.veil is None else [VeilRemover(panel)]
                stages.append(CoreRemover(panel))
            if panel.patterns is not None or any(panel.offset):
                stages.insert(0, PatternRemover(panel))
        super().__init__(stages)


@dataclass(frozen=True)
class NoArguments:
    """The config of a stage that needs only its panel."""


class PanelStage(nn.Module):
    """A stage that is built from a panel. A checkpoint stores the panel once for all of them."""

    Config: type = NoArguments
    config: object = NoArguments()

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.panel, self._copies = panel, {panel.core.device: panel.narrowed}

    def panel_beside(self, image: Tensor) -> Panel:
        """The panel as it is undone, on ``image``'s device."""
        if image.device not in self._copies:
            self._copies[image.device] = self.panel.narrowed.to(image.device)
        return self._copies[image.device]


def panel_of(stages: Iterable[nn.Module]) -> Panel | None:
    """The panel that ``stages`` are built from, if any is."""
    return next((stage.panel for stage in stages if isinstance(stage, PanelStage)), None)


class PatternRemover(PanelStage):
    """Takes out the level of black and, from whole frames, shading, stray light and hot pixels."""

    def forward(self, capture: Tensor) -> Tensor:
        panel = self.panel_beside(capture)
        light = add_levels(capture, panel.offset, -1)
        whole = _is_whole_frame(light, panel)
        if panel.patterns is None or whole is False:
            return light
        if whole is True:
            return panel.patterns.remove(light)
        # Both resizes change nothing if the size is the panel's; otherwise the result is dropped.
        removed = panel.patterns.remove(F.interpolate(light, panel.frame_size))
        return torch.where(torch.as_tensor(whole), F.interpolate(removed, light.shape[-2:]), light)


@dataclass(frozen=True)
class CoreRemoverConfig:
    """The arguments of :class:`CoreRemover`, beside the panel."""

    holds_veil_light: bool = False


class CoreRemover(PanelStage):
    """Undoes the blur near the PSF's centre, the crosstalk and the loss of light.

    If the panel ``follows_noise``, it then shrinks the noise by as much as the frame has.

    :param holds_veil_light: The frames come from a dehazer, which puts the veil's light back into
        the picture, so that less is missing.
    """

    Config = CoreRemoverConfig
    taps: Tensor
    noise: Tensor | None

    def __init__(self, panel: Panel, holds_veil_light: bool = False) -> None:
        super().__init__(panel)
        self.config, on_host = CoreRemoverConfig(holds_veil_light), panel.narrowed.to("cpu")
        taps = design_filter(on_host)
        if holds_veil_light:
            taps *= (on_host.core.sum((1, 2)) / on_host.transmittance)[:, None, None]
        self.register_buffer("taps", taps, persistent=False)
        noise = noise_by_octave(on_host, taps) if panel.follows_noise else None
        self.register_buffer("noise", noise, persistent=False)

    def forward(self, light: Tensor) -> Tensor:
        if self.noise is None:
            return apply_filter(light, self.taps.float())
        return remove_noise(apply_filter(light, self.taps.float()), self.noise.float())


class Deconvolver(PanelStage):
    """Undoes the veil and a wide core together, in frames whose lamps are not clipped."""

    def forward(self, light: Tensor) -> Tensor:
        return deconvolve(light, self.panel.to(light.device), _is_whole_frame(light, self.panel))


def estimates_veil(stages: Iterable[nn.Module]) -> bool:
    """Whether a panel's ``stages`` leave its veil to a dehazer, which suits frames of any size."""
    return any(isinstance(s, CoreRemover) and s.config == CoreRemoverConfig(True) for s in stages)


class VeilRemover(PanelStage):
    """Solves ``sharp + haze(sharp) = light`` on the veil's cells, by Chebyshev iteration."""

    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self._response_range = _response_range(panel.narrowed.to("cpu"))

    def forward(self, light: Tensor) -> Tensor:
        panel = self.panel_beside(light)
        if panel.veil is None:
            return light
        target = panel.veil.to_cells(light).contiguous()
        haze = panel.haze(target, _is_whole_frame(light, panel))
        low, high = self._response_range
        centre, radius = (high + low) / 2, (high - low) / 2
        rate = (math.sqrt(high / low) - 1) / (math.sqrt(high / low) + 1)
        iterations = min(math.ceil(math.log(_HAZE_TOLERANCE / 2, rate)), _MAX_ITERATIONS)

        sharp = target / (1 + haze(torch.ones_like(target[:1]))).clamp(min=low)
        step, ratio = torch.zeros_like(sharp), radius / centre
        for index in range(iterations):
            residual = target - sharp - _as_averaged(haze(sharp), panel.veil.cell)
            if index == 0:
                step = residual / centre
            else:
                previous, ratio = ratio, 1 / (2 * centre / radius - ratio)
                step = ratio * previous * step + 2 * ratio / radius * residual
            sharp = sharp + step
        change = panel.veil.to_pixels(-haze(sharp), light)
        # Writing into a cropped view would export as a scatter.
        return change + light if torch.compiler.is_exporting() else change.add_(light)


def _as_averaged(cells: Tensor, cell: int) -> Tensor:
    """What interpolating cells to pixels and averaging them again does to the cells."""
    side = (cell**2 - cell % 2) / (8 * cell**2)
    padded = F.pad(cells, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., 1:-1, :].lerp((padded[..., :-2, :] + padded[..., 2:, :]) / 2, 2 * side)
    return rows[..., 1:-1].lerp((rows[..., :-2] + rows[..., 2:]) / 2, 2 * side)


def _response_range(panel: Panel) -> tuple[float, float]:
    """Bounds on the eigenvalues of one plus the veil."""
    if panel.veil is None:
        return 1.0, 1.0
    veil = panel.veil
    frequencies = torch.linspace(-1, 1, 129) ** 3 * math.pi  # dense near zero, where it varies
    spectra = []
    for profiles in (veil.vertical, veil.horizontal):
        offsets = torch.arange(profiles.shape[-1]) - profiles.shape[-1] // 2
        resampling = 1 - 2 * softness(panel.bend) * (1 - frequencies.cos()).clamp(max=1.2)
        waves = torch.exp(1j * offsets[:, None] * frequencies)
        spectra.append(profiles.to(torch.cfloat) @ waves * resampling)
    response = 1 + (spectra[0].mT @ spectra[1]).real
    low = min(max(response.min().item(), 0.25), 1.0)
    return 0.95 * low, 1.05 * max(response.max().item(), 1.0)


def _is_whole_frame(image: Tensor, panel: Panel) -> bool | Tensor:
    """Whether ``image`` has the panel's size. A graph of free size finds that out as it runs."""
    if panel.frame_size is None:
        return False
    if not torch.compiler.is_exporting() or all(type(side) is int for side in image.shape[-2:]):
        return image.shape[-2:] == panel.frame_size
    height, width = (torch.ones(side, device=image.device).sum() for side in image.shape[-2:])
    return (height == panel.frame_size[0]) & (width == panel.frame_size[1])
