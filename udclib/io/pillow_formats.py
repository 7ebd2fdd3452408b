"""JPEG, WebP, BMP and PIL images.

Files are opened by their plugin's class: ``Image.open`` refuses a 200-megapixel phone photo unless
a global limit is changed, and that limit belongs to the calling program.
"""

import io
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from udclib.errors import UDCError
from udclib.io.exif import exif_bytes
from udclib.io.icc import cmyk_to_srgb, profile_space
from udclib.io.images import Metadata
from udclib.io.pixels import check_size
from udclib.io.tagging import photo_metadata
from udclib.isp import Encoding

_JPEG_SEGMENT = 65_500  # the room in a marker segment, and the longest side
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


def read_jpeg(path: Path) -> tuple[np.ndarray, Metadata]:
    from PIL.JpegImagePlugin import JpegImageFile

    data = path.read_bytes()
    stream = io.BytesIO(data)
    image = JpegImageFile(stream)
    check_size(*image.size)
    if data.rfind(b"\xff\xd9", stream.tell()) < 0:  # libjpeg would fill the rest with grey
        raise UDCError("The JPEG is truncated. Copy or download it again.")
    if image.mode == "CMYK":
        return pil_samples(image)
    return imagecodecs.jpeg8_decode(data), _metadata(image)  # saves Pillow's two copies


def read_webp(path: Path) -> tuple[np.ndarray, Metadata]:
    from PIL.WebPImagePlugin import WebPImageFile

    data = path.read_bytes()
    if data[12:16] == b"VP8X":  # opening allocates the canvas
        check_size(*(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27)))
    image = WebPImageFile(io.BytesIO(data))
    if image.n_frames > 1:
        raise UDCError("It is an animation. Save its frames as separate images.")
    return pil_samples(image)


def read_bmp(path: Path) -> tuple[np.ndarray, Metadata]:
    from PIL.BmpImagePlugin import BmpImageFile

    return pil_samples(BmpImageFile(io.BytesIO(path.read_bytes())))


def _to_pil(samples: np.ndarray, longest: int, format: str) -> Image.Image:
    if max(samples.shape[:2]) > longest:
        raise UDCError(f"{format} holds at most {longest} pixels a side. Write a .png or .tif.")
    return Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)


def write_jpeg(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    _to_pil(samples, _JPEG_SEGMENT, "JPEG").save(
        path,
        "JPEG",
        quality=quality,
        subsampling="4:4:4",
        exif=exif_bytes(metadata.exif, metadata.orientation, _JPEG_SEGMENT),
        icc_profile=metadata.icc,
        xmp=metadata.xmp if len(metadata.xmp or b"") <= _JPEG_SEGMENT else None,
    )


def write_webp(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    _to_pil(samples, _WEBP_SIDE, "WebP").save(
        path,
        "WEBP",
        quality=quality,
        lossless=quality == 100,
        exact=True,
        exif=exif_bytes(metadata.exif, metadata.orientation),
        icc_profile=metadata.icc if profile_space(metadata.icc) == b"RGB " else None,  # no grey
        xmp=metadata.xmp or b"",
    )
