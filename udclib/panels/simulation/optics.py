"""A display's PSF from the layout of its pixels, by Fourier optics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.panels.convolution import fast_length

_PUPIL_SAMPLES = 1024
_MAX_CELLS = 256  # across the aperture, so that each is sampled at least four times


@dataclass(frozen=True)
class Camera:
    """The camera behind the display. Lengths are in metres.

    The defaults are those of Yang and Sankaranarayanan (ICCP 2021).

    Attributes:
        aperture: The diameter of the round pupil.
        wavelengths: For red, green and blue: the wavelengths that are averaged.
    """

    focal_length: float = 10e-3
    aperture: float = 4e-3
    pixel_size: float = 2e-6
    wavelengths: tuple[Sequence[float], ...] = ((610e-9,), (530e-9,), (470e-9,))


def layout_psf(
    layout: Tensor,
    pitch: float | tuple[float, float],
    camera: Camera | None = None,
    size: int = 513,
) -> Tensor:
    """The PSF ``|FT(aperture * layout)| ** 2`` at each wavelength, gathered into sensor pixels.

    Diffraction orders lie ``wavelength * focal_length / pitch`` apart. Each channel sums to the
    share of light that the display passes, less what falls outside ``size``.

    :param layout: h x w, the share of the light's amplitude (0 to 1) that passes at each point of
        the cell that the display repeats.
    :param pitch: The cell's side in metres, or its height and width.
    :param size: The result's side in pixels; odd.
    :return: 3 x ``size`` x ``size``; `panel_from_psf` makes a panel of it.
    """
    camera = camera or Camera()
    pitches = (pitch, pitch) if isinstance(pitch, int | float) else pitch
    _check(layout, pitches, camera, size)
    # A whole number of samples in each cell keeps the pattern exactly periodic.
    counts = [round(_PUPIL_SAMPLES * side / camera.aperture) for side in pitches]
    steps = [side / count for side, count in zip(pitches, counts, strict=True)]
    fine = [4 * count for count in counts]
    cell = F.interpolate(layout[None, None].float().cpu(), fine, mode="nearest-exact")
    cell = F.avg_pool2d(cell, 4)[0, 0]
    rows, columns = (torch.arange(math.ceil(camera.aperture / step)) for step in steps)
    y, x = (
        (index + 0.5) * step / camera.aperture - 0.5
        for index, step in zip((rows, columns), steps, strict=True)
    )
    pupil = cell[rows[:, None] % counts[0], columns % counts[1]] * (y[:, None] ** 2 + x**2 <= 0.25)

    # The pattern in spatial frequency is the same at every wavelength; only its scale differs.
    lengths = [fast_length(2 * side) for side in pupil.shape]
    power = torch.fft.fftshift(torch.fft.fft2(pupil, lengths).abs().square())
    power *= float(layout.float().square().mean()) / power.sum()

    def at(wavelength: float) -> Tensor:
        pixels_per_frequency = wavelength * camera.focal_length / camera.pixel_size
        down, along = (
            _overlaps(size, length, pixels_per_frequency / (length * step))
            for length, step in zip(lengths, steps, strict=True)
        )
        return down @ power @ along.T

    return torch.stack([torch.stack([*map(at, band)]).mean(0) for band in camera.wavelengths])


def _overlaps(pixels: int, bins: int, bin_width: float) -> Tensor:
    """The share of each frequency bin that falls on each pixel, pixels x bins."""
    edges = torch.arange(pixels + 1.0)[:, None] - pixels / 2
    starts = torch.arange(bins) - bins // 2 - 0.5
    return (edges / bin_width - starts).clamp(0, 1).diff(dim=0)


def _check(layout: Tensor, pitches: tuple[float, float], camera: Camera, size: int) -> None:
    if layout.ndim != 2 or not (((layout >= 0) & (layout <= 1)).all() and layout.any()):
        raise UDCError("A layout is h x w, with values from 0 to 1 that are not all 0.")
    if len(camera.wavelengths) != 3 or not all(len(band) for band in camera.wavelengths):
        raise UDCError("A camera needs wavelengths for each of red, green and blue.")
    if not all(1e-7 < wavelength < 1e-5 for band in camera.wavelengths for wavelength in band):
        raise UDCError("Wavelengths are in metres, such as 530e-9.")
    if not min(camera.focal_length, camera.aperture, camera.pixel_size) > 0:
        raise UDCError("A camera's focal length, aperture and pixel size must be positive.")
    if not all(camera.aperture / _MAX_CELLS <= side <= camera.aperture for side in pitches):
        raise UDCError(
            f"The pitch is in metres, from 1/{_MAX_CELLS} of the aperture to all of it "
            f"({camera.aperture:g}), not {pitches[0]:g} x {pitches[1]:g}."
        )
    if size not in range(1, 2050, 2):
        raise UDCError(f"The PSF's size must be odd and at most 2049, not {size}.")
