"""XMP packets. Properties are cut out of the text, so that all the rest stays byte for byte."""

import hashlib
import re
from collections.abc import Callable

_TAG = re.compile(rb"""<(/?)([\w.:-]++)((?:[^<>"']++|"[^<"]*+"|'[^<']*+')*+)>""")
_ATTRIBUTE = re.compile(rb"""(?<!\s)\s++([\w.:-]++)\s*+=\s*+("[^"]*+"|'[^']*+')""")
# A file may choose any prefix for a namespace. The patterns below use these.
_PREFIXES = {
    b"http://ns.adobe.com/hdr-gain-map/1.0/": b"hdrgm",
    b"http://ns.google.com/photos/1.0/container/": b"Container",
    b"http://ns.google.com/photos/1.0/image/": b"GImage",
    b"http://ns.google.com/photos/1.0/depthmap/": b"GDepth",
    b"http://ns.google.com/photos/1.0/audio/": b"GAudio",
    b"http://ns.google.com/photos/dd/1.0/device/": b"Device",
}
_THUMBNAILS = rb".*:Thumbnails"
# What points to a gain map, depth map or video behind the picture. A JPEG's writer points anew.
_POINTERS = (
    rb"(hdrgm|Container):.*|Device:(Container|Profiles|Cameras)|.*:(MotionPhoto|MicroVideo).*"
)
_POINTER_NAMESPACES = re.compile(  # some readers look no further than these
    rb"""\sxmlns:\w++=["']http://ns\."""
    rb"""(adobe\.com/hdr-gain-map/1\.0|google\.com/photos/1\.0/container)/["']"""
)
_EXTENSION_NOTE = rb".*:HasExtendedXMP"
_EMPTY = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"></rdf:RDF></x:xmpmeta>'
)
_RDF_END = re.compile(rb"</([\w.-]++):RDF\s*>")


def _matcher(packet: bytes, pattern: bytes) -> Callable[[bytes], bool]:
    declared = re.findall(rb"""xmlns:([\w.-]++)\s*=\s*["']([^"'<]*+)""", packet)
    usual = {prefix: _PREFIXES.get(uri, prefix) for prefix, uri in declared}

    def matches(name: bytes) -> bool:
        prefix, _, local = name[:200].rpartition(b":")
        spelled = usual.get(prefix, prefix) + b":" + local
        return prefix != b"xmlns" and bool(re.fullmatch(pattern, spelled))

    return matches


def remove_properties(packet: bytes, pattern: bytes) -> bytes:
    """Cut out the elements and attributes whose ``prefix:name`` matches ``pattern``."""
    matches = _matcher(packet, pattern)
    kept, done, depth = [], 0, 0  # depth counts the open elements of one that is being cut
    for tag in _TAG.finditer(packet):
        step = -1 if tag[1] else 0 if tag[3].endswith(b"/") else 1
        if not depth:
            kept.append(packet[done : tag.start()])
        if depth or (step >= 0 and matches(tag[2])):
            depth += step
        else:
            kept.append(_ATTRIBUTE.sub(lambda one: b"" if matches(one[1]) else one[0], tag[0]))
        done = tag.end()
    return b"".join(kept) + (b"" if depth else packet[done:])


def clean_xmp(xmp: object) -> bytes | None:
    """The packet without thumbnails, and without pointers to other parts of its file."""
    packet = xmp.encode() if isinstance(xmp, str) else xmp
    if not isinstance(packet, bytes):
        return None
    packet = remove_properties(packet, _POINTERS + b"|" + _THUMBNAILS)
    return _POINTER_NAMESPACES.sub(b"", packet) or None


def xmp_orientation(packet: bytes | None) -> int:
    found = re.search(rb"""tiff:Orientation(?:=["']|>)([1-8])""", packet or b"")
    return int(found[1]) if found else 1


def add_descriptions(packet: bytes | None, descriptions: bytes) -> bytes:
    """Add ``rdf:Description`` elements to a packet, or to a new one."""
    if not packet or not (end := _RDF_END.search(packet)):
        return add_descriptions(_EMPTY, descriptions)
    descriptions = re.sub(rb"(?<=[</ ])rdf:", end[1] + b":", descriptions)
    return packet[: end.start()] + descriptions + packet[end.start() :]


def extension_id(packet: bytes | None) -> bytes | None:
    """The digest by which a JPEG's packet names its extension."""
    found = re.search(rb"""HasExtendedXMP\s*(?:=\s*["']|>)\s*(\w{32})""", packet or b"")
    return found[1] if found else None


def name_extension(packet: bytes | None, extension: bytes) -> bytes:
    """The packet, pointing to ``extension`` by its MD5 digest (XMP specification, part 3)."""
    digest = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper().encode()
    if packet and (old := extension_id(packet)):
        return packet.replace(old, digest)
    return add_descriptions(
        packet,
        b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" '
        b'xmpNote:HasExtendedXMP="%s"/>' % digest,
    )


def merge_extension(packet: bytes | None, extension: bytes | None) -> bytes | None:
    """One packet with the properties of both, for formats that do not limit its size."""
    if not packet or not extension or not (end := _RDF_END.search(extension)):
        return packet
    namespaces: dict[bytes, bytes] = {}  # those that the descriptions inherit
    parts, done, depth = [], 0, 0
    for tag in _TAG.finditer(extension, 0, end.start()):
        own = {one[1]: one[0] for one in _ATTRIBUTE.finditer(tag[3]) if b"xmlns" in one[1]}
        if not done:
            namespaces |= own
            done = tag.end() if tag[2].endswith(b":RDF") else 0
            continue
        if not depth:
            inherited = (text for name, text in namespaces.items() if name not in own)
            parts += [extension[done : tag.end(2)], *inherited]
            done = tag.end(2)
        depth += -1 if tag[1] else 0 if tag[3].endswith(b"/") else 1
    descriptions = b"".join(parts) + extension[done : end.start()]
    return add_descriptions(remove_properties(packet, _EXTENSION_NOTE), descriptions)
