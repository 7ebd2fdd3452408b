"""EXIF and XMP blocks, without the parts that describe the old pixels."""

import contextlib
import re
import struct
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from udclib.messages import tell

EXIF_PREFIX = b"Exif\0\0"

_DESCRIPTIVE = {
    Base[name]
    for name in [
        "DocumentName",
        "ImageDescription",
        "Make",
        "Model",
        "Orientation",
        "XResolution",
        "YResolution",
        "ResolutionUnit",
        "Software",
        "DateTime",
        "Artist",
        "HostComputer",
        "YCbCrPositioning",
        "Rating",
        "RatingPercent",
        "Copyright",
        "XPTitle",
        "XPComment",
        "XPAuthor",
        "XPKeywords",
        "XPSubject",
    ]
}
# Android's DNGs keep these in the first directory; EXIF has them in its own.
_EXPOSURE = {
    Base[name]
    for name in ["ExposureTime", "FNumber", "ISOSpeedRatings", "DateTimeOriginal", "FocalLength"]
}
# A TIFF's maker note points into it, and a raw's size and pattern do not describe the result.
_OF_THE_OLD_FILE = (Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, Base.CFAPattern)
# Thumbnails, and pointers to gain maps, depth maps and videos that follow the old pixels.
_STALE_XMP = re.compile(rb"Thumbnails|Container:|hdrgm:|MicroVideo|HasExtendedXMP|GImage:|GDepth:")
_DAMAGE = (SyntaxError, ValueError, TypeError, OSError, AttributeError, KeyError, struct.error)


def _new_exif(tags: dict[int, Any]) -> Image.Exif:
    exif = Image.Exif()
    exif.endian = "<"
    exif.update(tags)
    return exif


def _writable(tags: dict[int, Any], group: int | None = None) -> dict[int, Any]:
    """Leave out the values that do not have their tag's type, as some cameras write them."""
    kept = {}
    for tag, value in tags.items():
        if group is None and isinstance(value, dict):
            if values := _writable(value, tag):
                kept[tag] = values
            continue
        with contextlib.suppress(*_DAMAGE):
            _new_exif({group: {tag: value}} if group else {tag: value}).tobytes()
            kept[tag] = value
    return kept


def _block(tags: dict[int, Any], offset: int = 8) -> bytes:
    """The tags as an EXIF block whose directory lies at ``offset``; empty if there are none."""
    try:
        return _new_exif(tags).tobytes(offset) if tags else b""
    except _DAMAGE:
        tags = _writable(tags)
        return _new_exif(tags).tobytes(offset) if tags else b""


def _rebuild(source: Image.Exif, without: tuple[int, ...] = ()) -> dict[int, Any]:
    """The tags worth keeping. The thumbnail is in a second directory, which is not read."""
    present = set(source)
    tags: dict[int, Any] = {tag: source[tag] for tag in _DESCRIPTIVE & present}
    details = {tag: source[tag] for tag in _EXPOSURE & present} | source.get_ifd(IFD.Exif)
    if IFD.Interop in details:
        details[IFD.Interop] = source.get_ifd(IFD.Interop)
    for group, values in ((IFD.Exif, details), (IFD.GPSInfo, source.get_ifd(IFD.GPSInfo))):
        if values := {tag: value for tag, value in values.items() if tag not in without}:
            tags[group] = values
    return tags


def read_exif(source: bytes | Path | None) -> tuple[bytes | None, int]:
    """The cleaned block and the orientation, from an EXIF block or a TIFF-based file."""
    if not source:
        return None, 1
    exif, orientation = Image.Exif(), None
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                header = file.read(4)
                exif.bigtiff, exif.endian = b"+" in header, "<" if header[:1] == b"I" else ">"
                file.seek(8 if exif.bigtiff else 4)
                pointer = file.read(8 if exif.bigtiff else 4)
                exif.load_from_fp(file, struct.unpack(exif.endian + "LQ"[exif.bigtiff], pointer)[0])
                orientation = exif.get(Base.Orientation)
                tags = _rebuild(exif, without=_OF_THE_OLD_FILE)
        else:
            exif.load(source)
            orientation = exif.get(Base.Orientation)
            tags = _rebuild(exif)
        block = _block(tags) or None
    except _DAMAGE as error:
        tell(f"An image's EXIF is damaged and is left out ({error}).")
        block = None
    return block, int(orientation) if orientation and orientation in range(1, 9) else 1


def _edited(block: bytes | None, orientation: int, without: tuple[int, ...] = ()) -> dict[int, Any]:
    """The tags of a block from :func:`read_exif`, with this orientation."""
    tags = {}
    if block:
        source = Image.Exif()
        source.load(block)
        tags = _rebuild(source, without)
    if orientation != 1 or Base.Orientation in tags:
        tags[Base.Orientation] = orientation
    return tags


def exif_bytes(block: bytes | None, orientation: int, limit: int = 2**31) -> bytes:
    """A block of at most ``limit`` bytes with this orientation; empty if it would say nothing."""
    for source, without in ((block, ()), (block, (Base.MakerNote,)), (None, ())):
        if len(result := _block(_edited(source, orientation, without))) <= limit:
            break
        tell("The EXIF block is too large for this format, and is shortened.")
    return result


def clean_xmp(xmp: object) -> bytes | None:
    """The XMP packet, unless it holds or points to copies of the old picture."""
    packet = xmp.encode() if isinstance(xmp, str) else xmp
    return packet if isinstance(packet, bytes) and not _STALE_XMP.search(packet) else None


def add_exif_to_tiff(path: Path, block: bytes | None, orientation: int) -> None:
    """Merge EXIF into a little-endian TIFF's only directory. tifffile writes no EXIF directory."""
    if not (tags := _edited(block, orientation)):
        return

    def entries(directory: bytes) -> dict[int, bytes]:
        count = int.from_bytes(directory[:2], "little")
        found = (directory[2 + 12 * index :][:12] for index in range(count))
        return {int.from_bytes(entry[:2], "little"): entry for entry in found}

    with path.open("r+b") as file:
        file.seek(int.from_bytes(file.read(8)[4:], "little"))
        own = entries(file.read(4096))
        file.write(bytes(file.seek(0, 2) % 2))  # directories start on even bytes
        added = _block(tags, file.tell())[len(EXIF_PREFIX) + 8 :]
        file.write(added + bytes(len(added) % 2))
        merged, start = own | entries(added), file.tell()
        file.write(struct.pack("<H", len(merged)))
        file.write(b"".join(merged[tag] for tag in sorted(merged)) + bytes(4))
        file.seek(4)
        file.write(struct.pack("<I", start))
