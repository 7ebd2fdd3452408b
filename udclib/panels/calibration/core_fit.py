"""Fit the PSF's core, one value a pixel, by least squares on the frames' fine detail."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.calibration.frames import (
    Frame,
    enlarge,
    local_mean,
    shrink,
    smooth,
    without_haze,
)
from udclib.panels.convolution import fast_length

_RIDGE = 0.05  # pulls far taps to zero where the scenes say nothing
_ROUNDS = 3


def fit_core(frames: Sequence[Frame], start: Tensor) -> Tensor:
    """Refine ``start`` (3 x n x n), so that it turns each frame's scene into its capture.

    The normal equations of a masked convolution are nearly Toeplitz. That matrix, which the FFT
    gives cheaply, is factored once, and a few rounds on the true residual remove its error.
    """
    radius = start.shape[-1] // 2
    problems = [_Problem(frame, radius) for frame in frames]
    lags = torch.stack([problem.autocorrelation for problem in problems]).sum(0).double()
    y, x = torch.cartesian_prod(*[torch.arange(-radius, radius + 1)] * 2).T
    gram = lags[:, y[:, None] - y + 2 * radius, x[:, None] - x + 2 * radius]
    ridge = _RIDGE * ((1 + torch.hypot(y.double(), x.double())) / start.sum((1, 2))[:, None]) ** 2
    ridge += 1e-6 * gram[:, :1, 0]
    factor = torch.linalg.cholesky(gram + torch.diag_embed(ridge))

    core = start
    for _ in range(_ROUNDS):
        slope = torch.stack([problem.slope(core) for problem in problems]).sum(0).flatten(1)
        step = torch.cholesky_solve((slope - ridge * core.flatten(1))[..., None], factor)
        core = core + step.view_as(core).float()
    return core


class _Problem:
    """One frame's share of the fit, in the Fourier domain."""

    def __init__(self, frame: Frame, radius: int) -> None:
        self.radius, self.size = radius, frame.size
        self.grid = fast_length(frame.size[0]), fast_length(frame.size[1])
        # A soft mask, since a hard edge would look like detail. It leaves out the frame's border.
        inner = F.pad(frame.weight[..., radius:-radius, radius:-radius], (radius,) * 4)
        soft = (2 * smooth(shrink(inner, 4), 1.5) - 1).clamp(min=0)
        self.weight = enlarge(soft, 4, frame.size)[0] * inner[0]
        everywhere = torch.ones_like(frame.weight)
        detail = without_haze(frame.scene, everywhere)[0]
        self.capture, self.mask = frame.capture, frame.weight
        self.scene = torch.fft.rfft2(frame.scene[0], self.grid)
        # Near the Nyquist frequency both images hold the Bayer grid's trace, which is not blur.
        down, along = torch.fft.fftfreq(self.grid[0])[:, None], torch.fft.rfftfreq(self.grid[1])
        trust = (torch.cos(torch.pi * down) * torch.cos(torch.pi * along)) ** 4
        power = torch.fft.rfft2(detail * self.weight, self.grid).abs().square()
        # Nor is the moire of a monitor, which shows as sharp peaks.
        coarse = shrink(power[None], 4)
        typical = local_mean(coarse.add(1e-9).log(), torch.ones_like(coarse), 8).exp()
        excess = (smooth(coarse, 1) / (3 * typical)).clamp(min=1)
        peaks = enlarge(excess, 4, (power.shape[1], power.shape[2]))[0]
        trust = trust / peaks.where(torch.hypot(down, along) > 0.15, 1)
        self.detail = torch.fft.rfft2(detail, self.grid).conj() * trust
        self.autocorrelation = self._lags(power * trust, 2 * radius)

    def slope(self, core: Tensor) -> Tensor:
        placed = F.pad(core, (0, self.grid[1] - core.shape[2], 0, self.grid[0] - core.shape[1]))
        response = torch.fft.rfft2(placed.roll((-self.radius, -self.radius), (1, 2)))
        blurred = torch.fft.irfft2(self.scene * response, self.grid)
        residual = self.capture - blurred[:, : self.size[0], : self.size[1]]
        weighted = without_haze(residual, self.mask)[0] * self.weight.square()
        return self._lags(torch.fft.rfft2(weighted, self.grid) * self.detail, self.radius)

    def _lags(self, spectrum: Tensor, reach: int) -> Tensor:
        lags = torch.arange(-reach, reach + 1)
        return torch.fft.irfft2(spectrum, self.grid)[:, lags % self.grid[0]][
            ..., lags % self.grid[1]
        ]
