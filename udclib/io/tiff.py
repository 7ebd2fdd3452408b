"""TIFF photos, and what DNG shares with them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from udclib.errors import UDCError
from udclib.io.exif import add_exif_to_tiff
from udclib.io.icc import cmyk_to_srgb, srgb_profile
from udclib.io.images import Metadata, TiffTag
from udclib.io.pixels import check_size, from_float, full_scale, to_float
from udclib.io.tagging import photo_metadata
from udclib.messages import tell

RAW_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_XMP_TAG = 700


def directories(tiff: TiffFile) -> list[TiffPage]:
    """The first few directories and their children: where raw formats keep the sensor's image."""
    pages = [page.aspage() for page in tiff.pages[:8]]
    children = [child.aspage() for page in pages for child in (page.pages or [])[:16]]
    return pages + children


def check_page(page: TiffPage) -> None:
    """Refuse an oversized or truncated image before it is decoded."""
    check_size(page.imagewidth, page.imagelength)
    if page.is_tiled:
        check_size(page.tilewidth, page.tilelength)
    if page.samplesperpixel > 5 or page.imagedepth > 1 or page.tiledepth > 1:
        raise UDCError(f"It holds an array of shape {page.shape}, not an image.")
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    size = page.parent.filehandle.size
    if not segments or any(not count or start + count > size for start, count in segments):
        raise UDCError("The file is truncated. Copy or download it again.")


def page_samples(page: TiffPage) -> np.ndarray:
    """Decode a checked page to H x W x C."""
    planes, _, height, width, channels = page.shaped
    samples = page.asarray().reshape(planes, height, width, channels)
    return samples[0] if planes == 1 else np.moveaxis(samples[..., 0], 0, -1)


def read_tiff(path: Path, tiff: TiffFile) -> tuple[np.ndarray, Metadata]:
    page = tiff.pages.first
    check_page(page)
    if any(not other.aspage().is_reduced for other in tiff.pages[1:3]):
        tell(f"{path} holds several images. Only the first is read.")
    icc = page.iccprofile
    metadata = photo_metadata("TIFF", path, icc, page.tags.valueof(_XMP_TAG))
    return _as_grey_or_rgb(page, page_samples(page), icc), metadata


def _as_grey_or_rgb(page: TiffPage, samples: np.ndarray, icc: bytes | None) -> np.ndarray:
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return (page.colormap.T >> 8).astype(np.uint8)[samples[..., 0].astype(np.uint16)]
    if kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return samples  # the JPEG decoder has converted it
    if kind not in (0, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED):
        raise UDCError(
            f"Its colour model ({getattr(kind, 'name', kind)}) is not read. Save it as RGB."
        )
    bits = page.bitspersample
    # One channel of 10 to 14 bits may be a mosaic, whose counts must stay as they are.
    if samples.dtype.kind in "ub" and (bits < 8 or (8 < bits < 16 and samples.shape[2] > 1)):
        samples = from_float(samples / np.float32(2**bits - 1), "u1" if bits < 8 else "u2")
    if kind == PHOTOMETRIC.SEPARATED:
        return np.dstack([cmyk_to_srgb(samples[..., :4], icc), samples[..., 4:]])
    if kind == PHOTOMETRIC.MINISWHITE:
        samples[..., 0] = full_scale(samples.dtype) - samples[..., 0]
    if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        values = to_float(samples)
        np.divide(values[..., :-1], values[..., -1:], values[..., :-1], where=values[..., -1:] > 0)
        samples = from_float(values, samples.dtype)
    return samples


def write_directory(
    path: Path, samples: np.ndarray, metadata: Metadata, tags: Iterable[TiffTag], **options: Any
) -> None:
    """Write one uncompressed image with its EXIF."""
    tifffile.imwrite(
        path,
        samples[..., 0] if samples.shape[2] == 1 else samples,
        byteorder="<",
        bigtiff=False,
        metadata=None,
        software="udclib",
        planarconfig=None if samples.shape[2] == 1 else "contig",
        extratags=[(*tag, True) for tag in tags],
        **options,
    )
    add_exif_to_tiff(path, metadata.exif, metadata.orientation)


def write_tiff(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    channels = samples.shape[2]
    needs_tag = metadata.encoding == "srgb" and channels > 2
    write_directory(
        path,
        samples,
        metadata,
        [(_XMP_TAG, 1, len(metadata.xmp), metadata.xmp)] if metadata.xmp else [],
        photometric="rgb" if channels > 2 else "minisblack",
        extrasamples=["unassalpha"] if channels in (2, 4) else None,
        iccprofile=metadata.icc or (srgb_profile() if needs_tag else None),
    )
