"""IPTC captions and keywords, and the Photoshop resources that carry them."""

import struct
from collections.abc import Iterator

IPTC = 0x0404
_THUMBNAILS = (0x0409, 0x040C)


def resources(block: bytes) -> Iterator[tuple[int, bytes]]:
    """The id and content of each Photoshop image resource."""
    at = 0
    while block[at : at + 4] == b"8BIM" and at + 12 <= len(block):
        start = at + 6 + (block[at + 6] + 2) // 2 * 2 + 4  # after its padded name and its size
        size = int.from_bytes(block[start - 4 : start])
        yield int.from_bytes(block[at + 4 : at + 6]), block[start : start + size]
        at = start + size + size % 2


def pack_resource(id: int, content: bytes) -> bytes:
    return struct.pack(">4sHHI", b"8BIM", id, 0, len(content)) + content + bytes(len(content) % 2)


def clean_resources(block: bytes) -> bytes | None:
    """The resources without the thumbnail."""
    found = list(resources(block))
    if any(id in _THUMBNAILS for id, _ in found):
        block = b"".join(pack_resource(*one) for one in found if one[0] not in _THUMBNAILS)
    return block or None


def data_sets(records: bytes) -> Iterator[tuple[tuple[int, int], bytes]]:
    """The (record, number) and the bytes of each IPTC data set."""
    at = 0
    while records[at : at + 1] == b"\x1c" and at + 5 <= len(records):
        size, start = int.from_bytes(records[at + 3 : at + 5]), at + 5
        if size & 0x8000:  # then it counts the bytes of the real size
            start += size & 0x7FFF
            size = int.from_bytes(records[at + 5 : start])
        yield (records[at + 1], records[at + 2]), records[at : start + size]
        at = start + size
