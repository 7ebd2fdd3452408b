"""Writing 16-bit DNG, for the user's own ISP or editor."""

import os

import numpy as np

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.io.camera_colour import xyz_to_camera
from udclib.io.directories import ASCII, BYTE, LONG, RATIONAL, SHORT, SIGNED_RATIONAL
from udclib.io.images import RawImage, TiffTag
from udclib.io.pixels import check_size, from_float
from udclib.io.tiff import write_directory
from udclib.isp import site_colours

_COLOUR_MATRIX_1 = 50721


def _rationals(values: np.ndarray) -> list[int]:
    return [part for value in values.flat for part in (round(value * 10**6), 10**6)]


def _tags(like: RawImage, shape: tuple[int, ...]) -> list[TiffTag]:
    gains = like.white_balance or (1.0, 1.0, 1.0)
    tags: list[TiffTag] = [
        (254, LONG, 1, 0),  # NewSubfileType: the main image
        (262, SHORT, 1, 32803 if like.cfa else 34892),  # PhotometricInterpretation
        (50706, BYTE, 4, bytes((1, 4, 0, 0))),  # DNGVersion
        (50707, BYTE, 4, bytes((1, 3, 0, 0))),  # DNGBackwardVersion
        (50708, ASCII, 0, "udclib"),  # UniqueCameraModel
        (50728, RATIONAL, 3, _rationals(min(gains) / np.array(gains))),  # AsShotNeutral
    ]
    channels = 1 if like.cfa else 3
    tags.append((50717, LONG, channels, [65535] * channels))  # WhiteLevel
    if like.cfa:
        tags.append((33421, SHORT, 2, (2, 2)))  # CFARepeatPatternDim
        tags.append((33422, BYTE, 4, bytes(site_colours(like.cfa))))  # CFAPattern
    if like.crop and shape[:2] == like.pixels.shape[:2]:
        top, left, height, width = like.crop
        tags.append((50719, LONG, 2, (left, top)))  # DefaultCropOrigin
        tags.append((50720, LONG, 2, (width, height)))  # DefaultCropSize
    if all(tag[0] != _COLOUR_MATRIX_1 for tag in like.dng_tags):
        matrix = xyz_to_camera(like.colour_matrix, tuple(gain / min(gains) for gain in gains))
        tags.append((_COLOUR_MATRIX_1, SIGNED_RATIONAL, 9, _rationals(matrix)))
        tags.append((50778, SHORT, 1, 21))  # CalibrationIlluminant1: D65
    return list({tag[0]: tag for tag in (*tags, *like.dng_tags)}.values())


def write_dng(
    path: str | os.PathLike[str], pixels: np.ndarray, like: RawImage, *, overwrite: bool = False
) -> None:
    """Write sensor values with the Bayer order, colour, crop, orientation and EXIF of ``like``.

    ``pixels`` is like ``like.pixels``: floats in [0, 1] before white balance, in stored
    orientation; H x W, or H x W x 3 for a LinearRaw file if ``like.cfa`` is None. The write is
    atomic. Lens shading is not asked for again, since reading has applied it.
    """
    if not isinstance(like, RawImage):
        raise UDCError(f"Cannot write {path}: a DNG needs a raw input. Write a .png or .tif.")
    if (
        pixels.dtype.kind != "f"
        or pixels.ndim < 2
        or pixels.shape[2:] != (() if like.cfa else (3,))
    ):
        raise UDCError(
            f"Cannot write {path}: it needs floats of shape H x W{'' if like.cfa else ' x 3'}, "
            f"not {pixels.dtype} {pixels.shape}."
        )
    check_size(pixels.shape[1], pixels.shape[0])
    refuse_existing(path, overwrite)
    samples = np.atleast_3d(from_float(pixels, np.uint16))
    with atomic_file(path) as draft:
        write_directory(draft, samples, like, _tags(like, samples.shape))
