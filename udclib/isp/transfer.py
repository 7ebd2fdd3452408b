"""Transfer curves between linear light and stored values."""

from typing import Literal, get_args

import torch
from torch import Tensor

from udclib.errors import UDCError

Encoding = Literal["linear", "srgb", "reinhard"]
ENCODINGS: tuple[Encoding, ...] = get_args(Encoding)

_SRGB_TOE = 0.0031308
_REINHARD_HALF = 0.25
#: Where SYNTH (Feng et al., CVPR 2021) clips a scene before tone mapping it. Beyond it our curve
#: goes on as a line, so that 1 has an inverse.
HDR_CLIP = 500.0
_REINHARD_TOP_ENCODED = HDR_CLIP / (HDR_CLIP + _REINHARD_HALF)


def check_encoding(encoding: str) -> Encoding:
    """Return ``encoding`` if it names a transfer curve."""
    if encoding not in ENCODINGS:
        raise UDCError(f"Unknown encoding {encoding!r}. Choose one of {', '.join(ENCODINGS)}.")
    return encoding


def encode(x: Tensor, encoding: Encoding) -> Tensor:
    """Linear light to stored values, for any shape.

    ``"reinhard"`` is ``x / (x + 0.25)``. Nothing is clipped: every curve goes on below 0 and
    above 1, with finite gradients. ``"linear"`` returns ``x`` itself.
    """
    if check_encoding(encoding) == "srgb":
        curve = (x.clamp(min=_SRGB_TOE).log() / 2.4).exp()  # several times faster than pow
        return torch.where(x > _SRGB_TOE, curve * 1.055 - 0.055, x * 12.92)
    if encoding == "reinhard":
        inside = x.clamp(0.0, HDR_CLIP)  # the exporter fails on an int beside a float
        total = inside + _REINHARD_HALF
        return (inside + (x - inside) * _REINHARD_HALF / total) / total
    return x


def decode(x: Tensor, encoding: Encoding) -> Tensor:
    """Stored values to linear light: the inverse of :func:`encode`."""
    if check_encoding(encoding) == "srgb":
        toe = _SRGB_TOE * 12.92
        curve = (((x.clamp(min=toe) + 0.055) / 1.055).log() * 2.4).exp()
        return torch.where(x > toe, curve, x / 12.92)
    if encoding == "reinhard":
        inside = x.clamp(0.0, _REINHARD_TOP_ENCODED)
        rest = (1 - inside).clamp(min=4e-4)  # bfloat16 rounds the top to 1
        return _REINHARD_HALF * (inside + (x - inside) / rest) / rest
    return x


def recode(x: Tensor, source: Encoding, target: Encoding) -> Tensor:
    """Change the encoding of ``x``. Returns ``x`` itself if the two are the same."""
    return x if check_encoding(source) == target else encode(decode(x, source), target)
