"""The table of file formats, and telling them apart by content: suffixes are often wrong."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tifffile import TiffFile

from udclib.io import heif, jpeg, jxl, pillow_formats, png, scenes
from udclib.io.directories import Directories
from udclib.io.images import Metadata
from udclib.io.privacy import public_directories
from udclib.io.tiff import RAW_PHOTOMETRICS, directories, write_tiff


@dataclass(frozen=True)
class Format:
    """One kind of photo file, and what it can hold."""

    #: A pattern for its first 32 bytes.
    signature: bytes
    suffixes: tuple[str, ...]
    #: Gives the stored samples. None where ``read_image`` must first see what the file holds.
    read: Callable[[Path], tuple[np.ndarray, Metadata]] | None
    #: Takes the path, the samples, the metadata and the quality.
    write: Callable[[Path, np.ndarray, Metadata, int], None] | None = None
    #: Gives the file without its private metadata, and the names of the parts that went with it.
    strip: Callable[[bytes], tuple[bytes, tuple[str, ...]]] | None = None
    bit_depths: tuple[int, ...] = (8,)
    has_alpha: bool = True
    has_orientation: bool = True
    #: Whether it has colour codes, and so the HLG and PQ curves.
    has_codes: bool = False
    has_iptc: bool = False


FORMATS = {
    "PNG": Format(
        rb"\x89PNG\r\n\x1a\n", (".png",), png.read_png, png.write_png, png.public_png,
        (8, 16), has_codes=True,
    ),
    "JPEG": Format(
        rb"\xff\xd8\xff[\xc0-\xff]", (".jpg", ".jpeg", ".jpe", ".jfif"),
        jpeg.read_jpeg, jpeg.write_jpeg, jpeg.public_jpeg, has_alpha=False, has_iptc=True,
    ),
    "TIFF": Format(
        rb"II[*+]\0|MM\0[*+]", (".tif", ".tiff"), None, write_tiff,
        lambda data: (public_directories(Directories(data), is_file=True), ()),
        (8, 16, 32), has_iptc=True,
    ),
    "WEBP": Format(
        rb"RIFF....WEBP", (".webp",),
        pillow_formats.read_webp, pillow_formats.write_webp, pillow_formats.public_webp,
    ),
    "BMP": Format(rb"BM....\0\0\0\0....[\x0c-\x7c]\0\0\0", (".bmp",), pillow_formats.read_bmp),
    "AVIF": Format(  # before HEIC, whose pattern also fits some of these
        rb"....ftyp(avi[fs]|m[is]f1....(....){0,3}avif)", (".avif",),
        heif.read_avif, heif.write_avif, heif.public_heif, (8, 16), has_codes=True,
    ),
    "HEIC": Format(
        rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", (".heic", ".heif", ".hif"),
        heif.read_heic, heif.write_heic, heif.public_heif, (8, 16), has_codes=True,
    ),
    "JXL": Format(
        rb"\xff\n|\0\0\0\x0cJXL \r\n\x87\n", (".jxl",),
        jxl.read_jxl, jxl.write_jxl, jxl.public_jxl, (8, 16, 32), has_codes=True,
    ),
    "HDR": Format(
        rb"#\?(RADIANCE|RGBE)", (".hdr",), None, scenes.write_radiance, scenes.public_radiance,
        (32,), has_alpha=False, has_orientation=False,
    ),
    "NPY": Format(
        rb"\x93NUMPY", (".npy",), None, scenes.write_npy, lambda data: (data, ()),
        (8, 16, 32), has_orientation=False,
    ),
}  # fmt: skip

INPUT_SUFFIXES = frozenset({
    *(suffix for format in FORMATS.values() for suffix in format.suffixes),
    ".dng", ".raw", ".raw10", ".raw12", ".mipi", ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr",
    ".erf", ".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2",
    ".rwl", ".sr2", ".srf", ".srw", ".x3f",
})  # fmt: skip

_DNG_VERSION = 50706
# Vendors' raws come first, since Canon's begin as a TIFF does.
_SIGNATURES = {
    "RAW": rb"II\*\0....CR\x02|IIR[OS]\x08\0|MMOR\0\0|IIU\0.\0\0\0|FUJIFILM|....ftypcrx |\0MRM"
    rb"|FOVb|II.{4}HEAPCCDR|IIII.waR"
} | {name: format.signature for name, format in FORMATS.items()}

_is_quiet = ContextVar("is_quiet", default=False)
for _codec in ("imagecodecs", "tifffile"):
    logging.getLogger(_codec).addFilter(lambda record: not _is_quiet.get())


@contextmanager
def quiet_codecs() -> Iterator[None]:
    """Drop the codecs' remarks on harmless oddities, in this thread only. Real damage raises."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def signature(path: Path) -> str | None:
    """The format that the first bytes announce. ``"TIFF"`` includes DNG and many vendors' raws."""
    with path.open("rb") as file:
        head = file.read(32)
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head, re.S)), None)


def tiff_format(tiff: TiffFile) -> str:
    """``"DNG"``, a vendor's ``"TIFF-RAW"``, or ``"TIFF"`` for a photo."""
    first = tiff.pages.first
    if _DNG_VERSION in first.tags:
        return "DNG"
    has_sensor_data = any(page.photometric in RAW_PHOTOMETRICS for page in directories(tiff))
    is_preview = "Make" in first.tags and (first.is_reduced or not first.imagewidth)
    return "TIFF-RAW" if has_sensor_data or is_preview else "TIFF"


def sniff(path: Path) -> str | None:
    """The file's :func:`signature`, with the kinds of TIFF told apart."""
    if (format := signature(path)) != "TIFF":
        return format
    with quiet_codecs(), TiffFile(path) as tiff:
        return tiff_format(tiff)
