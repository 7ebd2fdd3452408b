"""What a calibration found."""

import os
from dataclasses import dataclass

from torch import Tensor

from udclib.datasets import Pair
from udclib.panels.calibration.figure import draw_calibration
from udclib.panels.calibration.spectra import NoiseSample
from udclib.panels.panel import Panel

_POOR_FIT = 6  # dB below what noise allows
_GOOD_FIT = 42  # dB, however little noise there is


@dataclass(frozen=True, eq=False)
class Calibration:
    """A measured panel, with scores (PSNR in dB, on the stored values) on pixels that it never saw.

    Attributes:
        panel: The panel.
        prediction_psnr: The simulated capture, without noise, against the real one.
        noise_psnr: The same figure for a perfect fit, which noise alone would limit.
        input_psnr: The capture against the ground truth.
        restored_psnr: The pre-compensated capture against the ground truth.
        pairs: The pairs that were used, aligned and with their encoding.
        held_out: For each pair, the pixels that were scored (H x W, boolean).
        residuals: For each pair, the capture less its prediction, at a reduced size.
        noise_samples: The noise that was measured, by brightness.
        gaps: The parts of the panel that the scenes left to the priors, each with what to shoot.
    """

    panel: Panel
    prediction_psnr: float
    noise_psnr: float
    input_psnr: float
    restored_psnr: float
    pairs: tuple[Pair, ...]
    held_out: tuple[Tensor, ...]
    residuals: tuple[Tensor, ...]
    noise_samples: tuple[NoiseSample, ...]
    gaps: tuple[str, ...] = ()

    def summary(self) -> str:
        """The main figures, as a few lines of text."""
        panel = self.panel
        transmittance = ", ".join(f"{share:.2f}" for share in panel.transmittance.tolist())
        in_core = float((panel.narrowed.core.sum((1, 2)) / panel.transmittance).mean())
        text = (
            f"Encoding: {panel.encoding}. Transmittance (R, G, B): {transmittance}; "
            f"{in_core:.0%} of it is in the PSF's core.\n"
            f"On held-out pixels the panel predicts the captures to {self.prediction_psnr:.2f} dB "
            f"(noise alone allows {self.noise_psnr:.2f} dB).\n"
            f"Undoing it, with no network, takes those pixels from {self.input_psnr:.2f} dB "
            f"to {self.restored_psnr:.2f} dB."
        )
        if self.prediction_psnr < min(self.noise_psnr - _POOR_FIT, _GOOD_FIT):
            text += (
                "\nThe fit is poor. Look for clipping or a tone curve in the captures, "
                "or for haze from light outside the frame."
            )
        if self.gaps:
            text += "\nThe pairs leave these parts open. `udclib chart` writes a scene for them."
            text += "".join(f"\n- {gap}" for gap in self.gaps)
        return text

    def draw(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a PNG of the PSF, the frequency response, the noise and the residual."""
        draw_calibration(self.panel, self.noise_samples, self.residuals, path, overwrite)
