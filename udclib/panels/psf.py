"""Panels from a whole PSF: one that was computed, measured or published as a file."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.errors import UDCError
from udclib.panels.noise import Noise
from udclib.panels.panel import Panel
from udclib.panels.veil import Veil

_MAX_SIDE = 2049
_VEIL_CELL = 5  # odd, so that a cell is centred on the peak


def panel_from_psf(
    psf: Tensor, *, core_size: int | None = None, noise: Noise | None = None
) -> Panel:
    """A panel with this PSF, 3 x h x w with odd sides; each channel's sum is its transmittance.

    :param core_size: By default the whole PSF becomes the core, which simulates it exactly. To
        restore with the panel, give an odd size: what lies beyond becomes a veil, which is close.
    """
    panel = Panel(psf, noise=noise or Noise())
    if not (psf.isfinite().all() and (panel.transmittance > 0).all()):
        raise UDCError("A PSF must be finite, and pass some light in each colour.")
    if core_size is None or core_size >= max(psf.shape[1:]):
        return panel
    if core_size < 1 or core_size % 2 == 0:
        raise UDCError(f"The core's size must be odd and positive, not {core_size}.")
    cells = (max(psf.shape[1:]) // _VEIL_CELL + 1) | 1
    rest = _resized(psf, cells * _VEIL_CELL)
    core = _resized(psf, core_size)
    rest = rest - _resized(core, cells * _VEIL_CELL)
    kernel = F.avg_pool2d(rest, _VEIL_CELL, divisor_override=1) / core.sum((1, 2), keepdim=True)
    return replace(panel, core=core, veil=Veil.from_kernel(kernel, _VEIL_CELL))


def read_psf(path: str | os.PathLike[str]) -> Tensor:
    """Read a linear PSF from a ``.npy`` file of h x w, h x w x 3 or 3 x h x w.

    The result, 3 x n x n, is centred on the peak. Each channel sums to 1, since a measured PSF's
    scale is that of its exposure.
    """
    try:
        psf = torch.from_numpy(np.load(path, allow_pickle=False).astype(np.float32))
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise UDCError(f"Cannot read {path} as a PSF: {error}") from error
    if psf.ndim == 3 and psf.shape[2] in (1, 3):
        psf = psf.permute(2, 0, 1)
    if psf.ndim not in (2, 3) or (psf.ndim == 3 and len(psf) not in (1, 3)):
        raise UDCError(f"{path}: a PSF is h x w, h x w x 3 or 3 x h x w, not {tuple(psf.shape)}.")
    psf = psf.expand(3, -1, -1)
    if not (psf.isfinite().all() and (psf.sum((1, 2)) > 0).all()):
        raise UDCError(f"{path}: a PSF must be finite, and pass some light in each colour.")
    psf = centre_on_peak(psf, min(max(psf.shape[1:]) | 1, _MAX_SIDE))
    return psf / psf.sum((1, 2), keepdim=True)


def is_psf_file(source: object) -> bool:
    """Whether ``source`` is the path of a file for `read_psf`."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npy"


def centre_on_peak(image: Tensor, size: int) -> Tensor:
    """The ``size`` x ``size`` pixels of 3 x h x w around its brightest point, zero beyond it."""
    height, width = image.shape[1:]
    grey = image.sum(0)
    # A flat top, as of a defocused lens, has its peak in the middle.
    places = (grey >= 0.9 * grey.max()).nonzero().float()
    row, column = places.mean(0).round().int().tolist()
    reach = size // 2
    sides = reach - column, column + reach + 1 - width, reach - row, row + reach + 1 - height
    return F.pad(image, sides)


def _resized(psf: Tensor, size: int) -> Tensor:
    """Crop or pad 3 x h x w (odd sides) about its centre, to an odd ``size``."""
    rows, columns = ((size - side) // 2 for side in psf.shape[1:])
    return F.pad(psf, (columns, columns, rows, rows))
