"""JPEG XL."""

import dataclasses
from pathlib import Path

import imagecodecs
import numpy as np

from udclib.io.boxes import box, boxes
from udclib.io.exif import EXIF_PREFIX, oriented_exif
from udclib.io.hdr import PQ
from udclib.io.icc import profile_primaries, to_srgb
from udclib.io.images import ColourCodes, Metadata
from udclib.io.jpeg import decode_jpeg
from udclib.io.jxl_header import (
    SIGNATURE,
    codestream,
    colour_bits,
    parse_header,
    with_header,
    with_twelve_bits,
)
from udclib.io.pixels import check_size, narrow, widen
from udclib.io.privacy import public_exif, public_xmp
from udclib.io.tagging import photo_metadata, with_colour_codes
from udclib.messages import tell

_START = box(b"JXL ", b"\r\n\x87\n") + box(b"ftyp", b"jxl \0\0\0\0jxl ")
_LARGEST_BOX = 1 << 24


def _other_boxes(data: bytes) -> dict[bytes, bytes]:
    """The boxes beside the codestream. Compressed EXIF and XMP are unpacked."""
    found = {} if data.startswith(SIGNATURE) else dict(boxes(data))
    for name, content in boxes(data) if b"brob" in found else ():
        if name == b"brob" and content[:4] in (b"Exif", b"xml ") and content[:4] not in found:
            found[content[:4]] = bytes(imagecodecs.brotli_decode(content[4:], out=_LARGEST_BOX))
    return found


def _exif(found: dict[bytes, bytes]) -> bytes:
    content = found.get(b"Exif", b"")
    return content[4 + int.from_bytes(content[:4]) :]


def read_jxl(path: Path) -> tuple[np.ndarray, Metadata]:
    data = path.read_bytes()
    header, found = parse_header(codestream(data)), _other_boxes(data)
    check_size(header.width, header.height)
    if b"jbrd" in found:  # a repacked JPEG, which gives up its profile
        samples, metadata = decode_jpeg(bytes(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1)))
        return samples, dataclasses.replace(
            metadata, format="JXL", orientation=header.orientation, own_blocks=()
        )
    codes, bits = header.codes, header.bits
    if header.has_profile and header.xyb:
        # libjxl decodes these to linear sRGB, for which 8 bits are too few.
        codes, bits = ColourCodes(transfer=8), 12 if bits == 8 else bits
        data = with_twelve_bits(codestream(data)) if header.bits == 8 else data
    elif header.has_profile:
        tell(f"{path} has an ICC profile that its codec does not hand out. It is taken as sRGB.")
    samples = imagecodecs.jpegxl_decode(data, keeporientation=True)
    if samples.ndim == 3 and samples.shape[:2] != (header.height, header.width):
        samples = np.moveaxis(samples, 0, -1)  # extra channels come as planes
    is_special = header.icc or header.codes != ColourCodes()
    metadata = photo_metadata("JXL", _exif(found), header.icc, found.get(b"xml "), "srgb")
    return widen(samples, bits), dataclasses.replace(
        metadata if header.icc else with_colour_codes(metadata, codes),
        orientation=header.orientation,
        bits=bits,
        lossless=not header.xyb,
        own_blocks=((b"colour", header.colour_bits.encode()),) if is_special else (),
        left_out=("gain map",) * (b"jhgm" in found),
    )


def write_jxl(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    grey, codes = samples.shape[2] < 3, metadata.colour_codes or ColourCodes()
    colour = dict(metadata.own_blocks).get(b"colour", b"").decode()
    if metadata.peak_nits and codes.primaries not in (1, 9, 12):
        codes = codes._replace(primaries=9)  # unspecified, or not one that a header has
    elif not colour and metadata.peak_nits is None:
        codes = ColourCodes(transfer=8 if metadata.encoding == "linear" else 13)
        if metadata.icc and not grey:  # a header holds codes, and no profile
            if primaries := profile_primaries(metadata.icc):
                codes = codes._replace(primaries=primaries)
            else:
                rgb = to_srgb(np.ascontiguousarray(samples[..., :3]), metadata.icc, "rgb")
                samples, codes = np.dstack([rgb, samples[..., 3:]]), ColourCodes()
    # The lossy encoder takes 8-bit samples for sRGB. Only lossless ones can be tagged afterwards.
    is_plain = samples.dtype == np.uint8 and codes[:2] == (1, 13) and samples.shape[2] in (1, 3)
    lossy = quality < 100 and is_plain and not colour
    bits = metadata.bits if samples.dtype == np.uint16 and metadata.bits in (10, 12, 14) else None
    encoded = bytes(
        imagecodecs.jpegxl_encode(
            narrow(samples, bits) if bits else samples,
            quality if lossy else None,
            lossless=not lossy,
            effort=5 if lossy else 3,
            bitspersample=bits,
            planar=False,
        )
    )
    peak = metadata.peak_nits and (10_000 if codes.transfer == PQ else metadata.peak_nits)
    colour = colour or colour_bits(codes, grey)
    stream = with_header(codestream(encoded), metadata.orientation, colour, peak)
    exif = oriented_exif(metadata.exif, metadata.orientation)
    path.write_bytes(_assemble(stream, _other_boxes(encoded), exif, metadata.xmp))


def _assemble(stream: bytes, found: dict[bytes, bytes], exif: bytes, xmp: bytes | None) -> bytes:
    parts = {b"jxll": found.get(b"jxll"), b"Exif": exif and bytes(4) + exif, b"xml ": xmp}
    parts |= {b"jxlc": stream, b"jhgm": found.get(b"jhgm")}
    return _START + b"".join(box(name, content) for name, content in parts.items() if content)


def public_jxl(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same codestream and no private metadata."""
    found = _other_boxes(data)
    exif = public_exif(_exif(found)).removeprefix(EXIF_PREFIX)
    return _assemble(codestream(data), found, exif, public_xmp(found.get(b"xml ", b""))), ()
