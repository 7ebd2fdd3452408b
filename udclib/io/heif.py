"""HEIC (through the optional pillow-heif) and AVIF: two codecs in one container.

The codecs do only the pixels. Colour tags, orientation and metadata are read and written here.
"""

import dataclasses
import io
import re
import struct
from pathlib import Path

import imagecodecs
import numpy as np

from udclib.errors import UDCError, import_extra
from udclib.io.boxes import Heif, Item, boxes, pack_heif, parse_heif
from udclib.io.directories import empty_block
from udclib.io.exif import EXIF_PREFIX, oriented_exif
from udclib.io.images import ColourCodes, Metadata
from udclib.io.jpeg import public_jpeg
from udclib.io.pixels import check_size, narrow, undo_upright, upright, widen
from udclib.io.privacy import public_exif, public_xmp
from udclib.io.tagging import photo_metadata, with_colour_codes
from udclib.io.xmp import clean_xmp

# For each EXIF orientation: quarter turns anticlockwise, then a flip (0 upside down, 1 sideways).
_TRANSFORMS = {1: (0, None), 2: (0, 1), 3: (2, None), 4: (0, 0), 5: (1, 0), 6: (3, None)}
_TRANSFORMS |= {7: (3, 0), 8: (1, None)}
_KEPT_PROPERTIES = (b"clli", b"mdcv", b"amve", b"ndwt", b"pasp")  # HDR levels; the pixels' shape
_XMP_LABEL = b"\0application/rdf+xml\0"
_IDENTITY = 0  # the matrix code for RGB that is stored as it is
_PLAIN_MATRICES = (1, 5, 6, 9)
# Told of a single frame, x265 declares a still or intra profile, which hardware decoders lack.
_MAIN_PROFILE = {"x265:keyint": "2", "x265:total-frames": "2", "x265:repeat-headers": "1"}


def read_heic(path: Path) -> tuple[np.ndarray, Metadata]:
    pillow_heif, data = import_extra("pillow_heif", "heic"), path.read_bytes()
    heif = _checked(data)
    image = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    check_size(*image.size)
    metadata = _describe(data, heif, "HEIC", image.info["bit_depth"])
    # libheif has turned the picture upright. Where nothing needed turning, EXIF may still say how
    # the sensor was held.
    if (orientation := _orientation(heif.items[heif.primary])) != 1:
        metadata = dataclasses.replace(metadata, orientation=orientation)
    samples = widen(np.array(image), image.info["bit_depth"])
    return undo_upright(samples, metadata.orientation), metadata


def read_avif(path: Path) -> tuple[np.ndarray, Metadata]:
    data = path.read_bytes()
    if data[8:12] == b"avis":
        raise UDCError("It is an animation. Save its frames as separate images.")
    heif = _checked(data)
    primary = heif.items[heif.primary]
    config = next(filter(None, (item.find(b"av1C") for item in _coded_items(heif))))
    bits = 12 if config[2] & 0x20 else 10 if config[2] & 0x40 else 8
    metadata = _describe(data, heif, "AVIF", bits)
    samples = widen(imagecodecs.avif_decode(data, 0), bits)
    if aperture := primary.find(b"clap"):  # size and offset from the centre, as fractions
        fractions = struct.unpack(">4IiIiI", aperture)
        width, height, right, down = np.divide(fractions[::2], fractions[1::2])
        top, left = (len(samples) - height) / 2 + down, (samples.shape[1] - width) / 2 + right
        samples = samples[int(top) :, int(left) :][: int(height), : int(width)]
    lossless = metadata.colour_codes is not None and metadata.colour_codes.matrix == _IDENTITY
    return samples, dataclasses.replace(
        metadata, orientation=_orientation(primary), lossless=lossless
    )


def _checked(data: bytes) -> Heif:
    heif = parse_heif(data)
    if size := heif.items[heif.primary].find(b"ispe"):
        check_size(*struct.unpack_from(">II", size, 4))
    return heif


def _coded_items(heif: Heif) -> list[Item]:
    """The primary image and, if it is a grid, its tiles."""
    tiles = (ids for kind, id, ids in heif.references if kind == b"dimg" and id == heif.primary)
    return [heif.items[id] for id in (heif.primary, *next(tiles, ()))]


def _orientation(image: Item) -> int:
    """The EXIF orientation that does what the image's turns and flips do."""
    turned = probe = np.arange(6).reshape(2, 3)
    for (name, content), _ in image.properties:
        if name == b"irot":
            turned = np.rot90(turned, content[0] & 3)
        elif name == b"imir":
            turned = np.flip(turned, content[0] & 1)
    return next(code for code in _TRANSFORMS if np.array_equal(upright(probe, code), turned))


def _exif_of(item: Item) -> bytes:
    return item.data[4 + int.from_bytes(item.data[:4]) :]


def _is_xmp(item: Item) -> bool:
    return item.kind == b"mime" and b"rdf+xml" in item.label


def _describe(data: bytes, heif: Heif, format: str, bits: int) -> Metadata:
    images = _coded_items(heif)

    def colour(kind: bytes) -> bytes | None:
        return next(filter(None, (image.find(b"colr", kind) for image in images)), None)

    links = heif.references
    about = [heif.items[id] for kind, id, ids in links if kind == b"cdsc" and heif.primary in ids]
    exif = next((_exif_of(item) for item in about if item.kind == b"Exif"), None)
    xmp = next((item.data for item in about if _is_xmp(item)), None)
    metadata = photo_metadata(format, exif, colour(b"prof") or colour(b"rICC"), xmp, "srgb")
    if codes := colour(b"nclx"):
        primaries, transfer, matrix, flags = struct.unpack_from(">3HB", codes)
        metadata = with_colour_codes(
            metadata, ColourCodes(primaries, transfer, matrix, flags > 127)
        )
    roles = b" ".join(item.kind + (item.find(b"auxC") or b"") for item in heif.items.values())
    parts = {
        "gain map": re.search(rb"tmap|gainmap", roles),
        "depth map": re.search(rb"depth|auxid:2", roles),
        "video": _has_video(data),
    }
    return dataclasses.replace(
        metadata,
        bits=bits,
        left_out=tuple(name for name, present in parts.items() if present),
        own_blocks=tuple(one for one, _ in images[0].properties if one[0] in _KEPT_PROPERTIES),
    )


def _has_video(data: bytes) -> bool:
    """Android keeps a motion photo's video in ``mpvd``, and Samsung in its trailer ``sefd``."""
    names = (name for name, content in boxes(data) if name != b"sefd" or b"ftyp" in content)
    return any(name in (b"mpvd", b"moov", b"sefd") for name in names)


def _codes(metadata: Metadata) -> ColourCodes:
    """The source's codes, with a matrix that both codecs can apply."""
    if (codes := metadata.colour_codes) is None:
        # 2 is "unspecified", which leaves it to the profile.
        return ColourCodes(2, 2) if metadata.icc else ColourCodes()
    fallback = 9 if codes.primaries == 9 else 6
    return codes if codes.matrix in _PLAIN_MATRICES else codes._replace(matrix=fallback)


def write_heic(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    mode = ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1] + ";16" * (samples.dtype == np.uint16)
    codes, encoded = _codes(metadata), io.BytesIO()
    import_extra("pillow_heif", "heic").encode(
        mode,
        samples.shape[1::-1],
        samples.tobytes(),
        encoded,
        quality=quality,
        chroma=420,
        # Seven times as fast as the default, for a file that is some 6% larger.
        enc_params={"preset": "ultrafast", **_MAIN_PROFILE},
        color_primaries=codes.primaries,
        transfer_characteristics=codes.transfer,
        matrix_coefficients=codes.matrix,
        full_range_flag=int(codes.full_range),
    )
    path.write_bytes(_tagged(encoded.getvalue(), metadata, codes))


def write_avif(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    bits = 8 if samples.dtype == np.uint8 else 10 if metadata.bits == 10 else 12
    codes = _codes(metadata)._replace(full_range=True)
    if quality == 100 and samples.shape[2] > 2:
        codes = codes._replace(matrix=_IDENTITY)
    encoded = imagecodecs.avif_encode(
        narrow(samples, bits),
        quality,
        speed=8,
        bitspersample=bits,
        primaries=codes.primaries,
        transfer=codes.transfer,
        matrix=codes.matrix,
    )
    path.write_bytes(_tagged(bytes(encoded), metadata, codes))


def _tagged(encoded: bytes, metadata: Metadata, codes: ColourCodes) -> bytes:
    heif = parse_heif(encoded)
    primary = heif.items[heif.primary]
    added = [(b"colr", b"nclx" + struct.pack(">3HB", *codes[:3], codes.full_range << 7))]
    added += [(b"colr", b"prof" + metadata.icc)] if metadata.icc else []
    kept = [one for one in primary.properties if one[0][0] != b"colr"]
    kept += [(one, False) for one in (*added, *metadata.own_blocks)]
    primary.properties = sorted(kept, key=lambda one: one[0][0] == b"clap")  # transforms come last
    turns, flip = _TRANSFORMS[metadata.orientation]
    transforms = [(b"irot", bytes([turns]))] if turns else []
    transforms += [] if flip is None else [(b"imir", bytes([flip]))]
    for item in heif.items.values():  # alpha turns too
        if item is primary or item.find(b"auxC"):
            item.properties += [(one, True) for one in transforms]
    if exif := oriented_exif(metadata.exif, metadata.orientation):
        heif.describe_primary(Item(b"Exif", data=_exif_data(EXIF_PREFIX + exif), hidden=True))
    if metadata.xmp:
        heif.describe_primary(Item(b"mime", _XMP_LABEL, metadata.xmp, hidden=True))
    return pack_heif(heif)


def _exif_data(block: bytes) -> bytes:
    return len(EXIF_PREFIX).to_bytes(4) + block


def public_heif(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same images and no private metadata, and the parts that it has lost."""
    heif, has_video = parse_heif(data), _has_video(data)
    for id, item in list(heif.items.items()):
        item.properties = [one for one in item.properties if one[0][0] not in (b"udes", b"uuid")]
        if item.kind == b"Exif":
            item.data = _exif_data(public_exif(_exif_of(item)) or EXIF_PREFIX + empty_block())
        elif _is_xmp(item):
            item.data = public_xmp((clean_xmp(item.data) or b"") if has_video else item.data)
        elif item.kind == b"jpeg":
            item.data = public_jpeg(item.data)[0]
        elif not item.find(b"ispe"):  # no image, so a maker's own metadata
            del heif.items[id]
    heif.references = [link for link in heif.references if {link[1], *link[2]} <= heif.items.keys()]
    return pack_heif(heif), ("video",) * has_video
