"""The power spectrum of the scenes that a camera sees, which tells signal from noise."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from udclib.schema import Range

FREQUENCIES = (1 / 64, 1 / 32, 1 / 16, 1 / 11, 1 / 8, 1 / 5.7, 1 / 4, 1 / 2.8, 1 / 2)
# Rows: brightness, red against blue, green against both.
OPPONENTS = torch.nn.functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))

Powers = Annotated[tuple[Annotated[float, Range(1e-12, 1e4)], ...], Range(9, 9)]


@dataclass(frozen=True)
class Detail:
    """Power in linear light at nine frequencies from 1/64 to 1/2 cycles a pixel, in all directions.

    The default is a power law of the strength of ordinary photos.

    Attributes:
        brightness: The power of the three channels' common part.
        colour: The power of each of the two differences between channels.
        level: The scenes' mean level.
    """

    brightness: Powers = tuple(2e-4 * frequency**-2.4 for frequency in FREQUENCIES)
    colour: Powers = tuple(1e-6 * frequency**-2.8 for frequency in FREQUENCIES)
    level: Annotated[float, Range(0, 100)] = 0.2

    def spectrum(self, size: int) -> Tensor:
        """The RGB cross-spectrum on a size x size FFT grid: size x size x 3 x 3."""
        radius = np.log(radial_frequencies(size).clamp(min=1e-6).numpy())
        curves = (self.brightness, self.colour, self.colour)
        powers = np.stack([np.interp(radius, np.log(FREQUENCIES), np.log(c)) for c in curves], -1)
        return (OPPONENTS.T * torch.from_numpy(powers).float().exp()[..., None, :]) @ OPPONENTS


def radial_frequencies(size: int) -> Tensor:
    """The distance from zero, in cycles a pixel, of each point of a size x size FFT grid."""
    frequencies = torch.fft.fftfreq(size)
    return torch.hypot(frequencies[:, None], frequencies)
