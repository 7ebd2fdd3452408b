"""EXIF blocks, edited in place: maker notes hold offsets into the block, so nothing may move."""

import struct
from pathlib import Path

from PIL.ExifTags import Base

from udclib.io.directories import EXIF, GPS, INTEROP, LONG, SHORT, Directories, Entry, empty_block
from udclib.messages import tell

EXIF_PREFIX = b"Exif\0\0"
DAMAGE = (ValueError, OverflowError, struct.error)

_DESCRIPTIVE = {
    *(Base.DocumentName, Base.ImageDescription, Base.Make, Base.Model, Base.Orientation),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Software, Base.DateTime),
    *(Base.Artist, Base.HostComputer, Base.Rating, Base.RatingPercent, Base.Copyright),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
}
# Android's DNGs keep these in the first directory; EXIF has them in its own.
_EXPOSURE = {
    *(Base.ExposureTime, Base.FNumber, Base.ISOSpeedRatings),
    *(Base.DateTimeOriginal, Base.FocalLength),
}
# A maker note cannot leave its file, and a raw's size and pattern do not describe the result.
_OF_THE_OLD_FILE = {Base.MakerNote, Base.ExifImageWidth, Base.ExifImageHeight, Base.CFAPattern}
_THUMBNAIL_TAGS = (
    (Base.JpegIFOffset, Base.JpegIFByteCount),
    (Base.StripOffsets, Base.StripByteCounts),
)


def read_exif(source: bytes | Path | None) -> tuple[bytes | None, int]:
    """The block without its thumbnail, and the orientation, from a block or a TIFF-based file."""
    if not source:
        return None, 1
    try:
        if isinstance(source, Path):
            block = _extracted(Directories(source))
        else:
            block = _without_thumbnail(Directories(source.removeprefix(EXIF_PREFIX)))
        exif = Directories(block)
        first = exif.read(exif.first)
    except DAMAGE as error:
        tell(f"An image's EXIF is damaged and is left out ({error}).")
        return None, 1
    orientation = next(iter(exif.integers(first.get(Base.Orientation))), 1)
    return EXIF_PREFIX + block if first else None, orientation if 1 <= orientation <= 8 else 1


def descriptive(entries: dict[int, Entry]) -> dict[int, Entry]:
    """The entries of a first directory that describe the photo, and not how it is stored."""
    return {tag: entries[tag] for tag in entries.keys() & {*_DESCRIPTIVE, EXIF, GPS}}


def _extracted(source: Directories) -> bytes:
    """A new block with the descriptive tags of a whole file."""
    block = bytearray(empty_block(source.order))
    target = Directories(bytes(block))

    def copied(entries: dict[int, Entry], children: dict[int, dict[int, Entry]]) -> dict:
        if sum(len(entry.value) for entry in entries.values()) > 2 * len(source.data):
            raise ValueError("its values overlap")
        kept = {
            tag: entry._replace(offset=None)
            for tag, entry in entries.items()
            if tag not in (*_OF_THE_OLD_FILE, EXIF, GPS, INTEROP)
        }
        for tag, child in children.items():
            if child:
                kept[tag] = target.entry(LONG, target.append(block, child))
        return kept

    first = source.read(source.first)
    details = {tag: first[tag] for tag in _EXPOSURE & first.keys()} | source.child(first, EXIF)
    details = copied(details, {INTEROP: copied(source.child(details, INTEROP), {})})
    position = copied(source.child(first, GPS), {})
    target.make_first(block, copied(descriptive(first), {EXIF: details, GPS: position}))
    return bytes(block)


def _without_thumbnail(exif: Directories) -> bytes:
    """Unlink the second directory, and blank the picture that it points to."""
    block = bytearray(exif.data)
    if not (second := exif.following(exif.first)):
        return bytes(block)
    exif.pointer.pack_into(block, exif.link_at(exif.first), 0)
    try:
        entries = exif.read(second)
    except DAMAGE:
        return bytes(block)
    for tags in _THUMBNAIL_TAGS:
        spans = zip(*(exif.integers(entries.get(tag))[:256] for tag in tags), strict=False)
        for start, size in spans:
            if start > exif.link_at(exif.first):
                is_last = start + size >= len(block)
                block[start : start + size] = bytes(0 if is_last else max(size, 0))
    return bytes(block)


def oriented_exif(block: bytes | None, orientation: int) -> bytes:
    """The block with this orientation, and without its prefix; empty if it would say nothing."""
    if not block and orientation == 1:
        return b""
    exif = Directories(block.removeprefix(EXIF_PREFIX) if block else empty_block())
    edited, entries = bytearray(exif.data), exif.read(exif.first)
    stored = entries.get(Base.Orientation)
    if exif.integers(stored) != [orientation] and (stored or orientation != 1):
        entries[Base.Orientation] = exif.entry(SHORT, orientation)
        if stored:
            table = exif.table(entries)
            edited[exif.first : exif.first + len(table)] = table
        else:  # a longer directory does not fit in the old one's place
            exif.make_first(edited, entries)
    return bytes(edited)


def fitted_exif(block: bytes | None, orientation: int, limit: int) -> bytes:
    """:func:`oriented_exif` in at most ``limit`` bytes. The maker note is the first to go."""
    if len(exif := oriented_exif(block, orientation)) <= limit:
        return exif
    tell("The EXIF block is too large for this format, and is shortened.")
    shorter = _extracted(Directories(exif))
    return shorter if len(shorter) <= limit else oriented_exif(None, orientation)
