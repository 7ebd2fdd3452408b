"""The metadata of a photo file, from the blocks that every format stores alike."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from udclib.io.exif import read_exif
from udclib.io.icc import PRIMARIES, profile_encoding, profile_space, rgb_profile
from udclib.io.images import ColourCodes, Metadata
from udclib.io.xmp import clean_xmp, xmp_orientation
from udclib.isp import Encoding
from udclib.messages import tell

_LINEAR = 8  # in ITU-T H.273


def photo_metadata(
    format: str | None,
    exif: bytes | Path | None,
    icc: bytes | None,
    xmp: object,
    encoding: Encoding | None = None,
) -> Metadata:
    """Clean a file's blocks. ``encoding`` is what the file declares apart from its profile."""
    block, orientation = read_exif(exif)
    packet = clean_xmp(xmp)
    if block is None:
        orientation = xmp_orientation(packet)
    if icc and profile_space(icc) in (b"RGB ", b"GRAY"):
        encoding = profile_encoding(icc)
    else:
        icc = None  # a CMYK profile is spent on the conversion to RGB
    return Metadata(
        orientation=orientation, exif=block, icc=icc, xmp=packet, encoding=encoding, format=format
    )


def with_colour_codes(metadata: Metadata, codes: ColourCodes) -> Metadata:
    """Add a file's colour codes. A profile, if it has one too, still decides the encoding."""
    encoding: Encoding = "linear" if codes.transfer == _LINEAR else "srgb"
    return dataclasses.replace(
        metadata, colour_codes=codes, encoding=metadata.encoding if metadata.icc else encoding
    )


def profile_for_codes(metadata: Metadata) -> bytes | None:
    """A profile for primaries other than sRGB's, for the formats that have no colour codes."""
    codes = metadata.colour_codes
    if codes is None or codes.primaries == 1 or codes.primaries not in PRIMARIES:
        return None
    return rgb_profile(codes.primaries, 1.0 if codes.transfer == _LINEAR else None)


def tell_left_out(path: str | os.PathLike[str], parts: Sequence[str]) -> None:
    if parts:
        tell(f"{path} lacks the input's {' and '.join(parts)}, which cannot be carried over.")
