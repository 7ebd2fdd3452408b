"""The one place where images go out."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError, import_extra
from udclib.io.arrays import to_samples
from udclib.io.formats import FORMATS, Format, sniff
from udclib.io.hdr import to_curve, tone_map
from udclib.io.icc import linear_profile, profile_space
from udclib.io.images import Metadata, Photo, RawImage, metadata_fields
from udclib.io.pixels import check_size, full_scale, upright
from udclib.io.tagging import profile_for_codes, tell_left_out
from udclib.io.xmp import merge_extension
from udclib.isp import Encoding

_WRITERS = {name: format.write for name, format in FORMATS.items() if format.write}
_BY_SUFFIX = {suffix: name for name in _WRITERS for suffix in FORMATS[name].suffixes}
_QUALITY = 95
_DTYPES = {8: np.uint8, 16: np.uint16, 32: np.float32}

#: The suffixes that can be written; ``.dng`` by :func:`write_dng`.
OUTPUT_SUFFIXES = (*_BY_SUFFIX, ".dng")


def format_of_suffix(path: str | os.PathLike[str]) -> str | None:
    """The format, such as ``"JPEG"``, that :func:`write_image` would write to ``path``."""
    return _BY_SUFFIX.get(Path(path).suffix.lower())


def default_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix for an input's result: that of its real format, or ``.png`` (as for raws)."""
    path = Path(path)
    try:
        name = sniff(path)
    except Exception:  # reading the file will name the cause
        return ".png"
    suffixes = FORMATS[name if name in _WRITERS else "PNG"].suffixes
    return path.suffix if path.suffix.lower() in suffixes else suffixes[0]


def check_output(path: str | os.PathLike[str], like: Photo | RawImage | None = None) -> None:
    """Raise now, before any work is done, if the format of ``path`` cannot hold the result."""
    suffix = Path(path).suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise UDCError(
            f"Cannot write {path}: its suffix must be one of {' '.join(OUTPUT_SUFFIXES)}"
        )
    if suffix in FORMATS["HEIC"].suffixes:
        import_extra("pillow_heif", "heic")
    if not isinstance(like, Photo):
        return
    if suffix == ".dng":
        raise UDCError(f"Cannot write {path}: a DNG needs a raw input. Write a .png or .tif.")
    transparent = like.alpha is not None and like.alpha.min() < full_scale(like.alpha.dtype)
    if transparent and not FORMATS[_BY_SUFFIX[suffix]].has_alpha:
        raise UDCError(
            f"Cannot write {path}: it would lose the transparency. Write a .png or .tif."
        )


def _bit_depth(format: Format, like: Photo | RawImage | None, asked: int | None) -> int:
    if asked is not None:
        if asked not in format.bit_depths:
            raise UDCError(
                f"{format.suffixes[0]} takes a bit_depth in {format.bit_depths}, not {asked}."
            )
        return asked
    if isinstance(like, Photo):
        if format is FORMATS["JPEG"] and (like.format, like.bits) == ("JPEG", 12):
            return 16  # few programs open 12 bits, so only such a file's own result has them
        wanted = 32 if like.dtype.kind == "f" else 8 * like.dtype.itemsize
    else:
        wanted = 32 if format is FORMATS["NPY"] else 16 if like else 8
    return min(format.bit_depths, key=lambda depth: abs(depth - wanted))


def _metadata(
    like: Photo | RawImage | None, name: str, encoding: Encoding | None, grey: bool
) -> Metadata:
    """What a file of the format ``name`` can say of ``like``, and what it leaves out."""
    format = FORMATS[name]
    if isinstance(like, Photo):
        metadata = Metadata(**metadata_fields(like))
    else:
        metadata = Metadata(exif=like.exif if like else None, encoding=encoding)
    changes: dict[str, Any] = {}
    icc, is_hdr = metadata.icc, metadata.peak_nits is not None
    if is_hdr and not format.has_codes:
        icc = None  # it would describe the curve that is given up
    # Few viewers read a PNG's codes, and a JPEG XL's follow from the profile.
    if not icc and name not in ("HEIC", "AVIF") and not (is_hdr and format.has_codes):
        icc = profile_for_codes(metadata)
    if profile_space(icc) != (b"GRAY" if grey else b"RGB "):
        is_coded = format.has_codes and metadata.colour_codes and name != "PNG"
        icc = linear_profile(grey) if metadata.encoding == "linear" and not is_coded else None
    if name != metadata.format:
        changes["own_blocks"] = ()
    if name != "JPEG":
        changes["xmp"] = merge_extension(metadata.xmp, metadata.xmp_extension)
    lost = {
        "gain map": metadata.gain_map and name != "JPEG",
        "IPTC fields": metadata.iptc and not format.has_iptc,
        "HDR range": is_hdr and not format.has_codes and name != "HDR",
    }
    left_out = (*metadata.left_out, *(part for part, is_lost in lost.items() if is_lost))
    return dataclasses.replace(metadata, icc=icc, left_out=left_out, **changes)


def write_image(
    path: str | os.PathLike[str],
    pixels: np.ndarray,
    like: Photo | RawImage | None = None,
    *,
    encoding: Encoding | None = None,
    bit_depth: int | None = None,
    quality: int = _QUALITY,
    overwrite: bool = False,
) -> None:
    """Write float pixels in [0, 1] (H x W x 3, or H x W), in the format that the suffix names.

    The write is atomic, and NaN is refused.

    :param like: The image that the pixels came from, in whose stored orientation they are. A
        :class:`Photo` passes on its depth, alpha, greyness, orientation, EXIF and colour tags. A
        :class:`RawImage` passes on its EXIF, and the pixels are cropped and turned upright.
    :param encoding: What to tag the pixels as, unless ``like`` is a photo. They are not converted,
        except for ``.hdr``, which is always linear.
    :param bit_depth: 8, 16 or 32 (float). By default the photo's, 16 for a raw and 8 otherwise, as
        far as the format allows.
    :param quality: From 1 to 100, for the lossy formats. WebP, AVIF and JPEG XL are lossless at
        100, and from 95 on if ``like`` was such a lossless file.
    """
    check_output(path, like)
    if (name := format_of_suffix(path)) is None:
        raise UDCError(f"Cannot write {path}: a DNG holds sensor values. Use write_dng.")
    if pixels.dtype.kind != "f" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
        raise UDCError(
            f"Cannot write {path}: it needs floats of shape H x W x 3 or H x W, "
            f"not {pixels.dtype} {pixels.shape}."
        )
    if quality not in range(1, 101):
        raise UDCError(f"quality must be from 1 to 100, not {quality!r}.")
    check_size(pixels.shape[1], pixels.shape[0])
    refuse_existing(path, overwrite)
    format, photo = FORMATS[name], like if isinstance(like, Photo) else None
    if photo and not format.has_alpha:
        photo = dataclasses.replace(photo, alpha=None)
    if photo and photo.peak_nits and photo.colour_codes and name != "HDR":
        convert = to_curve if format.has_codes else tone_map
        pixels = convert(pixels, photo.colour_codes.transfer, photo.peak_nits)
    samples = to_samples(pixels, photo, _DTYPES[_bit_depth(format, like, bit_depth)])
    if isinstance(like, RawImage):
        samples = like.shown(samples)
    elif photo and not format.has_orientation:
        samples = upright(samples, photo.orientation)
    if photo and photo.lossless and name in ("WEBP", "AVIF", "JXL") and quality >= _QUALITY:
        quality = 100
    metadata = _metadata(like, name, encoding, samples.shape[2] < 3)
    with atomic_file(path) as draft:
        _WRITERS[name](draft, samples, metadata, quality)
    tell_left_out(path, metadata.left_out)
