"""PNG at 8 and 16 bits. imagecodecs does the pixels, since Pillow reads 16-bit RGB as 8-bit."""

import dataclasses
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np

from udclib.errors import UDCError
from udclib.io.exif import EXIF_PREFIX, oriented_exif
from udclib.io.images import ColourCodes, Metadata
from udclib.io.pixels import check_size
from udclib.io.privacy import is_public_text, public_exif, public_xmp
from udclib.io.tagging import photo_metadata, with_colour_codes
from udclib.isp import Encoding

_HEADER_END = 33  # the signature and IHDR
_COLOUR_CHUNKS = (b"sRGB", b"gAMA", b"cHRM", b"cICP")
_KEPT_CHUNKS = (*_COLOUR_CHUNKS, b"mDCV", b"cLLI", b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"sBIT", b"bKGD", b"iCCP", b"IDAT")
_XMP = b"XML:com.adobe.xmp\0"
_PLAIN_XMP = _XMP + bytes(4)  # not compressed, and in no language
# XMP is kept apart. ImageMagick's raw profiles, other than IPTC, can hold a thumbnail.
_STALE_TEXT = re.compile(rb"XML:com\.adobe|Raw profile(?! type iptc)")
_INCH = 0.0254
_LARGEST_BLOCK = 1 << 24


def _chunks(data: bytes, skipped: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """The name and content of every chunk but ``skipped``."""
    at = 8
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"IEND":
            return
        if name != skipped:
            yield name, data[at + 8 : at + 8 + length]
        at += length + 12
    raise UDCError("The PNG is truncated. Copy or download it again.")


def _declared_encoding(chunks: dict[bytes, bytes]) -> Encoding | None:
    if b"sRGB" in chunks:
        return "srgb"
    if b"gAMA" in chunks:
        return "linear" if int.from_bytes(chunks[b"gAMA"], "big") > 90_000 else "srgb"
    return None


def _inflated(packed: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, _LARGEST_BLOCK)
    except zlib.error:
        return b""


def _xmp(name: bytes, content: bytes) -> bytes:
    """The packet in a text chunk of any kind."""
    text = content[len(_XMP) :]
    if name == b"iTXt":
        packet = text[2:].split(b"\0", 2)[-1]  # after a language and a translated keyword
        return _inflated(packet) if text.startswith(b"\1") else packet
    return _inflated(text[1:]) if name == b"zTXt" else text


def read_png(path: Path) -> tuple[np.ndarray, Metadata]:
    data = path.read_bytes()
    if len(data) >= 24:
        check_size(*struct.unpack_from(">II", data, 16))
    chunks = list(_chunks(data, skipped=b"IDAT"))
    named = dict(chunks)
    if b"acTL" in named:
        raise UDCError("It is an animation. Save its frames as separate images.")
    icc = _inflated(named.get(b"iCCP", b"").partition(b"\0")[2][1:])
    xmp = next((_xmp(*chunk) for chunk in chunks if chunk[1].startswith(_XMP)), None)
    metadata = photo_metadata("PNG", named.get(b"eXIf"), icc, xmp, _declared_encoding(named))
    if len(codes := named.get(b"cICP", b"")) == 4:
        metadata = with_colour_codes(metadata, ColourCodes(codes[0], codes[1], 0))
    if len(density := named.get(b"pHYs", b"")) == 9 and density[8] == 1:  # per metre
        across, down = struct.unpack_from(">II", density)
        metadata = dataclasses.replace(metadata, dpi=(across * _INCH, down * _INCH))
    kept = tuple(
        (name, content)
        for name, content in chunks
        if name in _KEPT_CHUNKS and not _STALE_TEXT.match(content)
    )
    return imagecodecs.png_decode(data), dataclasses.replace(metadata, png_chunks=kept)


def write_png(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    chunks = list(metadata.png_chunks)
    names = {name for name, _ in chunks}
    if metadata.peak_nits and (codes := metadata.colour_codes) and b"cICP" not in names:
        chunks.insert(0, (b"cICP", bytes((codes.primaries, codes.transfer, 0, 1))))
    if metadata.dpi and b"pHYs" not in names:
        density = (round(value / _INCH) for value in metadata.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", *density, 1)))
    if metadata.icc:
        chunks.insert(0, (b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)))
    elif metadata.encoding == "srgb" and not any(name in _COLOUR_CHUNKS for name, _ in chunks):
        chunks.insert(0, (b"sRGB", b"\0"))
    if exif := oriented_exif(metadata.exif, metadata.orientation):
        chunks.append((b"eXIf", exif))
    if metadata.xmp:
        chunks.append((b"iTXt", _PLAIN_XMP + metadata.xmp))
    # On photos, run-length matching is as small as zlib's default search, and far faster.
    encoded = imagecodecs.png_encode(
        samples[..., 0] if samples.shape[2] == 1 else samples,
        level=1,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.PAETH,
    )
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        file.writelines(_packed(*chunk) for chunk in chunks)
        file.write(memoryview(encoded)[_HEADER_END:])


def _packed(name: bytes, content: bytes) -> bytes:
    checksum = struct.pack(">I", zlib.crc32(name + content))
    return struct.pack(">I", len(content)) + name + content + checksum


def public_png(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same pixels and no private metadata."""
    parts = [data[:8]]
    for name, content in _chunks(data):
        if name == b"eXIf" and (exif := public_exif(content)):
            parts.append(_packed(name, exif.removeprefix(EXIF_PREFIX)))
        elif name in _KEPT_CHUNKS and content.startswith(_XMP):
            parts.append(_packed(b"iTXt", _PLAIN_XMP + public_xmp(_xmp(name, content))))
        elif name in _PIXEL_CHUNKS or (name in _KEPT_CHUNKS and is_public_text(content)):
            parts.append(_packed(name, content))
    return b"".join(parts) + _packed(b"IEND", b""), ()
