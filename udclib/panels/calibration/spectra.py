"""Fit the noise and the scenes' detail, from the spectra of small tiles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from udclib.panels.calibration.frames import Frame
from udclib.panels.detail import FREQUENCIES, OPPONENTS, Detail, radial_frequencies
from udclib.panels.noise import Noise

NOISE_TILE = 16
_DETAIL_TILE = 64
_LEVELS = 6


@dataclass(frozen=True)
class NoiseSample:
    """Quiet tiles of one brightness: their mean colour (3) and cross-spectrum (n x n x 3 x 3)."""

    level: Tensor
    spectrum: Tensor


def sample_noise(frames: Sequence[Frame]) -> list[NoiseSample]:
    """Measure the residual where the prediction (each frame's ``scene``) has the least detail."""
    residual = _tiles([(f.capture - f.scene, f.weight) for f in frames], NOISE_TILE)
    signal = _tiles([(f.scene, f.weight) for f in frames], NOISE_TILE)
    levels, texture = signal.mean((2, 3)), signal.std((2, 3)).sum(1)
    samples = []
    for group in levels.sum(1).argsort().chunk(_LEVELS):
        quiet = group[texture[group].argsort()[: len(group) // 3 + 1]]
        samples.append(NoiseSample(levels[quiet].mean(0), _cross_spectrum(residual[quiet])))
    return samples


def noise_band() -> Tensor:
    """The frequencies of a tile at which noise is measured. Lower down, misfit hides it."""
    return radial_frequencies(NOISE_TILE) > 0.1


def fit_noise(samples: Sequence[NoiseSample], gains: Sequence[float]) -> Noise:
    """The shot noise, read noise and demosaicing whose spectra are closest to the samples'.

    ``gains`` were applied to the colours after demosaicing. The result includes them.
    """
    from scipy import optimize

    fine, fits, gain = noise_band(), [], torch.tensor(gains)
    for demosaicer in itertools.product([step / 10 for step in range(11)], (False, True)):
        silent = Noise((0, 0, 0), (0, 0, 0), *demosaicer)
        units = silent.unit_spectra(NOISE_TILE)[:, fine] * gain.outer(gain)
        units = units.flatten(1) / gain[:, None] ** 2
        rows, targets = [], []
        for sample in samples:
            measured = sample.spectrum[fine].flatten()
            scale = measured.norm() + 1e-20
            rows.append(torch.cat([units * sample.level[:, None], units]).T / scale)
            targets.append(measured / scale)
        weights, error = optimize.nnls(torch.cat(rows).numpy(), torch.cat(targets).numpy())
        fits.append((error, demosaicer, np.minimum(weights, 1).tolist()))
    _, demosaicer, (r, g, b, dark_r, dark_g, dark_b) = min(fits)
    return Noise((r, g, b), (dark_r**0.5, dark_g**0.5, dark_b**0.5), *demosaicer)


def fit_detail(frames: Sequence[Frame]) -> Detail:
    """The scenes' spectrum, averaged over all directions, without what is above white."""
    side = min(_DETAIL_TILE, *(min(frame.size) // 2 for frame in frames))
    tiles = _tiles([(frame.scene, frame.weight) for frame in frames], side).clamp(max=1)
    if not len(tiles):
        return Detail()
    power = (OPPONENTS @ _cross_spectrum(tiles) @ OPPONENTS.T).diagonal(0, 2, 3).clamp(1e-11, 1e3)
    octaves = (
        radial_frequencies(side).clamp(min=1e-9)[..., None].log2()
        - torch.tensor(FREQUENCIES).log2()
    )
    rings = torch.softmax(-0.5 * (octaves.flatten(0, 1) / 0.15) ** 2, dim=0)
    brightness, first, second = (rings.T @ power.flatten(0, 1)).T
    colour = (first + second) / 2
    return Detail(tuple(brightness.tolist()), tuple(colour.tolist()), max(tiles.mean().item(), 0))


def fit_misfit(frames: Sequence[Frame], noise: Noise, detail: Detail, gain: float) -> float:
    """The error of the predictions (each ``scene``) in fine detail that noise does not explain.

    It is measured at an eighth of a cycle a pixel, against the detail that a clear panel of
    this ``gain`` would pass.
    """
    residuals = _tiles([(f.capture - f.scene, f.weight) for f in frames], NOISE_TILE)
    level = torch.stack([frame.scene.mean((0, 2, 3)) for frame in frames]).mean(0)
    ring = (radial_frequencies(NOISE_TILE) - 1 / 8).abs() < 0.02
    found, expected = (
        OPPONENTS[0] @ spectrum[ring].mean(0) @ OPPONENTS[0]
        for spectrum in (
            _cross_spectrum(residuals[:: len(residuals) // 4000 + 1]),
            noise.spectrum(level, NOISE_TILE),
        )
    )
    signal = gain**2 * detail.brightness[FREQUENCIES.index(1 / 8)]
    return float(((found - 2 * expected).clamp(min=0) / signal).sqrt())


def _tiles(images: Sequence[tuple[Tensor, Tensor]], side: int) -> Tensor:
    """Cut images into N x 3 x side x side tiles, keeping those that their weights cover."""
    tiles = []
    for image, weight in images:
        height, width = (length // side * side for length in image.shape[-2:])
        both = torch.cat([image, weight], 1)[0, :, :height, :width]
        cut = rearrange(both, "c (h y) (w x) -> (h w) c y x", y=side, x=side)
        tiles.append(cut[cut[:, 3].amin((1, 2)) > 0, :3])
    return torch.cat(tiles)


def _cross_spectrum(tiles: Tensor) -> Tensor:
    taper = torch.hann_window(tiles.shape[-1])
    window = torch.outer(taper, taper)
    spectra = torch.fft.fft2((tiles - tiles.mean((2, 3), keepdim=True)) * window / window.norm())
    return torch.einsum("niyx,njyx->yxij", spectra, spectra.conj()).real / len(tiles)
