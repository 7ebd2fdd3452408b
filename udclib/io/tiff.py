"""TIFF photos, and what DNG shares with them."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from udclib.errors import UDCError
from udclib.io import iptc
from udclib.io.directories import (
    ASCII,
    BYTE,
    LONG,
    RATIONAL,
    RECORDS,
    RESOURCES,
    SHORT,
    UNDEFINED,
    XMP,
    Directories,
    Entry,
    empty_block,
)
from udclib.io.exif import descriptive, oriented_exif
from udclib.io.icc import cmyk_to_srgb, srgb_profile
from udclib.io.images import Metadata, TiffTag
from udclib.io.pixels import check_size, from_float, full_scale, row_bands, to_float
from udclib.io.tagging import photo_metadata
from udclib.messages import tell

RAW_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_STRIP_BYTES = 1 << 20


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
    metadata = photo_metadata("TIFF", path, icc, page.tags.valueof(XMP))
    metadata = dataclasses.replace(metadata, iptc=_resources(path))
    return _as_grey_or_rgb(page, page_samples(page), icc), metadata


def _resources(path: Path) -> bytes | None:
    """The file's IPTC records, as the Photoshop resource that a JPEG keeps them in."""
    file = Directories(path)
    first = file.read(file.first)
    if RECORDS in first:
        return iptc.pack_resource(iptc.IPTC, bytes(first[RECORDS].value))
    return iptc.clean_resources(bytes(first[RESOURCES].value)) if RESOURCES in first else None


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
    path: Path, samples: np.ndarray, metadata: Metadata, tags: Iterable[TiffTag]
) -> None:
    """Write one uncompressed image: its EXIF block, its directory and then its pixels.

    With the block first, the offsets in a maker note stay right. tifffile cannot write that.
    """
    exif = Directories(oriented_exif(metadata.exif, metadata.orientation) or empty_block())
    height, width, channels = samples.shape
    row_bytes = samples[0].nbytes
    rows = max(1, _STRIP_BYTES // row_bytes)
    starts = np.arange(0, height, rows) * row_bytes
    across, down = metadata.dpi or (1, 1)
    defaults = {
        Base.Software: (ASCII, "udclib"),
        Base.XResolution: (RATIONAL, (round(across * 10), 10)),
        Base.YResolution: (RATIONAL, (round(down * 10), 10)),
        Base.ResolutionUnit: (SHORT, 2 if metadata.dpi else 1),
    }
    layout = {
        Base.ImageWidth: (LONG, width),
        Base.ImageLength: (LONG, height),
        Base.BitsPerSample: (SHORT, [8 * samples.itemsize] * channels),
        Base.Compression: (SHORT, 1),
        Base.SamplesPerPixel: (SHORT, channels),
        Base.RowsPerStrip: (LONG, rows),
        Base.StripByteCounts: (LONG, np.diff(starts, append=samples.nbytes)),
        Base.PlanarConfiguration: (SHORT, 1),
        Base.SampleFormat: (SHORT, [3 if samples.dtype.kind == "f" else 1] * channels),
    } | {code: (kind, value) for code, kind, _, value in tags}
    entries: dict[int, Entry] = {code: exif.entry(*tag) for code, tag in defaults.items()}
    entries |= descriptive(exif.read(exif.first))
    entries |= {code: exif.entry(*tag) for code, tag in layout.items()}

    def head(pixels_start: int) -> bytearray:
        block = bytearray(exif.data)
        offsets = exif.entry(LONG, pixels_start + starts)
        exif.make_first(block, entries | {Base.StripOffsets: offsets})
        return block + bytes(-len(block) % 16)

    with path.open("wb") as file:
        file.write(head(len(head(0))))
        for band in row_bands(samples):
            file.write(np.ascontiguousarray(samples[band], exif.order + samples.dtype.char).data)


def write_tiff(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    channels = samples.shape[2]
    needs_profile = metadata.encoding == "srgb" and channels > 2
    blocks = {
        (XMP, BYTE): metadata.xmp,
        (RECORDS, UNDEFINED): dict(iptc.resources(metadata.iptc or b"")).get(iptc.IPTC),
        (RESOURCES, BYTE): metadata.iptc,
        (Base.InterColorProfile, UNDEFINED): metadata.icc or (needs_profile and srgb_profile()),
    }
    tags: list[TiffTag] = [(*key, len(block), block) for key, block in blocks.items() if block]
    colours = PHOTOMETRIC.RGB if channels > 2 else PHOTOMETRIC.MINISBLACK
    tags.append((Base.PhotometricInterpretation, SHORT, 1, colours))
    if channels in (2, 4):
        tags.append((Base.ExtraSamples, SHORT, 1, EXTRASAMPLE.UNASSALPHA))
    write_directory(path, samples, metadata, tags)
