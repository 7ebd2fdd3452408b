"""Finding breaks in a Matroska or WebM file (RFC 9559).

FFmpeg takes a file that is cut short as ended, and skips over a broken part, both without an error.
"""

from pathlib import Path
from typing import BinaryIO

_SEGMENT, _CLUSTER, _TIMESTAMP = 0x18538067, 0x1F43B675, 0xE7
_BLOCK_GROUP, _BLOCKS = 0xA0, (0xA1, 0xA3)
_OPENED = (_SEGMENT, _CLUSTER, _BLOCK_GROUP)
_PASSED = {
    *(0x1A45DFA3, 0xEC, 0xBF),  # the header, padding, a checksum
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    *(0x5854, 0xA7, 0xAB, 0xAF),  # in a cluster
    *(0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xC8),  # in a block group
}


def find_break(path: Path) -> int | None:
    """The timestamp of the last whole block before a break; None if the file is whole."""
    length, cluster, latest = path.stat().st_size, 0, 0
    promised = length  # a live recording does not state its segment's size
    with path.open("rb") as file:
        while file.tell() < min(length, promised):
            name, (size, unknown) = _element_name(file), _size(file)
            end = file.tell() + size
            if name in _OPENED:
                promised = end if name == _SEGMENT and not unknown else promised
                continue
            if end > length or name not in (_TIMESTAMP, *_BLOCKS, *_PASSED):
                return latest
            if name == _TIMESTAMP:
                cluster = int.from_bytes(file.read(min(size, 8)))
            elif name in _BLOCKS:
                _size(file)  # the track's number
                latest = max(latest, cluster + int.from_bytes(file.read(2), signed=True))
            file.seek(end)
    return latest if promised > length else None


def _number(file: BinaryIO) -> bytes:
    """A variable-length number, whose leading zeros count the bytes that follow."""
    first = file.read(1)
    return first + file.read(8 - int.from_bytes(first).bit_length())


def _element_name(file: BinaryIO) -> int:
    return int.from_bytes(_number(file))


def _size(file: BinaryIO) -> tuple[int, bool]:
    """A size, and whether it is the one that stands for "unknown"."""
    stored = _number(file)
    ones = (1 << 7 * len(stored)) - 1
    size = int.from_bytes(stored) & ones
    return size, size == ones
