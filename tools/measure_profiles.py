"""Measure the built-in ``toled`` and ``poled`` profiles from the pairs in ``$UDCLIB_DATA``."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import torch

import udclib.panels
from udclib.datasets import Pair, open_pairs

VALIDATION_PAIRS, VALIDATION_COLUMNS = ("walnuts", "pipes"), slice(1280, 1792)
DESCRIPTION = (
    "The {panel} panel of Zhou et al. (CVPR 2021; research only). Measured on two of that "
    "benchmark's pairs, {names}: the PSF, the colour crosstalk, the fixed patterns of its "
    "2048 x 1024 frames, and the noise. Assumed: that the PSF changes only smoothly across the "
    "frame, and that the picture on the monitor goes on beyond the frame as it is at its edges."
)


def without_validation(pair: Pair) -> Pair:
    mask = torch.ones(pair.lq.shape[1:], dtype=torch.bool)
    mask[:, VALIDATION_COLUMNS] = pair.name not in VALIDATION_PAIRS
    return replace(pair, mask=mask)


for name in sys.argv[1:] or ("toled", "poled"):
    pairs = open_pairs(Path(os.environ["UDCLIB_DATA"], "pairs", name))
    result = udclib.panels.calibrate(map(without_validation, pairs))
    print(result.summary())
    text = DESCRIPTION.format(panel=f"{name[0].upper()}-OLED", names=" and ".join(pairs.names))
    path = Path(udclib.panels.__file__).with_name("measured") / f"{name}.panel"
    replace(result.panel, description=text).save(path, overwrite=True)
