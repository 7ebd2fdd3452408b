"""The little that is needed of ICC profiles: their transfer curve, and CMYK."""

import functools

import imagecodecs
import numpy as np
import torch

from udclib.io.pixels import from_float
from udclib.isp import Encoding, decode

_D65 = (0.3127, 0.3290, 1.0)  # x, y, Y


def profile_space(icc: bytes | None) -> bytes:
    """``b"RGB "``, ``b"GRAY"`` or ``b"CMYK"``, from the profile's header."""
    return (icc or b"")[16:20]


@functools.lru_cache(maxsize=8)
def profile_encoding(icc: bytes) -> Encoding:
    """``"linear"`` for a profile with a straight curve. All others are near enough to sRGB."""
    grey = profile_space(icc) == b"GRAY"
    middle = np.full((1, 1) if grey else (1, 1, 3), 128, np.uint8)
    try:
        shown = _to_srgb(middle, icc, "gray" if grey else "rgb")
    except imagecodecs.CmsError:
        return "srgb"
    return "linear" if shown.mean() > 175 else "srgb"  # half the light shows as 188


def srgb_profile() -> bytes:
    return imagecodecs.cms_profile("srgb")


def linear_profile(grey: bool) -> bytes:
    """A profile for linear light with sRGB's primaries."""
    if grey:
        return imagecodecs.cms_profile("gray", whitepoint=_D65, gamma=1.0)
    primaries = (0.64, 0.33, 1.0, 0.30, 0.60, 1.0, 0.15, 0.06, 1.0)
    return imagecodecs.cms_profile("rgb", whitepoint=_D65, primaries=primaries, gamma=1.0)


def display_p3_profile() -> bytes:
    """A profile with Display P3's primaries and the sRGB curve."""
    primaries = (0.68, 0.32, 1.0, 0.265, 0.69, 1.0, 0.15, 0.06, 1.0)
    curve = from_float(decode(torch.linspace(0, 1, 1024), "srgb").numpy(), np.uint16)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=_D65, primaries=primaries, transferfunction=curve
    )


def cmyk_to_srgb(inks: np.ndarray, icc: bytes | None) -> np.ndarray:
    """H x W x 4 integer inks to H x W x 3, through their profile if they have one."""
    if icc and profile_space(icc) == b"CMYK":
        return _to_srgb(np.ascontiguousarray(inks), icc, "cmyk")
    top = np.iinfo(inks.dtype).max
    light = (top - inks[..., :3]).astype(np.uint32) * (top - inks[..., 3:])
    return ((light + top // 2) // top).astype(inks.dtype)


def _to_srgb(samples: np.ndarray, icc: bytes, space: str) -> np.ndarray:
    srgb = srgb_profile()
    return imagecodecs.cms_transform(samples, icc, srgb, colorspace=space, outcolorspace="rgb")
