"""The structure of a JPEG file (ITU-T T.81), and the metadata in its segments."""

import dataclasses
import re
import struct
from collections.abc import Iterator

from udclib.errors import UDCError
from udclib.io.exif import EXIF_PREFIX, fitted_exif
from udclib.io.images import Metadata
from udclib.io.iptc import clean_resources
from udclib.io.tagging import photo_metadata
from udclib.io.xmp import clean_xmp, extension_id, merge_extension, name_extension

START, END = b"\xff\xd8", b"\xff\xd9"
APP0, APP1, APP2, APP13, COMMENT = 0xE0, 0xE1, 0xE2, 0xED, 0xFE
SCAN = 0xDA
FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = (0xC2, 0xCA)
XMP = b"http://ns.adobe.com/xap/1.0/\0"
ISO_GAIN_MAP = b"urn:iso:std:iso:ts:21496:-1\0"
_JFIF, _ICC, _PHOTOSHOP = b"JFIF\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_EXTENSION = b"http://ns.adobe.com/xmp/extension/\0"
_ROOM = 65_533  # in one segment
_PART = 65_400  # of a block that is spread over several
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")  # not an escaped 0xFF, a restart or padding
TRUNCATED = "The JPEG is truncated. Copy or download it again."


@dataclasses.dataclass(frozen=True)
class Jpeg:
    """One image of a file, which may go on with others."""

    #: Marker and content, in order.
    segments: list[tuple[int, bytes]]
    #: All that a decoder needs, without the start and end markers.
    stream: bytes
    #: Where the image ends in the file.
    end: int
    has_end_marker: bool

    def contents(self, marker: int, prefix: bytes = b"") -> list[bytes]:
        """What follows ``prefix`` in each segment that starts with it."""
        found = (content for kind, content in self.segments if kind == marker)
        return [content[len(prefix) :] for content in found if content.startswith(prefix)]

    def first(self, marker: int, prefix: bytes = b"") -> bytes:
        return next(iter(self.contents(marker, prefix)), b"")


def parse_jpeg(data: bytes, start: int = 0) -> Jpeg:
    """Walk the image at ``start`` up to its last scan. Nothing behind that has a say."""
    segments: list[tuple[int, bytes]] = []
    stream, at = [], start + 2
    frame, unfinished = 0, 1  # coefficients of all channels that still lack their last bit
    while unfinished > 0 and (found := _MARKER.search(data, at)):
        marker, at = found[0][1], found.start()
        end = at + 2 + max(int.from_bytes(data[at + 2 : at + 4]), 2)
        if found[0] in (START, END) or end > len(data):
            break
        segments.append((marker, content := data[at + 4 : end]))
        if marker in FRAMES:
            frame, unfinished = marker, 64 * content[5]
        elif marker == SCAN:
            first, last, bits = content[-3:] if frame in _PROGRESSIVE else (0, 63, 0)
            unfinished -= 0 if bits & 15 else content[0] * (last - first + 1)
            following = _MARKER.search(data, end)
            end = following.start() if following else len(data) - data.endswith(b"\xff")
        if marker < APP0 or (marker == 0xEE and len(content) == 12):  # Adobe's colour model
            stream.append(memoryview(data)[at:end])
        at = end
    has_end_marker = data.startswith(END, at)
    has_scan = any(marker == SCAN for marker, _ in segments)
    if not frame or not has_scan or (unfinished > 0 and not has_end_marker):
        raise UDCError(TRUNCATED)
    return Jpeg(segments, b"".join(stream), at + 2 * has_end_marker, has_end_marker)


def segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def read_profile(jpeg: Jpeg) -> bytes:
    return b"".join(part[2:] for part in sorted(jpeg.contents(APP2, _ICC)))  # numbered parts


def read_segments(jpeg: Jpeg) -> Metadata:
    icc, packet = read_profile(jpeg), jpeg.first(APP1, XMP)
    metadata = photo_metadata("JPEG", jpeg.first(APP1, EXIF_PREFIX), icc, packet, "srgb")
    xmp, extension = metadata.xmp, None
    if digest := extension_id(packet):
        # Each part starts with the whole's size and its own offset.
        whole = b"".join(part[8:] for part in sorted(jpeg.contents(APP1, _EXTENSION + digest)))
        if (extension := clean_xmp(whole)) and extension != whole:
            xmp = name_extension(xmp, extension)
    own = [(b"COM", text) for text in jpeg.contents(COMMENT)]
    own += [(b"ISO", content) for content in jpeg.contents(APP2, ISO_GAIN_MAP)[:1]]
    dpi = None
    if len(jfif := jpeg.first(APP0, _JFIF)) >= 7:
        own.append((b"JFIF", jfif[:7]))
        unit, across, down = struct.unpack_from(">BHH", jfif, 2)
        if per_inch := {1: 1, 2: 2.54}.get(unit):
            dpi = across * per_inch, down * per_inch
    return dataclasses.replace(
        metadata,
        xmp=xmp,
        xmp_extension=extension,
        iptc=clean_resources(b"".join(jpeg.contents(APP13, _PHOTOSHOP))),
        dpi=dpi,
        own_blocks=tuple(own),
    )


def _parts(block: bytes | None) -> Iterator[tuple[int, bytes]]:
    return ((at, block[at : at + _PART]) for at in range(0, len(block or b""), _PART) if block)


def write_segments(metadata: Metadata) -> bytes:
    """The inverse of :func:`read_segments`."""
    own, parts = dict(metadata.own_blocks), []
    if jfif := own.get(b"JFIF"):
        parts.append(segment(APP0, _JFIF + jfif + bytes(2)))  # without a thumbnail
    if exif := fitted_exif(metadata.exif, metadata.orientation, _ROOM - len(EXIF_PREFIX)):
        parts.append(segment(APP1, EXIF_PREFIX + exif))
    xmp, extension = metadata.xmp, metadata.xmp_extension
    if xmp:
        parts.append(segment(APP1, XMP + xmp))
    if extension and (digest := extension_id(xmp)):
        for at, part in _parts(extension):
            place = struct.pack(">II", len(extension), at)
            parts.append(segment(APP1, _EXTENSION + digest + place + part))
    profile = [part for _, part in _parts(metadata.icc)]
    for number, part in enumerate(profile if len(profile) < 256 else (), 1):
        parts.append(segment(APP2, _ICC + bytes((number, len(profile))) + part))
    parts += [segment(APP13, _PHOTOSHOP + part) for _, part in _parts(metadata.iptc)]
    parts += [segment(COMMENT, text) for name, text in metadata.own_blocks if name == b"COM"]
    if b"ISO" in own:
        parts.append(segment(APP2, ISO_GAIN_MAP + own[b"ISO"]))
    return b"".join(parts)


def with_jfif(metadata: Metadata) -> Metadata:
    """Add the segment that declares YCbCr and the dpi, if the source had none."""
    if b"JFIF" in dict(metadata.own_blocks):
        return metadata
    has_dpi = metadata.dpi and all(1 <= value < 65_535 for value in metadata.dpi)
    density = (1, *map(round, metadata.dpi or ())) if has_dpi else (0, 1, 1)
    jfif = (b"JFIF", struct.pack(">3B2H", 1, 1, *density))
    return dataclasses.replace(metadata, own_blocks=(jfif, *metadata.own_blocks))


def with_room_for_xmp(metadata: Metadata, spare: int) -> Metadata:
    """Move a packet that is too long for its segment to the extension."""
    if not metadata.xmp or len(XMP + metadata.xmp) + spare <= _ROOM:
        return metadata
    extension = merge_extension(metadata.xmp, metadata.xmp_extension) or b""
    return dataclasses.replace(
        metadata, xmp=name_extension(None, extension), xmp_extension=extension
    )
