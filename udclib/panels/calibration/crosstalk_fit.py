"""Fit how the colours mix. A tinted panel narrows each filter's band, and so shifts its colour."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from udclib.panels.calibration.frames import Frame, local_mean, shrink
from udclib.panels.panel import Crosstalk, Panel

_CELL = 4
_BAND = (1.5, 10)  # sigmas in cells: finer detail is noisy, and coarser depends on the veil's fit
_RIDGE = 2e-4


def fit_crosstalk(panel: Panel, frames: Sequence[Frame]) -> Crosstalk:
    """Regress each channel of the captures on all of the scenes', blurred by that channel's PSF."""
    unmixed = replace(panel, crosstalk=None)
    moments = torch.zeros(3, 4, 4, dtype=torch.float64)
    for frame in frames:
        images = [unmixed.blur(frame.scene.roll(-turn, 1)) for turn in range(3)] + [frame.capture]
        cells = torch.cat([shrink(image, _CELL) for image in images])
        weight = shrink(frame.weight, _CELL).floor()
        band = local_mean(cells, weight, _BAND[0]) - local_mean(cells, weight, _BAND[1])
        moments += torch.einsum("icyx,jcyx->cij", band * weight, band)
    gram, right = moments[:, :3, :3], moments[:, :3, 3]
    # Grey scenes say nothing of the mixing, and then there is none.
    ridge = (_RIDGE * gram[:, :1, 0] + 1e-12) * torch.tensor([1e-3, 1, 1])
    shares = torch.linalg.solve(gram + ridge.diag_embed(), right)
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1e-6)
    others = shares[:, 1:].clamp(-0.3, 0.45)
    shares = torch.cat([1 - others.sum(1, keepdim=True), others], 1)
    red, green, blue = (tuple(row.roll(own).tolist()) for own, row in enumerate(shares))
    return red, green, blue
