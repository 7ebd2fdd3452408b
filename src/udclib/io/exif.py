"""EXIF and XMP blocks, without the parts that describe the old pixels."""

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
    try:
        _new_exif({group: tags} if group else tags).tobytes()
    except _DAMAGE:
        if len(tags) == 1:
            return {}
        return {tag: value for tag, value in tags.items() if _writable({tag: value}, group)}
    return tags


def _rebuild(source: Image.Exif, without: tuple[int, ...] = ()) -> dict[int, Any]:
    """The tags worth keeping. The thumbnail is in a second directory, which is not read."""
    tags = _writable({tag: source[tag] for tag in _DESCRIPTIVE if tag in source})
    details = {tag: source[tag] for tag in _EXPOSURE if tag in source} | source.get_ifd(IFD.Exif)
    if IFD.Interop in details:
        details[IFD.Interop] = source.get_ifd(IFD.Interop)
    for group, values in ((IFD.Exif, details), (IFD.GPSInfo, source.get_ifd(IFD.GPSInfo))):
        values = {tag: value for tag, value in values.items() if tag not in without}
        if values := _writable(values, group):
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
        block = _new_exif(tags).tobytes() if tags else None
    except _DAMAGE as error:
        tell(f"An image's EXIF is damaged and is left out ({error}).")
        block = None
    return block, int(orientation) if orientation and orientation in range(1, 9) else 1


def edit_exif(block: bytes | None, orientation: int, without: tuple[int, ...] = ()) -> Image.Exif:
    """The tags of a block from :func:`read_exif`, with this orientation."""
    source = Image.Exif()
    source.load(block or b"")
    tags = _rebuild(source, without)
    if orientation != 1 or Base.Orientation in tags:
        tags[Base.Orientation] = orientation
    return _new_exif(tags)


def exif_bytes(block: bytes | None, orientation: int, limit: int = 2**31) -> bytes:
    """A block of at most ``limit`` bytes with this orientation; empty if it would say nothing."""
    for source, without in ((block, ()), (block, (Base.MakerNote,)), (None, ())):
        exif = edit_exif(source, orientation, without)
        if len(result := exif.tobytes() if exif else b"") <= limit:
            break
        tell("The EXIF block is too large for this format, and is shortened.")
    return result


def clean_xmp(xmp: object) -> bytes | None:
    """The XMP packet, unless it holds or points to copies of the old picture."""
    packet = xmp.encode() if isinstance(xmp, str) else xmp
    return packet if isinstance(packet, bytes) and not _STALE_XMP.search(packet) else None


def add_exif_to_tiff(path: Path, exif: Image.Exif) -> None:
    """Merge tags into a little-endian TIFF's only directory. tifffile writes no EXIF directory."""

    def entries(directory: bytes) -> dict[int, bytes]:
        count = int.from_bytes(directory[:2], "little")
        found = (directory[2 + 12 * index :][:12] for index in range(count))
        return {int.from_bytes(entry[:2], "little"): entry for entry in found}

    with path.open("r+b") as file:
        file.seek(int.from_bytes(file.read(8)[4:], "little"))
        own = entries(file.read(4096))
        file.write(bytes(file.seek(0, 2) % 2))  # directories start on even bytes
        added = exif.tobytes(offset=file.tell())[len(EXIF_PREFIX) + 8 :]
        file.write(added + bytes(len(added) % 2))
        merged, start = own | entries(added), file.tell()
        file.write(struct.pack("<H", len(merged)))
        file.write(b"".join(merged[tag] for tag in sorted(merged)) + bytes(4))
        file.seek(4)
        file.write(struct.pack("<I", start))
