"""The core of frequency-domain self-attention (FSAS), in plain PyTorch and without an FFT."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.kernels.switch import is_tracing

PATCH = 8
_AREA = PATCH * PATCH


def plain_fsas_core(hidden: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """``LayerNorm(q (*) k) * v``, where ``(*)`` is circular convolution in every 8 x 8 patch.

    ``hidden`` is B x 3C x H x W and holds q, k and v; the result is B x C x H x W. ``weight`` and
    ``bias`` are the LayerNorm's. Patches that cross the bottom or right edge are filled with zeros.
    """
    batch, channels, height, width = hidden.shape
    channels //= 3
    rows, columns = (height + PATCH - 1) // PATCH, (width + PATCH - 1) // PATCH
    ragged = is_tracing() or height % PATCH or width % PATCH
    pixels = hidden.permute(0, 2, 3, 1)
    if ragged:
        pixels = F.pad(pixels, (0, 0, 0, columns * PATCH - width, 0, rows * PATCH - height))
    patches = batch * rows, PATCH, columns, PATCH, channels
    q, k, v = (part.reshape(patches) for part in pixels.chunk(3, -1))
    # With the position in the patch as the first axis, each transform is one matrix product.
    q, k = (part.permute(1, 3, 0, 2, 4).reshape(_AREA, -1) for part in (q, k))
    analysis, synthesis = _transforms_like(hidden)
    spectrum = (analysis @ q) * (analysis @ k)
    # This is the convolution divided by 64, which keeps fp16 in range. Only eps has to know.
    mixed = (synthesis @ spectrum).reshape(-1, channels)
    gate = F.layer_norm(mixed, (channels,), weight, bias, eps / _AREA**2).to(v.dtype)
    gate = gate.reshape(PATCH, PATCH, batch * rows, columns, channels).permute(2, 0, 3, 1, 4)
    out = (v * gate).reshape(batch, rows * PATCH, columns * PATCH, channels)
    if ragged:
        out = F.pad(out, (0, 0, 0, width - columns * PATCH, 0, height - rows * PATCH))
    return out.permute(0, 3, 1, 2)


def _real_transforms() -> tuple[Tensor, Tensor]:
    """Real matrices A (96 x 64) and S (64 x 96) with ``S (Aq * Ak) = (q (*) k) / 64``.

    A complex product takes three real ones: with ``z_t = Re(z exp(it))`` for the three phases
    t = 0, 120 and 240 degrees, ``z w = 4/3 sum(z_t w_t exp(-2it))``. A real patch has 4 real
    frequencies and 30 conjugate pairs, which makes 94 rows. Two zero rows align the matrices.
    """
    y, x = np.divmod(np.arange(_AREA), PATCH)
    analysis, synthesis = [np.zeros(_AREA)] * 2, [np.zeros(_AREA)] * 2
    for u, v in np.ndindex(PATCH, PATCH):
        conjugate = (-u % PATCH, -v % PATCH)
        if (u, v) > conjugate:
            continue
        angle = 2 * np.pi * (u * y + v * x) / PATCH
        phases, gain = (1, 1.0) if (u, v) == conjugate else (3, 8 / 3)
        for phase in 2 * np.pi * np.arange(phases) / 3:
            analysis.append(np.cos(phase - angle) / _AREA)
            synthesis.append(np.cos(angle - 2 * phase) * gain)
    return torch.from_numpy(np.stack(analysis)), torch.from_numpy(np.stack(synthesis, axis=1))


_ANALYSIS, _SYNTHESIS = _real_transforms()


def _transforms_like(x: Tensor) -> tuple[Tensor, Tensor]:
    if is_tracing() or type(x) is not Tensor:  # a fake tensor must never reach the cache
        return _ANALYSIS.to(x.dtype).to(x.device), _SYNTHESIS.to(x.dtype).to(x.device)
    return _cached_transforms(x.device, x.dtype)


@functools.cache
def _cached_transforms(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):  # a later call may need gradients
        return _ANALYSIS.to(dtype, copy=True).to(device), _SYNTHESIS.to(dtype, copy=True).to(device)
