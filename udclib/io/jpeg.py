"""JPEG at 8 and 12 bits, with the gain map of an Ultra HDR file."""

import dataclasses
import io
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np

from udclib.errors import UDCError
from udclib.io.icc import cmyk_to_srgb
from udclib.io.images import EncodedJpeg, Metadata, metadata_fields
from udclib.io.jpeg_segments import (
    APP1,
    APP2,
    END,
    FRAMES,
    ISO_GAIN_MAP,
    START,
    TRUNCATED,
    XMP,
    Jpeg,
    parse_jpeg,
    read_profile,
    read_segments,
    segment,
    with_jfif,
    with_room_for_xmp,
    write_segments,
)
from udclib.io.pixels import check_side, check_size, narrow, widen
from udclib.io.privacy import without_private
from udclib.io.xmp import add_descriptions

_LONGEST_SIDE = 65_500
_MOST_IMAGES = 8
_VIDEO = re.compile(rb"ftyp(?<=\0\0\0.ftyp)", re.DOTALL)
_SAMSUNG_DEPTH = re.compile(rb"DepthMap_")
_MPF = b"MPF\0"
# Arbitrary scan data, with each restart marker that a decoder might be waiting for.
_PROBE = b"".join(b"\xa5\x3c\x69" * 16 + bytes((0xFF, 0xD0 + n % 8)) for n in range(9))
_GAIN_MAP_DIRECTORY = (
    b'<rdf:Description rdf:about="" xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" '
    b'xmlns:Container="http://ns.google.com/photos/1.0/container/" '
    b'xmlns:Item="http://ns.google.com/photos/1.0/container/item/" hdrgm:Version="1.0">'
    b'<Container:Directory><rdf:Seq><rdf:li rdf:parseType="Resource">'
    b'<Container:Item Item:Semantic="Primary" Item:Mime="image/jpeg"/></rdf:li>'
    b'<rdf:li rdf:parseType="Resource">'
    b'<Container:Item Item:Semantic="GainMap" Item:Mime="image/jpeg" Item:Length="%d"/></rdf:li>'
    b"</rdf:Seq></Container:Directory></rdf:Description>"
)


def read_jpeg(path: Path) -> tuple[np.ndarray, Metadata]:
    return decode_jpeg(path.read_bytes())


def decode_jpeg(data: bytes) -> tuple[np.ndarray, Metadata]:
    jpeg = parse_jpeg(data)
    kind, frame = next(one for one in jpeg.segments if one[0] in FRAMES)
    bits, height, width, channels = struct.unpack_from(">BHHB", frame)
    check_size(width, height)
    samples = _decode(jpeg.stream, channels)
    # libjpeg fills what is missing with grey, without a word. If it stopped short of the last
    # pixel, then more data changes the picture.
    ends_grey = kind < 0xC8 and np.ptp(samples[-1, -1]) == 0 and samples.flat[-1] == 1 << bits - 1
    is_doubtful = ends_grey or not jpeg.has_end_marker
    if is_doubtful and not np.array_equal(samples, _decode(_probed(jpeg), channels)):
        raise UDCError(TRUNCATED)
    if channels == 4:
        samples = cmyk_to_srgb(samples, read_profile(jpeg))
    return widen(samples, bits), dataclasses.replace(_describe(data, jpeg), bits=bits)


def _probed(jpeg: Jpeg) -> bytes:
    """The stream with more data behind it. An unfinished download may be padded with zeros."""
    end = len(jpeg.stream) if jpeg.has_end_marker else len(jpeg.stream.rstrip(b"\0")) + 4
    return jpeg.stream[:end] + _PROBE


def _decode(stream: bytes, channels: int) -> np.ndarray:
    if channels != 4:
        return imagecodecs.jpeg8_decode(START + stream + END)
    from PIL.JpegImagePlugin import JpegImageFile  # it knows how Adobe's programs store inks

    return np.asarray(JpegImageFile(io.BytesIO(START + stream + END)))


def _describe(data: bytes, jpeg: Jpeg) -> Metadata:
    """The first image's metadata, with what follows that image in the file."""
    gain_map, left_out, at = None, [], jpeg.end
    packet = jpeg.first(APP1, XMP)
    for _ in range(_MOST_IMAGES if jpeg.first(APP2, _MPF) or b"GainMap" in packet else 0):
        if (start := data.find(START + b"\xff", at)) < 0:
            break
        try:
            other = parse_jpeg(data, start)
        except (UDCError, IndexError, ValueError):  # bytes of a video that only look like a start
            at = start + len(START)
            continue
        at, own_packet = other.end, other.first(APP1, XMP)
        is_gain_map = other.first(APP2, ISO_GAIN_MAP) or re.search(rb"(?i)gain-?map", own_packet)
        if is_gain_map and other.has_end_marker and gain_map is None:
            own_metadata = dataclasses.replace(read_segments(other), xmp=own_packet)
            gain_map = EncodedJpeg(other.stream, **metadata_fields(own_metadata))
        elif re.search(rb"(?i)depth|disparity", own_packet):
            left_out.append("depth map")
    if gain_map is None and (b"hdr-gain-map" in packet or jpeg.first(APP2, ISO_GAIN_MAP)):
        left_out.append("gain map (which is missing or damaged)")
    if _VIDEO.search(data, jpeg.end):
        left_out.append("video")
    has_depth = _SAMSUNG_DEPTH.search(data, jpeg.end)
    if has_depth or re.search(rb"""Semantic(=["']|>)Depth|photos/dd/1.0/depthmap""", packet):
        left_out.append("depth map")
    metadata = read_segments(jpeg)
    own = tuple(block for block in metadata.own_blocks if gain_map or block[0] != b"ISO")
    return dataclasses.replace(
        metadata, gain_map=gain_map, left_out=tuple(dict.fromkeys(left_out)), own_blocks=own
    )


def write_jpeg(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    check_side(samples, _LONGEST_SIDE, "JPEG")
    bits = 8 if samples.dtype == np.uint8 else 12
    samples = samples[..., 0] if samples.shape[2] == 1 else samples
    encoded = imagecodecs.jpeg8_encode(
        narrow(samples, bits), quality, subsampling="444", bitspersample=bits
    )
    stream = encoded[4 + int.from_bytes(encoded[4:6]) : -len(END)]  # behind libjpeg's JFIF
    path.write_bytes(_assemble(bytes(stream), with_jfif(metadata)))


def public_jpeg(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same scans and no private metadata, and the parts that it has lost."""
    jpeg = parse_jpeg(data)
    metadata = without_private(_describe(data, jpeg))
    metadata = dataclasses.replace(metadata, icc=read_profile(jpeg))  # also one for CMYK
    return _assemble(jpeg.stream, metadata), metadata.left_out


def _assemble(stream: bytes, metadata: Metadata) -> bytes:
    """A whole file. A gain map is a ratio for each pixel, so it holds for a restored picture."""
    gain_map = metadata.gain_map
    if gain_map is None:
        return START + write_segments(with_room_for_xmp(metadata, 0)) + stream + END
    second = START + write_segments(gain_map) + gain_map.stream + END
    metadata = with_room_for_xmp(metadata, len(_GAIN_MAP_DIRECTORY) + 500)
    if b"hdr-gain-map" in (gain_map.xmp or b""):
        packet = add_descriptions(metadata.xmp, _GAIN_MAP_DIRECTORY % len(second))
        metadata = dataclasses.replace(metadata, xmp=packet)
    head = START + write_segments(metadata)
    size = len(head) + len(_index(0, 0, 0)) + len(stream) + len(END)
    return head + _index(size, len(second), size - len(head) - 8) + stream + END + second


def _index(first_size: int, second_size: int, second_offset: int) -> bytes:
    """The multi-picture index (CIPA DC-007) of two images. Offsets count from its own header."""
    directory = struct.pack(">2sHIH", b"MM", 42, 8, 3)
    directory += struct.pack(">HHI4s", 0xB000, 7, 4, b"0100")  # version
    directory += struct.pack(">HHII", 0xB001, 4, 1, 2)  # number of images
    directory += struct.pack(">HHIII", 0xB002, 7, 32, 50, 0)  # where their entries are
    entries = struct.pack(">8I", 0x030000, first_size, 0, 0, 0, second_size, second_offset, 0)
    return segment(APP2, _MPF + directory + entries)
