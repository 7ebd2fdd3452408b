"""Taking positions, place names, serial numbers and maker notes out of metadata."""

import dataclasses
import re
from typing import TypeVar

from PIL.ExifTags import TAGS, Base

from udclib.io import iptc
from udclib.io.directories import (
    BYTE,
    EXIF,
    GPS,
    INTEROP,
    RECORDS,
    RESOURCES,
    UNDEFINED,
    XMP,
    Directories,
    Entry,
)
from udclib.io.exif import DAMAGE, EXIF_PREFIX
from udclib.io.images import Metadata
from udclib.io.xmp import name_extension, remove_properties

Image = TypeVar("Image", bound=Metadata)

_TAGS = {
    *(GPS, Base.MakerNote, Base.MakerNoteSafety, Base.DNGPrivateData, Base.OriginalRawFileData),
    *(Base.BodySerialNumber, Base.LensSerialNumber, Base.CameraSerialNumber, Base.ImageUniqueID),
    *(Base.JpegIFOffset, Base.JpegIFByteCount),  # a thumbnail, which has EXIF of its own
}
_FIRST_PRIVATE_TAG = 32768
_XMP = (
    rb"(?i).*:(GPS.*|.*Serial.*|.*(Latitude|Longt?itude|Altitude|MakerNote).*|ImageUniqueID"
    rb"|City|State|ProvinceState|Country.*|(Sub)?Location.*|EarthPose|shot_log_data|Thumbnails)"
    rb"|(GImage|GDepth|GAudio):.*"  # whole files in base 64, with metadata of their own
)
# IPTC's content location (code, name), city, sublocation, state, country (code, name) and preview.
_DATA_SETS = {(2, number) for number in (26, 27, 90, 92, 95, 100, 101, 200, 201, 202)}
# Photoshop's resolution, copyright flag and URL. Others hold copies of EXIF, XMP or the picture.
_HARMLESS_RESOURCES = (0x03ED, 0x040A, 0x040B)
_CHILDREN = (EXIF, INTEROP, Base.SubIFDs)
_PIXELS = ((Base.StripOffsets, Base.StripByteCounts), (Base.TileOffsets, Base.TileByteCounts))


def without_private(image: Image) -> Image:
    """The image without GPS, place names, serial numbers and maker notes. Pixels are shared."""
    xmp = image.xmp and public_xmp(image.xmp)
    extension = image.xmp_extension and public_xmp(image.xmp_extension)
    if extension and extension != image.xmp_extension:
        xmp = name_extension(xmp, extension)
    has_depth = any(b"GDepth:Data" in (one or b"") for one in (image.xmp, image.xmp_extension))
    return dataclasses.replace(
        image,
        left_out=image.left_out + ("depth map",) * has_depth,
        exif=image.exif and public_exif(image.exif),
        xmp=xmp,
        xmp_extension=extension,
        iptc=image.iptc and public_resources(image.iptc),
        png_chunks=tuple(chunk for chunk in image.png_chunks if is_public_text(chunk[1])),
        gain_map=image.gain_map and without_private(image.gain_map),
    )


def public_xmp(packet: bytes) -> bytes:
    is_utf8 = b"\0" not in packet.rstrip(b"\0")  # no other encoding is searched, so it goes whole
    return remove_properties(packet, _XMP) if is_utf8 else b""


def is_public_text(chunk: bytes) -> bool:
    """Whether a PNG's text is harmless by its keyword. ImageMagick copies EXIF into such texts."""
    keyword = chunk.partition(b"\0")[0].rpartition(b":")[2].replace(b" ", b"")
    return not chunk.startswith(b"Raw profile") and not re.fullmatch(_XMP, b":" + keyword[:80])


def _public_records(records: bytes) -> bytes:
    return b"".join(data for key, data in iptc.data_sets(records) if key not in _DATA_SETS)


def public_resources(block: bytes) -> bytes:
    return b"".join(
        iptc.pack_resource(id, _public_records(content) if id == iptc.IPTC else content)
        for id, content in iptc.resources(block)
        if id in (iptc.IPTC, *_HARMLESS_RESOURCES)
    )


def public_exif(block: bytes) -> bytes:
    """An EXIF block without private tags or thumbnail; empty if it is too damaged to tell."""
    try:
        exif = Directories(block.removeprefix(EXIF_PREFIX))
        return EXIF_PREFIX + public_directories(exif, is_file=False)
    except DAMAGE:
        return b""


def public_directories(source: Directories, is_file: bool) -> bytes:
    """Copy what is public to the same offsets of a blank block, so that no stray byte survives.

    Of a whole TIFF file, the pixels and the later pages are copied too.
    """
    pieces = {0: source.data[: source.header_size]}
    pending, seen = [source.first], set()
    while pending:
        if (start := pending.pop()) in seen or not source.header_size <= start < len(source.data):
            continue
        seen.add(start)
        entries = {
            tag: public
            for tag, entry in source.read(start).items()
            if _is_public(tag) and (public := _public_entry(tag, entry)).value
        }
        following = source.following(start) if is_file else 0
        for entry in entries.values():
            if entry.offset and len(entry.value) > source.pointer.size:
                pieces[entry.offset] = memoryview(entry.value)
        pieces[start] = memoryview(source.table(entries, following))
        pending += [
            following,
            *(at for tag in _CHILDREN for at in source.integers(entries.get(tag))),
        ]
        for tags in _PIXELS if is_file else ():
            for at, size in zip(*(source.integers(entries.get(tag)) for tag in tags), strict=False):
                pieces[at] = source.data[at : at + size]
    if sum(map(len, pieces.values())) > 2 * len(source.data):
        raise ValueError("its values overlap")
    block = bytearray(max(at + len(piece) for at, piece in pieces.items() if piece))
    for at, piece in pieces.items():
        block[at : at + len(piece)] = piece
    return bytes(block)


def _is_public(tag: int) -> bool:
    """Tags that no standard names are makers' notes by another name, or GeoTIFF's positions."""
    return tag not in _TAGS and (tag < _FIRST_PRIVATE_TAG or tag in TAGS)


def _public_entry(tag: int, entry: Entry) -> Entry:
    """A directory may hold XMP, IPTC and Photoshop's resources as tags. They only get shorter."""
    edit = {XMP: public_xmp, RECORDS: _public_records, RESOURCES: public_resources}.get(tag)
    if edit is None:
        return entry
    value = edit(bytes(entry.value))
    return Entry(UNDEFINED if tag == RECORDS else BYTE, len(value), value, entry.offset)
