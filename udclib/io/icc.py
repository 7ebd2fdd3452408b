"""The little that is needed of ICC profiles: their curve and primaries, and CMYK."""

import functools
from collections.abc import Sequence

import imagecodecs
import numpy as np
import torch

from udclib.io.pixels import from_float
from udclib.isp import Encoding, decode

_D65 = (0.3127, 0.3290)
#: The x and y of red, green and blue, by their code in ITU-T H.273.
PRIMARIES = {
    1: (0.64, 0.33, 0.30, 0.60, 0.15, 0.06),  # sRGB
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06),  # PAL
    6: (0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # NTSC
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}


def profile_space(icc: bytes | None) -> bytes:
    """``b"RGB "``, ``b"GRAY"`` or ``b"CMYK"``, from the profile's header."""
    return (icc or b"")[16:20]


@functools.lru_cache(maxsize=8)
def profile_encoding(icc: bytes) -> Encoding:
    """``"linear"`` for a profile with a straight curve. All others are near enough to sRGB."""
    grey = profile_space(icc) == b"GRAY"
    middle = np.full((1, 1) if grey else (1, 1, 3), 128, np.uint8)
    try:
        shown = to_srgb(middle, icc, "gray" if grey else "rgb")
    except imagecodecs.CmsError:
        return "srgb"
    return "linear" if shown.mean() > 175 else "srgb"  # half the light shows as 188


def srgb_profile() -> bytes:
    return imagecodecs.cms_profile("srgb")


def linear_profile(grey: bool) -> bytes:
    """A profile for linear light with sRGB's primaries."""
    if grey:
        return imagecodecs.cms_profile("gray", whitepoint=(*_D65, 1.0), gamma=1.0)
    return rgb_profile(1, 1.0)


def rgb_profile(
    primaries: int | Sequence[float],
    gamma: float | None = None,
    white: Sequence[float] | None = None,
) -> bytes:
    """A profile from a code or three xy points. Without a gamma, it has the sRGB curve."""
    points = np.reshape(PRIMARIES[primaries] if isinstance(primaries, int) else primaries, (3, 2))
    curve = from_float(decode(torch.linspace(0, 1, 1024), "srgb").numpy(), np.uint16)
    return imagecodecs.cms_profile(
        "rgb",
        whitepoint=(*(white or _D65), 1.0),
        primaries=[value for x, y in points for value in (x, y, 1.0)],
        gamma=gamma,
        transferfunction=None if gamma else curve,
    )


def profile_primaries(icc: bytes) -> int | None:
    """The code of the primaries that, with the sRGB curve or none, show colours as ``icc`` does."""
    colours = np.array([[[170, 110, 100], [110, 170, 100], [100, 110, 170], [50, 50, 50]]], "u1")
    gamma = 1.0 if profile_encoding(icc) == "linear" else None
    try:
        shown = to_srgb(colours, icc, "rgb").astype(int)
    except imagecodecs.CmsError:
        return 1  # viewers take a damaged profile for sRGB too
    for code in (1, 12, 9):
        if abs(to_srgb(colours, rgb_profile(code, gamma), "rgb") - shown).max() <= 1:
            return code
    return None


def cmyk_to_srgb(inks: np.ndarray, icc: bytes | None) -> np.ndarray:
    """H x W x 4 integer inks to H x W x 3, through their profile if they have one."""
    if icc and profile_space(icc) == b"CMYK":
        return to_srgb(np.ascontiguousarray(inks), icc, "cmyk")
    top = np.iinfo(inks.dtype).max
    light = (top - inks[..., :3]).astype(np.uint32) * (top - inks[..., 3:])
    return ((light + top // 2) // top).astype(inks.dtype)


def to_srgb(samples: np.ndarray, icc: bytes, space: str) -> np.ndarray:
    srgb = srgb_profile()
    return imagecodecs.cms_transform(samples, icc, srgb, colorspace=space, outcolorspace="rgb")
