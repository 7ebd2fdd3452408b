"""TIFF's directories, which EXIF and DNG share. Values stay the bytes that they are."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Buffer = bytes | bytearray | memoryview

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, SIGNED_RATIONAL = 1, 2, 3, 4, 5, 7, 10
EXIF, GPS, INTEROP = 34665, 34853, 40965  # the tags that point to directories of their own
XMP, RECORDS, RESOURCES = 700, 33723, 34377  # the tags for XMP, IPTC and Photoshop's resources
# One value of each of TIFF's types, as NumPy spells it.
_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "2u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4"}
_TYPES |= {10: "2i4", 11: "f4", 12: "f8", 13: "u4", 16: "u8", 17: "i8", 18: "u8", 129: "u1"}
_SIZES = {kind: np.dtype(name).itemsize for kind, name in _TYPES.items()}


class Entry(NamedTuple):
    kind: int
    length: int
    value: Buffer
    #: Where the value lies in its block; None for a new one.
    offset: int | None = None


class Directories:
    """A TIFF file or an EXIF block. Damage raises ``ValueError`` or ``struct.error``."""

    def __init__(self, source: Buffer | Path) -> None:
        self.data = (
            np.memmap(source, mode="r").data if isinstance(source, Path) else memoryview(source)
        )
        if bytes(self.data[:2]) not in (b"II", b"MM"):
            raise ValueError("it has no byte order mark")
        self.order = "<" if self.data[0] == ord("I") else ">"
        big = b"+" in bytes(self.data[2:4])  # BigTIFF
        self._count = struct.Struct(self.order + "HQ"[big])
        self.pointer = struct.Struct(self.order + "IQ"[big])
        self._head = struct.Struct(self.order + ("HHQ" if big else "HHI"))
        self._entry_size = self._head.size + self.pointer.size
        self.header_size = 2 * self.pointer.size
        (self.first,) = self.pointer.unpack_from(self.data, self.pointer.size)

    def link_at(self, start: int) -> int:
        """Where the directory at ``start`` ends with its link to the next one."""
        (count,) = self._count.unpack_from(self.data, start)
        return start + self._count.size + count * self._entry_size

    def following(self, start: int) -> int:
        """Where the next directory starts; 0 if there is none."""
        link = self.data[self.link_at(start) :][: self.pointer.size]
        return self.pointer.unpack(link)[0] if len(link) == self.pointer.size else 0

    def read(self, start: int) -> dict[int, Entry]:
        """The directory at ``start``, without the entries whose values cannot be found."""
        entries = {}
        for at in range(start + self._count.size, self.link_at(start), self._entry_size):
            tag, kind, count = self._head.unpack_from(self.data, at)
            size, offset = count * _SIZES.get(kind, 0), at + self._head.size
            if size > self.pointer.size:
                (offset,) = self.pointer.unpack_from(self.data, offset)
            if size and offset + size <= len(self.data):
                entries[tag] = Entry(kind, count, self.data[offset : offset + size], offset)
        return entries

    def integers(self, entry: Entry | None) -> list[int]:
        if entry is None or _TYPES[entry.kind][0] not in "ui":
            return []
        return np.frombuffer(entry.value, self.order + _TYPES[entry.kind]).tolist()

    def child(self, entries: dict[int, Entry], tag: int) -> dict[int, Entry]:
        """The directory that ``tag`` points to; empty if it is absent or damaged."""
        try:
            return self.read(self.integers(entries.get(tag))[0])
        except (IndexError, OverflowError, struct.error):
            return {}

    def entry(self, kind: int, value: Any) -> Entry:
        """A new entry from bytes, text or numbers. A rational is two integers."""
        if isinstance(value, str):
            value = value.encode() + b"\0"
        if not isinstance(value, bytes):
            value = np.array(value, self.order + _TYPES[kind].removeprefix("2")).tobytes()
        return Entry(kind, len(value) // _SIZES[kind], value)

    def table(self, entries: dict[int, Entry], following: int = 0) -> bytes:
        """A directory whose long values already lie at their offsets."""
        parts = [self._count.pack(len(entries))]
        for tag, (kind, count, value, offset) in sorted(entries.items()):
            short = len(value) <= self.pointer.size
            field = bytes(value) if short else self.pointer.pack(offset)
            parts += [self._head.pack(tag, kind, count), field.ljust(self.pointer.size, b"\0")]
        return b"".join(parts) + self.pointer.pack(following)

    def append(self, block: bytearray, entries: dict[int, Entry]) -> int:
        """Add a directory and its new values to ``block``, and return where it starts."""
        placed = dict(entries)
        for tag, entry in entries.items():
            if entry.offset is None and len(entry.value) > self.pointer.size:
                block += bytes(len(block) % 2)  # offsets are even
                placed[tag] = entry._replace(offset=len(block))
                block += entry.value
        block += bytes(len(block) % 2)
        start = len(block)
        block += self.table(placed)
        return start

    def make_first(self, block: bytearray, entries: dict[int, Entry]) -> None:
        """Append a directory, and point the header at it."""
        start = self.append(block, entries)
        self.pointer.pack_into(block, self.pointer.size, start)


def empty_block(order: str = "<") -> bytes:
    """A header and a directory without entries."""
    return (b"II" if order == "<" else b"MM") + struct.pack(order + "HIHI", 42, 8, 0, 0)
