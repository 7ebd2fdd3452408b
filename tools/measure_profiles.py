"""Measure the built-in profiles, or those named, from the pairs in ``$UDCLIB_DATA``."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import torch

import udclib.panels
from udclib.datasets import Pair, open_pairs
from udclib.panels import Panel
from udclib.panels.panel_file import MEASURED_PROFILES

VALIDATION_PAIRS, VALIDATION_COLUMNS = ("walnuts", "pipes"), slice(1280, 1792)
OLED = (
    "The {panel} panel of Zhou et al. (CVPR 2021; research only). Measured on two of that "
    "benchmark's pairs, {names}: the PSF, the colour crosstalk, the fixed patterns of its "
    "2048 x 1024 frames, and the noise. Assumed: that the PSF changes only smoothly across the "
    "frame, and that the picture on the monitor goes on beyond the frame as it is at its edges."
)
AXON20 = (
    "The PSF of a ZTE Axon 20, as measured by Feng et al. (DISCNet, CVPR 2021; research only, not "
    "for commercial use). Measured here on three simulated pairs of their SYNTH benchmark, which "
    "are HDR scenes convolved with it. Assumed, as in that benchmark: that the panel passes all "
    "light, that there is nearly no noise, and that all is dark beyond a frame of 800 x 800."
)


def without_validation(pair: Pair) -> Pair:
    mask = torch.ones(pair.lq.shape[1:], dtype=torch.bool)
    mask[:, VALIDATION_COLUMNS] = pair.name not in VALIDATION_PAIRS
    return replace(pair, mask=mask)


def as_axon20(panel: Panel) -> Panel:
    """SYNTH is a plain convolution, so all else that was fitted is the fit's own error."""
    return replace(panel, patterns=None, crosstalk=None, offset=(0, 0, 0), description=AXON20)


def measure(name: str) -> Panel:
    folder = "synth" if name == "axon20" else name
    pairs = open_pairs(Path(os.environ["UDCLIB_DATA"], "pairs", folder))
    result = udclib.panels.calibrate(map(without_validation, pairs))
    print(result.summary())
    if name == "axon20":
        return as_axon20(result.panel)
    text = OLED.format(panel=f"{name[0].upper()}-OLED", names=" and ".join(pairs.names))
    return replace(result.panel, description=text)


if __name__ == "__main__":
    for profile in sys.argv[1:] or MEASURED_PROFILES:
        path = Path(udclib.panels.__file__).with_name("measured") / f"{profile}.panel"
        measure(profile).save(path, overwrite=True)
