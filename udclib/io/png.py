"""PNG at 8 and 16 bits. imagecodecs does the pixels, since Pillow reads 16-bit RGB as 8-bit."""

import dataclasses
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np

from udclib.errors import UDCError
from udclib.io.exif import EXIF_PREFIX, exif_bytes
from udclib.io.images import Metadata
from udclib.io.pixels import check_size
from udclib.io.tagging import coded_encoding, photo_metadata
from udclib.isp import Encoding

_HEADER_END = 33  # the signature and IHDR
_COLOUR_CHUNKS = (b"sRGB", b"gAMA", b"cHRM", b"cICP")
_KEPT_CHUNKS = (*_COLOUR_CHUNKS, b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_XMP = b"XML:com.adobe.xmp\0\0\0\0\0"
_LARGEST_PROFILE = 1 << 24


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of every chunk but the pixels."""
    at = 8
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        if name == b"IEND":
            return
        if name != b"IDAT":
            yield name, data[at + 8 : at + 8 + length]
        at += length + 12
    raise UDCError("The PNG is truncated. Copy or download it again.")


def _declared_encoding(chunks: dict[bytes, bytes]) -> Encoding | None:
    if len(chunks.get(b"cICP", b"")) == 4:
        return coded_encoding(chunks[b"cICP"][1])
    if b"sRGB" in chunks:
        return "srgb"
    if b"gAMA" in chunks:
        return "linear" if int.from_bytes(chunks[b"gAMA"], "big") > 90_000 else "srgb"
    return None


def read_png(path: Path) -> tuple[np.ndarray, Metadata]:
    data = path.read_bytes()
    if len(data) >= 24:
        check_size(*struct.unpack_from(">II", data, 16))
    chunks = list(_chunks(data))
    named = dict(chunks)
    if b"acTL" in named:
        raise UDCError("It is an animation. Save its frames as separate images.")
    packed_profile = named.get(b"iCCP", b"").partition(b"\0")[2][1:]
    try:
        icc = zlib.decompressobj().decompress(packed_profile, _LARGEST_PROFILE)
    except zlib.error:
        icc = None
    xmp = next((content[len(_XMP) :] for _, content in chunks if content.startswith(_XMP)), None)
    metadata = photo_metadata("PNG", named.get(b"eXIf"), icc, xmp, _declared_encoding(named))
    kept = tuple(
        (name, content)
        for name, content in chunks  # ImageMagick's "Raw profile" texts can hold a thumbnail
        if name in _KEPT_CHUNKS and not content.startswith((b"XML:com.adobe", b"Raw profile"))
    )
    return imagecodecs.png_decode(data), dataclasses.replace(metadata, png_chunks=kept)


def write_png(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    chunks = list(metadata.png_chunks)
    if metadata.icc:
        chunks.insert(0, (b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc)))
    elif metadata.encoding == "srgb" and not any(name in _COLOUR_CHUNKS for name, _ in chunks):
        chunks.insert(0, (b"sRGB", b"\0"))
    if exif := exif_bytes(metadata.exif, metadata.orientation):
        chunks.append((b"eXIf", exif.removeprefix(EXIF_PREFIX)))
    if metadata.xmp:
        chunks.append((b"iTXt", _XMP + metadata.xmp))
    # On photos, run-length matching is as small as zlib's default search, and far faster.
    encoded = imagecodecs.png_encode(
        samples[..., 0] if samples.shape[2] == 1 else samples,
        level=1,
        strategy=imagecodecs.PNG.STRATEGY.RLE,
        filter=imagecodecs.PNG.FILTER.PAETH,
    )
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for name, content in chunks:
            checksum = struct.pack(">I", zlib.crc32(name + content))
            file.write(struct.pack(">I", len(content)) + name + content + checksum)
        file.write(memoryview(encoded)[_HEADER_END:])
