"""The HLG and PQ curves of ITU-R BT.2100.

Such a photo is held like any other: its light, divided by its peak, on the sRGB curve. Models
then see linear light through their usual decoding, and only reading and writing know of HDR.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from udclib import isp
from udclib.io.pixels import row_bands

PQ, HLG = 16, 18  # their codes in ITU-T H.273
_NOMINAL_PEAK, _PQ_PEAK = 1000.0, 10_000.0  # in nits
_PQ_WHITE, _HLG_WHITE = 203.0, 0.265  # diffuse white (BT.2408), in nits and in scene light
_A, _B, _C = 0.17883277, 0.28466892, 0.55991073
_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128


def decode_hdr(x: Tensor, transfer: int) -> Tensor:
    """A signal to light, both in [0, 1]. HLG gives the scene's light, and PQ the display's."""
    if transfer == HLG:
        return torch.where(x <= 0.5, x**2 / 3, (((x - _C) / _A).exp() + _B) / 12)
    root = x ** (1 / _M2)
    return ((root - _C1).clamp(min=0) / (_C2 - _C3 * root)) ** (1 / _M1)


def encode_hdr(x: Tensor, transfer: int) -> Tensor:
    """The inverse of :func:`decode_hdr`."""
    if transfer == HLG:
        return torch.where(x <= 1 / 12, (3 * x).sqrt(), _A * (12 * x - _B).log() + _C)
    power = x**_M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


def _mapped(pixels: np.ndarray, function: Callable[[Tensor], Tensor]) -> np.ndarray:
    result = np.empty(pixels.shape, np.float32)
    for rows in row_bands(pixels):
        band = torch.from_numpy(pixels[rows].clip(0, 1).astype(np.float64))  # PQ's powers need it
        result[rows] = function(band).clamp(0, 1).numpy()
    return result


def _scale(transfer: int, peak_nits: float) -> float:
    return peak_nits / _PQ_PEAK if transfer == PQ else 1.0


def from_curve(signal: np.ndarray, transfer: int) -> tuple[np.ndarray, float]:
    """An HLG or PQ signal as it is held, and the nits that 1 then stands for."""
    peak = _NOMINAL_PEAK
    if transfer == PQ:  # its whole range would leave an ordinary scene nearly black
        peak = max(
            peak, _PQ_PEAK * float(decode_hdr(torch.tensor(min(float(signal.max()), 1)), PQ))
        )
    scale = _scale(transfer, peak)
    return _mapped(signal, lambda x: isp.encode(decode_hdr(x, transfer) / scale, "srgb")), peak


def to_curve(pixels: np.ndarray, transfer: int, peak_nits: float) -> np.ndarray:
    """The inverse of :func:`from_curve`."""
    scale = _scale(transfer, peak_nits)
    return _mapped(pixels, lambda x: encode_hdr(isp.decode(x, "srgb") * scale, transfer))


def tone_map(pixels: np.ndarray, transfer: int, peak_nits: float) -> np.ndarray:
    """Held pixels for a format without HDR: Reinhard's curve, with the peak at white."""
    headroom = peak_nits / _PQ_WHITE if transfer == PQ else 1 / _HLG_WHITE

    def compress(x: Tensor) -> Tensor:
        light = isp.decode(x, "srgb") * headroom
        return isp.encode(light * (1 + light / headroom**2) / (1 + light), "srgb")

    return _mapped(pixels, compress)
