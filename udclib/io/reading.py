"""The one place where files come in."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
from tifffile import TiffFile

from udclib.errors import UDCError
from udclib.io.arrays import SensorOptions, interpret
from udclib.io.dng import read_dng
from udclib.io.dumps import read_dump
from udclib.io.formats import FORMATS, quiet_codecs, signature, tiff_format
from udclib.io.images import Photo, RawImage
from udclib.io.libraw import read_vendor_raw
from udclib.io.pixels import to_float, upright
from udclib.io.scenes import read_npy, read_radiance
from udclib.io.sensor import scaled_gains, usable_gains
from udclib.io.tiff import read_tiff

_DUMP_SUFFIXES = (".raw", ".raw10", ".raw12", ".mipi", ".bin")


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Put the file's name on every error. Decoders raise all kinds on damaged data."""
    try:
        with quiet_codecs():
            yield
    except UDCError as error:
        raise UDCError(f"Cannot read {path}: {error}") from error
    except FileNotFoundError as error:
        raise UDCError(f"Cannot read {path}: There is no such file. Check the path.") from error
    except MemoryError as error:
        raise UDCError(f"Cannot read {path}: It does not fit in the free memory.") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or f"It is damaged or truncated ({error!s:.200})"
        raise UDCError(f"Cannot read {path}: {cause}.") from error


def read_image(
    path: str | os.PathLike[str],
    *,
    cfa: str | None = None,
    black_level: float | Sequence[float] | None = None,
    white_level: float | None = None,
    white_balance: Sequence[float] | Literal["auto"] | None = None,
    size: str | Sequence[int] | None = None,
    bit_depth: int | None = None,
    packing: str | None = None,
) -> Photo | RawImage:
    """Read a photo, a camera raw, a one-channel mosaic or a headerless dump, known by its content.

    The options describe files that cannot describe themselves, and other files ignore them, so
    one set serves a mixed folder. Only ``white_balance`` also overrides a camera's.

    :param cfa: The Bayer order of a one-channel image or dump, or ``"grey"`` for a grey photo.
    :param black_level: In counts: one number, or four for the 2x2 positions, row by row.
    :param white_level: The count at saturation. By default that of ``bit_depth``, or full scale.
    :param white_balance: R, G and B gains, or ``"auto"`` to make the mean grey.
    :param size: A dump's ``(width, height)``, or ``"1920x1080"``.
    :param bit_depth: The sensor's, from 8 to 16.
    :param packing: A dump's ``"uint8"``, ``"uint16"`` or ``"mipi"``. By default its size tells.
    """
    path = Path(path)
    options = SensorOptions(cfa, black_level, white_level, white_balance, bit_depth)
    with naming_errors(path):
        if path.is_dir():
            raise UDCError("It is a folder, not an image.")
        if not path.stat().st_size:
            raise UDCError("The file is empty.")
        format = signature(path)
        # A dump may start with the two bytes that announce a bare JPEG XL stream.
        if format is None or (format == "JXL" and path.suffix.lower() in _DUMP_SUFFIXES):
            return read_dump(path, options, size, packing)
        if format in FORMATS and (read := FORMATS[format].read):
            return interpret(*read(path), options)
        if format == "HDR":
            return read_radiance(path)
        if format == "NPY":
            return read_npy(path, options)
        if format == "RAW":
            return _rebalanced(read_vendor_raw(path, tiff_based=False), options)
        with TiffFile(path) as tiff:
            if (format := tiff_format(tiff)) == "TIFF":
                return interpret(*read_tiff(path, tiff), options)
            if format == "DNG":
                return _rebalanced(read_dng(path, tiff), options)
        return _rebalanced(read_vendor_raw(path, tiff_based=True), options)


def _rebalanced(raw: RawImage, options: SensorOptions) -> RawImage:
    gains = options.gains(raw.pixels, raw.cfa)
    if not (gains := gains and usable_gains(gains)):
        return raw
    exposure = min(raw.white_balance or (1.0,))
    return dataclasses.replace(raw, white_balance=scaled_gains(gains, exposure))


def read_mask(path: str | os.PathLike[str]) -> np.ndarray:
    """Read a picture as float32 H x W in [0, 1], upright: its brightness, times its alpha."""
    photo = read_image(path, cfa="grey")
    if not isinstance(photo, Photo):
        raise UDCError(f"A mask must be a picture, and {path} is a camera raw.")
    mask = photo.pixels.mean(axis=2)
    if photo.alpha is not None:
        mask *= to_float(photo.alpha)
    return upright(mask.clip(0, 1), photo.orientation)
