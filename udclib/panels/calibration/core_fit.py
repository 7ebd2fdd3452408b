"""Fit the PSF's core, one value a pixel, to the frames' fine detail.

The normal equations of a masked convolution are nearly Toeplitz, so a step costs one small FFT,
however large the frames are. Going back to the true residual now and then removes their error.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.bending import Margins
from udclib.panels.calibration.frames import Frame, enlarge, local_mean, shrink, smooth
from udclib.panels.calibration.wings import Wings
from udclib.panels.convolution import continued, fast_length

# Within this radius taps are free, and may be negative: the references have a blur of their own.
_CENTRE = 5
_TAP_SPREAD = 0.03  # of the taps next to the peak, against the gain
_MISFIT = 1e-4  # however little noise there is, a tap is known no better than this allows
_BROAD = 1 / 50  # cycles a pixel; what is broader is left to the veil
_LEAST_TRUST = 0.02
_BLOCK = 8
_STEPS = (70, 40)


def fit_core(
    frames: Sequence[Frame], start: Tensor, peak: Tensor, surround: Margins | None
) -> Tensor:
    """Fit a core (3 x n x n) from its positive wings, ``start``, and its ``peak`` (3 x 1 x 1)."""
    radius, wings = start.shape[-1] // 2, Wings(start)
    problems = [_Problem(frame, radius, surround) for frame in frames if frame.weight.any()]
    size = fast_length(4 * radius + 1)
    middle = (slice(None), *[slice(radius - _CENTRE, radius + _CENTRE + 1)] * 2)
    y, x = torch.cartesian_prod(*[torch.arange(-_CENTRE, _CENTRE + 1)] * 2).T
    first = F.pad(peak, (_CENTRE,) * 4)
    centre, falling = first.clone(), (1 + torch.hypot(y.float(), x.float())) ** 4 / 16
    gain = peak[:, 0]

    for turn, steps in enumerate((0, *_STEPS)):
        anchor = _with_centre(wings.value(), centre)
        # The first two turns weigh the pixels: by their levels, then also by how well they fit.
        parts = [problem.slope(anchor, weigh=turn < 2, robust=turn > 0) for problem in problems]
        at_anchor = torch.stack(parts).sum(0)
        lags = torch.stack([problem.lags for problem in problems]).sum(0)
        gram = lags[:, y[:, None] - y + 2 * radius, x[:, None] - x + 2 * radius].double()
        ridge = falling * ((_TAP_SPREAD * gain) ** -2 + _MISFIT * gram[:, :1, 0].float())
        inverse = torch.linalg.inv(gram + ridge.diag_embed()).float()
        response = torch.fft.rfft2(lags, (size, size))

        def slope(
            values: Tensor,
            state: tuple[Tensor, ...] = (anchor, at_anchor, response, ridge, inverse),
        ) -> Tensor:
            """The derivative by the core. The centre takes a Newton step on the way."""
            anchor, at_anchor, response, ridge, inverse = state
            change = torch.fft.rfft2(_with_centre(values, centre) - anchor, (size, size))
            curved = torch.fft.irfft2(change * response, (size, size))
            whole = at_anchor + curved[:, 2 * radius : 4 * radius + 1, 2 * radius : 4 * radius + 1]
            pull = whole[middle].flatten(1) + ridge * (centre - first).flatten(1)
            centre.sub_((inverse @ pull[..., None]).view_as(centre))
            return whole

        slope(wings.value())
        wings.descend(slope, steps)
    return _with_centre(wings.value(), centre)


def _with_centre(wings: Tensor, centre: Tensor) -> Tensor:
    """The whole core."""
    return wings + F.pad(centre, (wings.shape[-1] // 2 - _CENTRE,) * 4)


class _Problem:
    """One frame's share of the fit, in the Fourier domain."""

    lags: Tensor  # the autocorrelation of the weighted detail, out to twice the radius

    def __init__(self, frame: Frame, radius: int, surround: Margins | None) -> None:
        self._frame, self._radius = frame, radius
        self._grid = [-(-(side + 2 * radius) // 128) * 128 for side in frame.size]
        # The scene is continued over the whole grid, and the frame then put in its corner.
        reach = [
            (length - side + 1) // 2 for length, side in zip(self._grid, frame.size, strict=True)
        ]
        scene = continued(frame.scene, (reach[0], reach[1]), surround)[0]
        scene = scene[:, : self._grid[0], : self._grid[1]].roll((-reach[0], -reach[1]), (1, 2))
        self._scene = torch.fft.rfft2(scene)
        # Lamps are left to a fit of their own: the weights around them are far from even.
        top = 5 * float(scene[:, ::8, ::8].mean()) + 1
        plain = self._scene if scene.max() <= top else torch.fft.rfft2(scene.clamp(max=top))
        down, along = torch.fft.fftfreq(self._grid[0])[:, None], torch.fft.rfftfreq(self._grid[1])
        squared = down**2 + along**2
        fine = squared / (squared + _BROAD**2)
        # Near the Nyquist frequency both images hold the Bayer grid's trace, which is not blur.
        trust = (torch.cos(torch.pi * down) * torch.cos(torch.pi * along)) ** 4
        self._band = fine * (trust + _LEAST_TRUST)
        # Nor is the moire of a monitor, which shows as sharp peaks.
        power = shrink((plain[1].real.square() + plain[1].imag.square())[None, None], 8)
        typical = local_mean(power.add(1e-9).log(), torch.ones_like(power), 6).exp()
        peaks = enlarge((power / (3 * typical)).clamp(min=1), 8, (len(down), len(along)))[0, 0]
        self._band /= peaks.where(squared > 0.15**2, 1)
        self._detail = self._cropped(plain * self._band.sqrt())
        self._probe = (plain * self._band).conj_physical()

    def slope(self, core: Tensor, weigh: bool, robust: bool) -> Tensor:
        """The derivative of the negative log-likelihood by ``core``."""
        placed = F.pad(core, (0, self._grid[1] - core.shape[2], 0, self._grid[0] - core.shape[1]))
        response = torch.fft.rfft2(placed.roll((-self._radius, -self._radius), (1, 2)))
        residual = self._cropped(response.mul_(self._scene)) - self._frame.capture[0]
        if weigh:
            self._weight = self._weights(residual, robust)
            spectrum = torch.fft.rfft2(self._detail * self._weight.sqrt(), self._grid)
            self.lags = self._correlation(spectrum * spectrum.conj(), 2 * self._radius)
        spectrum = torch.fft.rfft2(residual * self._weight, self._grid)
        if weigh:
            # The broad misfit is no noise: it is left out by squaring the band.
            band = self._band[::2, ::2] ** 2
            power = (spectrum[:, ::2, ::2].abs().square() * band).sum((1, 2)) / band.sum()
            self._noise = (power / (self._weight.sum() + 1e-9) + 1e-12)[:, None, None]
            self.lags /= self._noise
        return self._correlation(spectrum.mul_(self._probe), self._radius) / self._noise

    def _weights(self, residual: Tensor, robust: bool) -> Tensor:
        """Smooth weights, since a hard edge would look like detail. The border has none."""
        frame = self._frame
        inner = F.pad(shrink(frame.weight, _BLOCK).floor()[..., 1:-1, 1:-1], (1, 1, 1, 1))
        level = smooth(shrink(frame.capture, _BLOCK).mean(1, keepdim=True).clamp(min=0), 2)
        weight = 1 / (1 + level / (level.median() + 0.003))
        if robust and inner.any():
            energy = shrink(residual[None].square().mean(1, keepdim=True), _BLOCK)
            energy = local_mean(energy, inner, 1.5) * weight
            weight = weight / (1 + (energy / (6 * energy[inner > 0].median() + 1e-20)) ** 2).sqrt()
        soft = (2 * smooth(inner, 1) - 1).clamp(min=0) * inner
        return (enlarge(weight * soft, _BLOCK, frame.size) * frame.weight)[0]

    def _cropped(self, spectrum: Tensor) -> Tensor:
        height, width = self._frame.size
        return torch.fft.irfft2(spectrum, self._grid)[:, :height, :width]

    def _correlation(self, spectrum: Tensor, reach: int) -> Tensor:
        lags = torch.arange(-reach, reach + 1)
        rows = torch.fft.ifft(spectrum, dim=1)[:, lags % self._grid[0]]
        return torch.fft.irfft(rows, self._grid[1])[..., lags % self._grid[1]]
