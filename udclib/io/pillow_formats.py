"""WebP, BMP and PIL images.

Files are opened by their plugin's class: ``Image.open`` refuses a 200-megapixel phone photo unless
a global limit is changed, and that limit belongs to the calling program.
"""

import dataclasses
import io
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from udclib.errors import UDCError
from udclib.io.exif import EXIF_PREFIX, oriented_exif
from udclib.io.icc import cmyk_to_srgb, profile_space
from udclib.io.images import Metadata
from udclib.io.pixels import check_side, check_size
from udclib.io.privacy import public_exif, public_xmp
from udclib.io.tagging import photo_metadata
from udclib.isp import Encoding

_WEBP_SIDE = 16_383


def _metadata(image: Image.Image) -> Metadata:
    info = image.info
    encoding: Encoding | None = None
    if image.format in ("JPEG", "MPO", "WEBP") or "srgb" in info:
        encoding = "srgb"
    elif "gamma" in info:
        encoding = "linear" if info["gamma"] > 0.9 else "srgb"
    icc = info.get("icc_profile")
    return photo_metadata(image.format, info.get("exif"), icc, info.get("xmp"), encoding)


def pil_samples(image: Image.Image) -> tuple[np.ndarray, Metadata]:
    """The samples of a PIL image as grey or RGB, with or without alpha."""
    check_size(*image.size)
    image.load()
    metadata = _metadata(image)
    if image.mode == "CMYK":
        return cmyk_to_srgb(np.asarray(image), image.info.get("icc_profile")), metadata
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
        mode += "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image), metadata


def read_webp(path: Path) -> tuple[np.ndarray, Metadata]:
    from PIL.WebPImagePlugin import WebPImageFile

    data = path.read_bytes()
    if data[12:16] == b"VP8X":  # opening allocates the canvas
        check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)))
    image = WebPImageFile(io.BytesIO(data))
    if image.n_frames > 1:
        raise UDCError("It is an animation. Save its frames as separate images.")
    samples, metadata = pil_samples(image)
    lossless = any(name == b"VP8L" for name, _ in _webp_chunks(data))
    return samples, dataclasses.replace(metadata, lossless=lossless)


def read_bmp(path: Path) -> tuple[np.ndarray, Metadata]:
    from PIL.BmpImagePlugin import BmpImageFile

    return pil_samples(BmpImageFile(io.BytesIO(path.read_bytes())))


def write_webp(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    check_side(samples, _WEBP_SIDE, "WebP")
    Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples).save(
        path,
        "WEBP",
        quality=80 if quality == 100 else quality,  # without loss, it is the effort
        lossless=quality == 100,
        exact=True,
        exif=oriented_exif(metadata.exif, metadata.orientation),
        icc_profile=metadata.icc if profile_space(metadata.icc) == b"RGB " else None,  # no grey
        xmp=metadata.xmp or b"",
    )


def _webp_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, end = 12, min(len(data), 8 + int.from_bytes(data[4:8], "little"))
    while at + 8 <= end:
        name, size = struct.unpack_from("<4sI", data, at)
        yield name, data[at + 8 : at + 8 + size]
        at += 8 + size + size % 2


def public_webp(data: bytes) -> tuple[bytes, tuple[str, ...]]:
    """The file with the same pixels and no private metadata."""
    body = [b"WEBP"]
    for name, content in _webp_chunks(data):
        if name == b"EXIF":
            content = public_exif(content).removeprefix(EXIF_PREFIX)
        elif name == b"XMP ":
            content = public_xmp(content)
        elif name not in (b"VP8X", b"ICCP", b"ALPH", b"VP8 ", b"VP8L", b"ANIM", b"ANMF"):
            continue
        body += [struct.pack("<4sI", name, len(content)), content, bytes(len(content) % 2)]
    return b"".join([struct.pack("<4sI", b"RIFF", sum(map(len, body))), *body]), ()
