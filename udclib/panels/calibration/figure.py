"""The picture of a calibration."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import import_extra
from udclib.panels.calibration.spectra import NOISE_TILE, NoiseSample, noise_band
from udclib.panels.panel import Panel
from udclib.panels.report.figures import AXES, FREQUENCIES, mtf

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESIDUAL_GAIN = 20
_COLOURS = ("tab:red", "tab:green", "tab:blue")


def draw_calibration(
    panel: Panel,
    samples: Sequence[NoiseSample],
    residuals: Sequence[Tensor],
    path: str | os.PathLike[str],
    overwrite: bool,
) -> None:
    """Draw the panel beside what was measured."""
    refuse_existing(path, overwrite)
    figure = import_extra("matplotlib.figure", "plot").Figure(
        figsize=(15, 11), layout="constrained"
    )
    shown = [f"residual {index}" for index in range(len(residuals))]
    bottom = [name for name in shown for _ in range(6 // len(shown))]
    top, middle = ["core"] * 2 + ["veil"] * 4, ["response"] * 2 + ["noise"] * 2 + ["spectrum"] * 2
    axes = figure.subplot_mosaic([top, middle, bottom])
    _draw_kernel(axes["core"], panel.core, 1, 5, "PSF core")
    if panel.veil is not None:
        _draw_kernel(axes["veil"], panel.veil.kernel(), panel.veil.cell, 4, "Veil")
    _draw_response(axes["response"], panel)
    _draw_noise(axes["noise"], axes["spectrum"], panel, samples)
    for name, residual in zip(shown, residuals, strict=True):
        axes[name].imshow((0.5 + RESIDUAL_GAIN * residual).clamp(0, 1).permute(1, 2, 0).numpy())
        axes[name].set(title=f"Capture less prediction, x{RESIDUAL_GAIN}", xticks=[], yticks=[])
    with atomic_file(path) as draft:
        figure.savefig(draft, format="png", dpi=100)


def _draw_kernel(axes: "Axes", kernel: Tensor, cell: int, decades: float, title: str) -> None:
    levels = (kernel / kernel.max().clamp(min=1e-12)).clamp(min=1e-12).log10() / decades + 1
    y, x = (side * cell / 2 for side in kernel.shape[1:])
    axes.imshow(levels.clamp(0, 1).permute(1, 2, 0).numpy(), extent=(-x, x, y, -y))
    axes.set(title=f"{title} (logarithmic, {decades} decades)", xlabel="pixels")


def _draw_response(axes: "Axes", panel: Panel) -> None:
    for name, curves, style in zip(AXES, mtf(panel), ("-", "--"), strict=True):
        for curve, colour in zip(curves, _COLOURS, strict=True):
            label = name if colour == _COLOURS[1] else None
            axes.plot(FREQUENCIES, curve, style, color=colour, label=label)
    axes.set(title="MTF", xlabel="cycles a pixel", ylim=(0, None))
    axes.legend()


def _draw_noise(
    curve: "Axes", spectrum: "Axes", panel: Panel, samples: Sequence[NoiseSample]
) -> None:
    levels = torch.stack([sample.level for sample in samples])
    measured = torch.stack([sample.spectrum for sample in samples]).diagonal(0, 3, 4)
    model = torch.stack([panel.noise.spectrum(level, NOISE_TILE) for level in levels]).diagonal(
        0, 3, 4
    )
    steps = torch.arange(2, NOISE_TILE // 2 + 1)
    for power, style in ((measured, "o"), (model, "-")):
        by_level = power[:, noise_band()].mean(1).sqrt() * 255
        by_frequency = (power[:, 0, steps] + power[:, steps, 0]).mean(0).div(2).sqrt() * 255
        for channel, colour in enumerate(_COLOURS):
            order = levels[:, channel].argsort()
            curve.plot(levels[order, channel], by_level[order, channel], style, color=colour)
            spectrum.plot(steps / NOISE_TILE, by_frequency[:, channel], style, color=colour)
    curve.set(title="Noise: measured (dots), simulated (lines)", xlabel="linear level")
    spectrum.set(title="Noise spectrum", xlabel="cycles a pixel")
    for axes in (curve, spectrum):
        axes.set(ylabel="amplitude, in 1/255", ylim=(0, None))
