"""The header of a JPEG XL codestream (ISO 18181-1), which imagecodecs neither shows nor sets.

Frames start on a whole byte after the header, so a header can be exchanged for another.
"""

import dataclasses

import numpy as np

from udclib.errors import UDCError
from udclib.io.boxes import boxes
from udclib.io.icc import rgb_profile
from udclib.io.images import ColourCodes

SIGNATURE = b"\xff\x0a"
_LONGEST_HEADER = 4096
# Most numbers start with two bits that choose among four (offset, further bits).
Choices = tuple[tuple[int, int], ...]
_ENUM = ((0, 0), (1, 0), (2, 4), (18, 6))
_SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
_CHROMATICITY = ((0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21))
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_GREY, _XYB, _CUSTOM, _D65 = 1, 2, 2, 1
_P3 = 11  # with the white point D65, this is H.273's 12


class _Bits:
    """Reads bits, the lowest of each byte first. Spans of them are text, so that they join."""

    def __init__(self, data: bytes) -> None:
        self.text, self.at = "".join(_bits(byte, 8) for byte in data), 0

    def __call__(self, count: int = 1) -> int:
        self.at += count
        if self.at > len(self.text):
            raise UDCError("The file is truncated. Copy or download it again.")
        return int(self.text[self.at - count : self.at][::-1] or "0", 2)

    def number(self, choices: Choices = _ENUM) -> int:
        offset, count = choices[self(2)]
        return offset + self(count)


def _bits(value: int, count: int) -> str:
    return f"{value:0{count}b}"[::-1] if count else ""


def _enum(value: int) -> str:
    choice = max(index for index, (offset, _) in enumerate(_ENUM) if offset <= value)
    return _bits(choice, 2) + _bits(value - _ENUM[choice][0], _ENUM[choice][1])


@dataclasses.dataclass
class Header:
    width: int
    height: int
    orientation: int = 1
    bits: int = 8
    channels: int = 3
    #: True if the samples are in the lossy colour space XYB.
    xyb: bool = True
    #: True if an ICC profile follows, which takes a whole JPEG XL decoder to unpack.
    has_profile: bool = False
    codes: ColourCodes = dataclasses.field(default_factory=ColourCodes)
    #: A profile for primaries or a gamma that have no code.
    icc: bytes | None = None
    # The stored bits of three parts, and of the whole header.
    size_bits: str = ""
    sample_bits: str = "0001001"
    colour_bits: str = "1"
    length: int = 0
    #: The bit at which the sample depth starts.
    depth_at: int = 0


def codestream(data: bytes) -> bytes:
    """The codestream of a file, which may be bare or spread over boxes."""
    if data.startswith(SIGNATURE):
        return data
    parts = {b"jxlc": 0, b"jxlp": 4}
    return b"".join(content[parts[name] :] for name, content in boxes(data) if name in parts)


def parse_header(stream: bytes) -> Header:
    read = _Bits(stream[2:_LONGEST_HEADER])
    header = Header(*_size(read))
    header.size_bits = read.text[: read.at]
    if not read():  # not all default
        if read():
            _extra_fields(read, header)
        header.depth_at = start = read.at
        _samples(read, header)
        header.sample_bits, start = read.text[start : read.at], read.at
        if not read():
            _colour(read, header)
        header.colour_bits = read.text[start : read.at]
        read(2)  # no extensions
    header.length = 2 + (read.at + 1 + 7) // 8  # holds for the plain headers that are exchanged
    return header


def _size(read: _Bits) -> tuple[int, int]:
    small = read()
    height = 8 * (read(5) + 1) if small else read.number(_SIDE)
    if ratio := read(3):
        return height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1], height
    return 8 * (read(5) + 1) if small else read.number(_SIDE), height


def _extra_fields(read: _Bits, header: Header) -> None:
    header.orientation = read(3) + 1
    if read():  # a size to show it at
        _size(read)
    if read():  # a preview's size
        in_eights = ((16, 0), (32, 0), (1, 5), (33, 9))
        side = in_eights if read() else ((1, 6), (65, 8), (321, 10), (1345, 12))
        read.number(side)
        if not read(3):
            read.number(side)
    if read():
        raise UDCError("It is an animation. Save its frames as separate images.")


def _depth(read: _Bits) -> int:
    if not read():
        return read.number(((8, 0), (10, 0), (12, 0), (1, 6)))
    bits = read.number(((32, 0), (16, 0), (24, 0), (1, 6)))
    read(4)  # a float's exponent bits
    return bits


def _samples(read: _Bits, header: Header) -> None:
    header.bits = _depth(read)
    read()
    for _ in range(read.number(((0, 0), (1, 0), (2, 4), (1, 12)))):  # extra channels
        if read():
            continue
        kind = read.number()
        _depth(read)
        read.number(((0, 0), (3, 0), (4, 0), (1, 3)))  # subsampling
        read(8 * read.number(((0, 0), (0, 4), (16, 5), (48, 10))))  # name
        read({0: 1, 2: 64}.get(kind, 0))  # alpha's premultiplication; a spot colour
        if kind == 5:  # a mosaic's channel
            read.number(((1, 0), (0, 2), (3, 4), (19, 8)))
    header.xyb = bool(read())


def _colour(read: _Bits, header: Header) -> None:
    def points(count: int) -> list[float]:
        folded = [read.number(_CHROMATICITY) for _ in range(2 * count)]
        return [(-(value + 1) // 2 if value % 2 else value // 2) / 1e6 for value in folded]

    header.has_profile, space = bool(read()), read.number()
    header.channels = 1 if space == _GREY else 3
    if header.has_profile or space == _XYB:
        return
    white = points(1) if read.number() == _CUSTOM else None
    primaries = 1 if space == _GREY else read.number()
    corners = points(3) if primaries == _CUSTOM else None
    gamma = 1e7 / max(read(24), 1) if read() else None
    transfer = 13 if gamma else read.number()
    read.number()  # rendering intent
    header.codes = ColourCodes(12 if primaries == _P3 else primaries, transfer)
    if space != _GREY and (white or corners or gamma):
        gamma = 1.0 if transfer == 8 else gamma
        header.icc = rgb_profile(corners or header.codes.primaries, gamma, white)


def colour_bits(codes: ColourCodes, grey: bool) -> str:
    """A header's colour encoding for these codes, with the white point D65."""
    primaries = "" if grey else _enum(_P3 if codes.primaries == 12 else codes.primaries)
    return "00" + _enum(grey) + _enum(_D65) + primaries + "0" + _enum(codes.transfer) + _enum(1)


def with_twelve_bits(stream: bytes) -> bytes:
    """Declare a lossy stream of 8 bits as one of 12. Only the rounding of its output changes."""
    byte, bit = divmod(parse_header(stream).depth_at + 2, 8)  # the two depths differ in this bit
    edited = bytearray(stream)
    edited[len(SIGNATURE) + byte] |= 1 << bit
    return bytes(edited)


def with_header(stream: bytes, orientation: int, colour: str, peak_nits: float | None) -> bytes:
    """A codestream from imagecodecs, with this orientation and colour encoding."""
    old = parse_header(stream)
    tone = "1"
    if peak_nits:  # the peak as a 16-bit float, then defaults
        tone = "0" + _bits(int(np.float16(peak_nits).view(np.uint16)), 16) + "0" * 33
    fields = "01" + _bits(orientation - 1, 3) + "000"  # no size to show, preview or animation
    text = old.size_bits + fields + old.sample_bits + colour + tone + "00" + "1"
    header = int(text[::-1], 2).to_bytes((len(text) + 7) // 8, "little")
    return SIGNATURE + header + stream[old.length :]
