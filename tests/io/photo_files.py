"""Photo files with metadata, put together from the specifications without the library's writers."""

import hashlib
import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from tests.io.raw_files import scene
from udclib import isp
from udclib.zoo import Restorer

INPUTS = Path(__file__).with_name("inputs")
SMOOTH = (scene(40, 56) * 600).astype(np.uint8)
IDENTITY = Restorer(None, isp.Domain("rgb", "linear"))
XMP, EXTENSION = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"


def encoded(format="JPEG", pixels=SMOOTH, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def segment(marker, content):
    return struct.pack(">BBH", 255, marker, len(content) + 2) + content


def with_segments(jpeg, *segments):
    return jpeg[:2] + b"".join(segments) + jpeg[2:]


def packet(attributes=b"", elements=b""):
    return (
        b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
        + b" ".join(
            b'xmlns:%s="http://example.org/%s/"' % (name, name)
            for name in (b"xmp", b"dc", b"exif", b"aux", b"photoshop", b"Iptc4xmpExt", b"xmpNote")
        )
        + b"><rdf:Description %s>%s</rdf:Description></rdf:RDF></x:xmpmeta>"
        % (attributes, elements)
    )


def extended_xmp(attributes, extension):
    digest = hashlib.md5(extension).hexdigest().upper().encode()
    main = packet(attributes + b' xmpNote:HasExtendedXMP="%s"' % digest)
    return segment(0xE1, XMP + main) + b"".join(
        segment(
            0xE1,
            EXTENSION
            + digest
            + struct.pack(">II", len(extension), at)
            + extension[at : at + 60000],
        )
        for at in range(0, len(extension), 60000)
    )


def iptc(*records):
    data = b"".join(struct.pack(">3BH", 0x1C, 2, n, len(text)) + text for n, text in records)
    resource = b"8BIM\4\4\0\0" + struct.pack(">I", len(data)) + data + bytes(len(data) % 2)
    return segment(0xED, b"Photoshop 3.0\0" + resource)


def canon_exif(order="<", orientation=6):
    """A maker note at 60 that points to 200, outside itself, and a thumbnail behind it."""

    def directory(*entries, following=0):
        table = b"".join(struct.pack(order + "HHII", *entry) for entry in entries)
        return struct.pack(order + "H", len(entries)) + table + struct.pack(order + "I", following)

    block = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8)
    block += directory((274, 4, 1, orientation), (34665, 4, 1, 38), following=120)
    block += directory((37500, 7, 18, 60))
    block = block.ljust(60, b"\0") + directory((6, 2, 12, 200))
    block = block.ljust(120, b"\0") + directory((513, 4, 1, 212), (514, 4, 1, 9))
    return block.ljust(200, b"\0") + b"SECRET EOS\0\0THUMBNAIL"
