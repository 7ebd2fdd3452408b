"""The boxes that HEIC, AVIF and JPEG XL files are made of, and HEIF's items (ISO 23008-12)."""

import dataclasses
import struct
from collections.abc import Iterator

from udclib.errors import UDCError

Box = tuple[bytes, bytes]  # name and content
_TRUNCATED = "The file is truncated. Copy or download it again."


def boxes(data: bytes, at: int = 0) -> Iterator[Box]:
    """The boxes from ``at`` on. The last one is cut short if the data is."""
    while at + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        start = at + (16 if size == 1 else 8)
        size = int.from_bytes(data[at + 8 : start]) if size == 1 else size or len(data) - at
        yield name, data[start : at + size]
        at = max(at + size, start)


def box(name: bytes, *contents: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, contents)), name), *contents])


class _Numbers:
    """Reads big-endian integers from a box that starts with a version and flags."""

    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0
        self.version, self.flags = self(1), self(3)

    def __call__(self, size: int) -> int:
        self.at += size
        if self.at > len(self.content):
            raise UDCError(_TRUNCATED)
        return int.from_bytes(self.content[self.at - size : self.at])


@dataclasses.dataclass
class Item:
    """An image, a tile or a block of metadata."""

    kind: bytes
    #: Its name and, for the kind ``mime``, its content type, each ending in a zero.
    label: bytes = b"\0"
    data: bytes = b""
    hidden: bool = False
    #: Each with whether a reader must understand it.
    properties: list[tuple[Box, bool]] = dataclasses.field(default_factory=list)

    def find(self, name: bytes, prefix: bytes = b"") -> bytes | None:
        """What follows ``prefix`` in the first such property."""
        found = (content for (kind, content), _ in self.properties if kind == name)
        return next((one[len(prefix) :] for one in found if one.startswith(prefix)), None)


@dataclasses.dataclass
class Heif:
    """The items of a HEIC or AVIF file."""

    brands: bytes
    primary: int
    items: dict[int, Item]
    #: Kind, from, to.
    references: list[tuple[bytes, int, list[int]]]
    #: The content of the box that groups items, such as a picture and its HDR alternative.
    groups: bytes = b""

    def describe_primary(self, item: Item) -> None:
        """Add a block of metadata about the primary image."""
        id = max(self.items) + 1
        self.items[id] = item
        self.references.append((b"cdsc", id, [self.primary]))


def parse_heif(data: bytes) -> Heif:
    top = dict(boxes(data))
    meta = dict(boxes(top.get(b"meta", b""), 4))
    if not meta.keys() >= {b"pitm", b"iinf", b"iloc", b"iprp"}:
        raise UDCError(_TRUNCATED)
    items = {}
    for _, content in boxes(meta[b"iinf"], 8 if meta[b"iinf"][0] else 6):
        read = _Numbers(content)
        id, _, kind = read(4 if read.version > 2 else 2), read(2), read(4).to_bytes(4)
        items[id] = Item(kind, content[read.at :], hidden=bool(read.flags & 1))
    _read_data(items, _Numbers(meta[b"iloc"]), data, meta.get(b"idat", b""))
    _read_properties(items, meta[b"iprp"])
    references, links = [], meta.get(b"iref", b"\0")
    for kind, content in boxes(links, 4):
        read, size = _Numbers(bytes(4) + content), 4 if links[0] else 2
        references.append((kind, read(size), [read(size) for _ in range(read(2))]))
    primary = int.from_bytes(meta[b"pitm"][4:])
    return Heif(top[b"ftyp"], primary, items, references, meta.get(b"grpl", b""))


def _read_data(items: dict[int, Item], read: _Numbers, file: bytes, inline: bytes) -> None:
    offset_size, length_size, base_size, index_size = *divmod(read(1), 16), *divmod(read(1), 16)
    id_size, budget = 4 if read.version > 1 else 2, 2 * len(file)
    for _ in range(read(id_size)):
        id, source = read(id_size), inline if read.version and read(2) & 15 else file
        _, base, parts = read(2), read(base_size), []
        for _ in range(read(2)):
            read(index_size if read.version else 0)
            start = base + read(offset_size)
            end = start + (read(length_size) or len(source) - start)
            if end > len(source) or (budget := budget - max(end - start, 1)) < 0:
                raise UDCError(_TRUNCATED)
            parts.append(source[start:end])
        if id in items:
            items[id].data = b"".join(parts)


def _read_properties(items: dict[int, Item], content: bytes) -> None:
    properties = list(boxes(dict(boxes(content))[b"ipco"]))
    for read in (_Numbers(table) for name, table in boxes(content) if name == b"ipma"):
        size = 1 + (read.flags & 1)
        for _ in range(read(4)):
            id = read(4 if read.version else 2)
            for essential, index in [divmod(read(size), 1 << 8 * size - 1) for _ in range(read(1))]:
                if index and id in items:
                    items[id].properties.append((properties[index - 1], bool(essential)))


def pack_heif(heif: Heif) -> bytes:
    """The inverse of :func:`parse_heif`. Nothing else of the parsed file is in the result."""
    items, plain = heif.items, bytes(4)  # version 0, no flags
    infos = [
        box(b"infe", struct.pack(">B2x?HH4s", 2, item.hidden, id, 0, item.kind), item.label)
        for id, item in items.items()
    ]
    links = [
        box(kind, struct.pack(f">{len(targets) + 2}H", id, len(targets), *targets))
        for kind, id, targets in heif.references
    ]
    indices: dict[Box, int] = {}
    rows = []
    for id, item in sorted(items.items()):
        if own := [
            indices.setdefault(p, len(indices) + 1) | must << 15 for p, must in item.properties
        ]:
            rows.append(struct.pack(f">HB{len(own)}H", id, len(own), *own))
    properties = box(b"ipco", *(box(*one) for one in indices))
    properties += box(b"ipma", struct.pack(">II", 1, len(rows)), *rows)
    # Phones keep the few bytes that describe a derived image in the header.
    inline = {id: item.data for id, item in items.items() if item.kind in (b"grid", b"iovl")}

    def head(data_start: int) -> bytes:
        places, ends = [], [data_start, 0]
        for id, item in items.items():
            where, size = id in inline, len(item.data)
            places.append(struct.pack(">4H", id, where, 0, size > 0))
            places.append(struct.pack(">II", ends[where], size) if size else b"")
            ends[where] += size
        return box(b"ftyp", heif.brands) + box(
            b"meta",
            plain,
            box(b"hdlr", bytes(8), b"pict", bytes(13)),
            box(b"pitm", plain, heif.primary.to_bytes(2)),
            box(b"iloc", struct.pack(">B3xBxH", 1, 0x44, len(items)), *places),
            box(b"iinf", plain, len(items).to_bytes(2), *infos),
            box(b"iref", plain, *links) if links else b"",
            box(b"iprp", properties),
            box(b"grpl", heif.groups) if heif.groups else b"",
            box(b"idat", *inline.values()) if inline else b"",
        )

    stored = (item.data for id, item in items.items() if id not in inline)
    return head(len(head(0)) + 8) + box(b"mdat", *stored)
