"""Telling formats apart by their content. Names and suffixes are often wrong."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from tifffile import TiffFile

from udclib.io.tiff import RAW_PHOTOMETRICS, directories

_DNG_VERSION = 50706
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff[\xc0-\xff]",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "RAW": rb"II\*\0....CR\x02|IIR[OS]\x08\0|MMOR\0\0|IIU\0.\0\0\0|FUJIFILM|....ftypcrx |\0MRM"
    rb"|FOVb|II.{4}HEAPCCDR|IIII.waR",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0....[\x0c-\x7c]\0\0\0",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1....(....){0,3}avif)",
    "JXL": rb"\xff\n|\0\0\0\x0cJXL \r\n\x87\n",
    "HEIC": rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    "HDR": rb"#\?(RADIANCE|RGBE)",
    "NPY": rb"\x93NUMPY",
}

INPUT_SUFFIXES = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif",
    ".hif", ".hdr", ".npy", ".dng", ".raw", ".raw10", ".raw12", ".mipi", ".3fr", ".arw", ".cr2",
    ".cr3", ".crw", ".dcr", ".erf", ".iiq", ".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf",
    ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f", ".avif", ".jxl",
})  # fmt: skip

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
