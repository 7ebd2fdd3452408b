"""A camera behind a display, in plain NumPy. It shares no code with udclib, nor its assumptions.

The PSF comes from wave optics at many wavelengths, and the lens blurs the references too. The
veil is no sum of Gaussians, the scene goes on beyond the frame, and the noise is Poisson's.
Images are H x W x 3, in linear light.
"""

import functools
from dataclasses import dataclass

import numpy as np
import tifffile

MARGIN = 128  # pixels by which a scene exceeds the frame on each side
REACH = 128  # of the diffraction pattern
WAVELENGTHS = np.linspace(420, 680, 27)
BANDS = (610, 535, 465)
WHITE_BALANCE = np.array([1.9, 1.0, 1.6])
_GRID, _SAMPLES_A_PIXEL = 1024, 3  # at 535 nm
_BLACK, _WHITE = 256, 16383


@functools.cache
def diffraction(pitch=None):
    """The PSF behind a lattice of this (y, x) pitch, in samples of the pupil; or of the lens."""
    y, x = np.mgrid[:_GRID, :_GRID] - _GRID // 2
    pupil = (np.hypot(y, x) < _GRID / 4).astype(float)
    if pitch:
        v, u = y % pitch[0] / pitch[0], x % pitch[1] / pitch[1]
        emitters = (np.hypot(v - 0.3, u - 0.3) < 0.19) | (abs(v - 0.7) + abs(u - 0.7) < 0.17)
        wires = (u > 0.92) | (v > 0.94)
        pupil = pupil * ~(emitters | wires)
    power = np.fft.fftshift(abs(np.fft.fft2(pupil)) ** 2)
    psf, edges = np.zeros((2 * REACH + 1, 2 * REACH + 1, 3)), np.arange(-REACH - 0.5, REACH + 1)
    for wavelength in WAVELENGTHS:
        places = edges[:, None] * _SAMPLES_A_PIXEL * 535 / wavelength
        overlap = np.diff((places - np.arange(_GRID) + _GRID // 2 + 0.5).clip(0, 1), axis=0)
        seen = np.exp(-0.5 * ((wavelength - np.array(BANDS)) / 24) ** 2)
        psf += (overlap @ power @ overlap.T)[..., None] * seen
    return psf / psf.sum((0, 1))


def convolve(image, kernel):
    """Convolve, with darkness beyond the image."""
    size = [
        -(-(a + b // 2) // 64) * 64 for a, b in zip(image.shape, kernel.shape[:2], strict=False)
    ]
    spectra = [np.fft.rfft2(part.astype("f4"), size, (0, 1)) for part in (image, kernel)]
    full = np.fft.irfft2(spectra[0] * spectra[1], size, (0, 1))
    return full[len(kernel) // 2 :, kernel.shape[1] // 2 :][: len(image), : image.shape[1]]


@dataclass(frozen=True)
class Rig:
    pitch: tuple[int, int] = (24, 32)
    transmittance: tuple[float, float, float] = (0.42, 0.38, 0.28)
    veil_share: float = 0.2
    veil_width: float = 45.0
    corner_loss: float = 0.24
    electrons: float = 12000.0  # at white, at the base gain
    read_noise: float = 3.0

    @property
    def spacing(self):
        """Of green's diffraction orders, down and along, in pixels."""
        return tuple(_GRID / _SAMPLES_A_PIXEL / side for side in self.pitch)

    def psf(self):
        radius = np.hypot(*np.mgrid[-2 * REACH : 2 * REACH + 1, -2 * REACH : 2 * REACH + 1])
        veil = (1 + (radius / self.veil_width) ** 2) ** -1.5 * (radius <= 2 * REACH)
        orders = np.pad(diffraction(self.pitch), ((REACH, REACH), (REACH, REACH), (0, 0)))
        whole = (1 - self.veil_share) * orders + self.veil_share * veil[..., None] / veil.sum()
        return whole * self.transmittance

    def through_display(self, scene):
        light = _framed(convolve(np.pad(scene, _BEYOND, "edge"), self.psf()), MARGIN + REACH)
        y, x = np.ogrid[-1 : 1 : len(light) * 1j, -1 : 1 : light.shape[1] * 1j]
        tangent = (0.6 * y**2 + 1.4 * x**2) / 2 * ((1 - self.corner_loss) ** -0.5 - 1)
        return light / (1 + tangent[..., None]) ** 2

    def mosaic(self, light, seed, gain=1):
        """What the RGGB sensor reads, in [0, 1]. ``gain`` is the ISO over the base ISO."""
        random, full = np.random.default_rng(seed), self.electrons / gain
        y, x = np.indices(light.shape[:2])
        sites = (light / WHITE_BALANCE)[y, x, y % 2 + x % 2].clip(0, 2)
        count = random.poisson(sites * full) + random.normal(0, self.read_noise, sites.shape)
        return (count / full).clip(0, 1).astype("f4")


_BEYOND = ((REACH, REACH), (REACH, REACH), (0, 0))


def without_display(scene):
    return _framed(convolve(scene, diffraction()), MARGIN)


def _framed(image, margin):
    return image[margin:-margin, margin:-margin]


def moved(scene, degrees=0.0, zoom=1.0, shift=(0.0, 0.0), tilt=0.0):
    """The scene as a camera sees it after it has moved, by cubic interpolation."""
    centre = (np.array(scene.shape[:2]) - 1) / 2
    y, x = np.indices(scene.shape[:2]) - centre[:, None, None]
    turned = (x + 1j * y) * np.exp(1j * np.radians(degrees)) / zoom / (1 + tilt * x / centre[1])
    rows, columns = turned.imag + centre[0] - shift[0], turned.real + centre[1] - shift[1]

    def taps(places, length):
        for step in range(-1, 3):
            index = np.floor(places).astype(int) + step
            d = abs(places - index)
            weight = np.where(d < 1, (1.4 * d - 2.4) * d * d + 1, -0.6 * (d - 1) * (d - 2) ** 2)
            yield index.clip(0, length - 1), weight[..., None].astype("f4")

    across = list(taps(columns, scene.shape[1]))
    return sum(a * b * scene[i, j] for i, a in taps(rows, len(scene)) for j, b in across).clip(0)


def dead_leaves(seed, size, largest=40):
    """Discs of all sizes. Small ones alone make a chart with one mean everywhere."""
    random, (height, width) = np.random.default_rng(seed), (side + 2 * MARGIN for side in size)
    scene = np.full((height, width, 3), 0.3, "f4")
    radii = random.uniform(largest**-2.0, 2.5**-2, height * width // 25) ** -0.5
    for radius in radii:
        row, column, reach = random.integers(height), random.integers(width), int(radius) + 1
        window = np.s_[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
        y, x = (np.arange(*part.indices(n)) for part, n in zip(window, scene.shape, strict=False))
        inside = np.hypot(y[:, None] - row, x - column) < radius
        scene[window][inside] = random.uniform(0.05, 0.6) * random.uniform(0.6, 1.4, 3)
    return scene


def from_photo(pixels, size):
    """An sRGB photo, mirrored outwards as far as it is too small, as a scene for this frame."""
    light = 0.9 * (pixels[..., :3] / np.float32(255)) ** 2.2
    wanted = [side + 2 * MARGIN for side in size]
    extra = [max(want - have, 0) // 2 + 1 for want, have in zip(wanted, light.shape, strict=False)]
    light = np.pad(light, ((extra[0],) * 2, (extra[1],) * 2, (0, 0)), "reflect")
    top, left = ((have - want) // 2 for want, have in zip(wanted, light.shape, strict=False))
    return light[top : top + wanted[0], left : left + wanted[1]]


def write_dng(path, mosaic):
    neutral = [part for gain in WHITE_BALANCE for part in (round(1e6 / gain), 10**6)]
    tags = [
        (50706, "B", 4, bytes((1, 4, 0, 0))),  # DNGVersion
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, bytes((0, 1, 1, 2))),  # CFAPattern
        (50714, "H", 1, _BLACK),
        (50717, "H", 1, _WHITE),
        (50728, "2I", 3, neutral),  # AsShotNeutral
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    levels = (mosaic * (_WHITE - _BLACK) + _BLACK).round().astype("u2")
    tifffile.imwrite(path, levels, photometric="cfa", extratags=tags)
