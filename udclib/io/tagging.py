"""The metadata of a photo file, from the blocks that every format stores alike."""

import re
from pathlib import Path

from udclib.errors import UDCError
from udclib.io.exif import clean_xmp, read_exif
from udclib.io.icc import profile_encoding, profile_space
from udclib.io.images import Metadata
from udclib.isp import Encoding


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
    if block is None and (found := re.search(rb'tiff:Orientation(?:="|>)([1-8])', packet or b"")):
        orientation = int(found[1])
    if icc and profile_space(icc) in (b"RGB ", b"GRAY"):
        encoding = profile_encoding(icc)
    else:
        icc = None  # a CMYK profile is spent on the conversion to RGB
    return Metadata(
        orientation=orientation, exif=block, icc=icc, xmp=packet, encoding=encoding, format=format
    )


def coded_encoding(transfer: int) -> Encoding:
    """The encoding for a transfer code of ITU-T H.273, which PNG and HEIC use."""
    if transfer in (16, 18):
        raise UDCError("It has an HDR transfer curve (PQ or HLG). Export it as sRGB or as raw.")
    return "linear" if transfer == 8 else "srgb"
