"""The regularised inverse of a panel's linear part."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.panels.bending import softness
from udclib.panels.inverse.deblurring import apply_filter, design_filter
from udclib.panels.inverse.dehazer import Dehazer
from udclib.panels.panel import Panel, add_levels

_HAZE_TOLERANCE = 3e-3  # of the first guess's error
_MAX_ITERATIONS = 24


class Precompensation(nn.Module):
    """Undo a panel's fixed patterns, veil and core, in linear light, on whole frames.

    A frame of another size than the panel's is taken to be a crop: it gets everything but the
    fixed patterns. The module exports at any size.

    :param panel: What is known of the panel, if anything is.
    :param dehazer: Estimates the veil from each frame, in place of the panel's. It is not trained
        with the module that holds it.
    """

    deblur: Tensor

    def __init__(self, panel: Panel | None, dehazer: Dehazer | None = None) -> None:
        super().__init__()
        if panel is None and dehazer is None:
            raise UDCError("Pre-compensation needs a panel, a dehazer or both.")
        self.panel = panel and panel.to("cpu")
        self.dehazer = dehazer and dehazer.requires_grad_(False).eval()
        if self.panel is None:
            return
        deblur = design_filter(self.panel)
        if dehazer is not None:  # which keeps the light that it takes out of the veil
            deblur *= (self.panel.core.sum((1, 2)) / self.panel.transmittance)[:, None, None]
        self.register_buffer("deblur", deblur, persistent=False)
        self._copies = {self.panel.core.device: self.panel}
        self._response_range = _response_range(self.panel)

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that the dehazer keeps its BatchNorm statistics."""
        return super().train(False)

    def forward(self, capture: Tensor) -> Tensor:
        """Restore B x 3 x H x W. The result is not clipped."""
        # Dehazing subtracts nearly equal values, which half precision cannot do.
        with torch.autocast(capture.device.type, enabled=False):
            if self.panel is None:
                assert self.dehazer is not None
                return self.dehazer(capture).to(capture.dtype)
            if capture.device not in self._copies:
                self._copies[capture.device] = self.panel.to(capture.device)
            return self._undo(self._copies[capture.device], capture.float()).to(capture.dtype)

    def _undo(self, panel: Panel, capture: Tensor) -> Tensor:
        light = add_levels(capture, panel.offset, -1)
        whole = _is_whole_frame(light, panel)
        if panel.patterns is not None and whole is not False:
            light = _remove_patterns(light, panel, whole)
        if self.dehazer is not None:
            light = self.dehazer(light)
        elif panel.veil is not None:
            light = self._remove_haze(light, panel, whole)
        return apply_filter(light, self.deblur.float())

    def _remove_haze(self, light: Tensor, panel: Panel, whole: bool | Tensor) -> Tensor:
        """Solve ``sharp + haze(sharp) = light`` on the cells, by Chebyshev iteration."""
        assert panel.veil is not None
        target = panel.veil.to_cells(light).contiguous()
        haze = panel.haze(target, whole)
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
        return panel.veil.to_pixels(-haze(sharp), light).add_(light)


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
    """Whether ``image`` has the panel's size. An exported graph must find that out as it runs."""
    if panel.frame_size is None:
        return False
    if not torch.compiler.is_exporting():
        return image.shape[-2:] == panel.frame_size
    height, width = (torch.ones(side, device=image.device).sum() for side in image.shape[-2:])
    return (height == panel.frame_size[0]) & (width == panel.frame_size[1])


def _remove_patterns(light: Tensor, panel: Panel, whole: bool | Tensor) -> Tensor:
    assert panel.patterns is not None and panel.frame_size is not None
    if whole is True:
        return panel.patterns.remove(light)
    # Both resizes change nothing if the size is the panel's, and otherwise the result is dropped.
    removed = panel.patterns.remove(F.interpolate(light, panel.frame_size))
    return torch.where(torch.as_tensor(whole), F.interpolate(removed, light.shape[-2:]), light)
