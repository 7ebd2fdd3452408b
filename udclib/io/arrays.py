"""Arrays and PIL images as photos or mosaics, and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from udclib.errors import UDCError
from udclib.io.hdr import HLG, PQ, from_curve
from udclib.io.images import Metadata, Photo, RawImage, metadata_fields
from udclib.io.pillow_formats import pil_samples
from udclib.io.pixels import check_size, from_float, full_scale, to_float
from udclib.io.sensor import Gains, grey_world, normalise, usable_gains
from udclib.isp import CFA, check_cfa

_FLOAT_RANGE = (-0.5, 2.0)  # leaves room for overshoot, but not for [-1, 1] or [0, 255]


@dataclasses.dataclass(frozen=True)
class SensorOptions:
    """What a user says about a mosaic that has no header to say it."""

    cfa: str | None = None
    black_level: float | Sequence[float] | None = None
    white_level: float | None = None
    white_balance: Sequence[float] | Literal["auto"] | None = None
    bit_depth: int | None = None

    @property
    def bare(self) -> bool:
        levels = (self.black_level, self.white_level, self.white_balance, self.bit_depth)
        return all(level is None for level in levels)

    @property
    def grey(self) -> bool:
        return str(self.cfa).lower() in ("grey", "gray")

    def gains(self, pixels: np.ndarray, cfa: CFA | None) -> Gains | None:
        if self.white_balance is None:
            return None
        if isinstance(self.white_balance, str) and self.white_balance == "auto":
            return grey_world(pixels, cfa)
        gains = _numbers(
            self.white_balance, (3,), "white_balance", "three gains (R, G, B) or 'auto'"
        )
        if usable_gains(gains) is None:
            raise UDCError(f"white_balance must be three positive gains, not {self.white_balance}.")
        return float(gains[0]), float(gains[1]), float(gains[2])


def _numbers(value: Any, sizes: tuple[int, ...], name: str, expected: str) -> np.ndarray:
    numbers = np.ravel(value)
    if (
        numbers.dtype.kind not in "uif"
        or numbers.size not in sizes
        or not np.isfinite(numbers).all()
    ):
        raise UDCError(f"{name} must be {expected}, not {value!r}.")
    return numbers.astype(np.float64)


def from_array(
    image: np.ndarray | Image.Image,
    *,
    cfa: str | None = None,
    black_level: float | Sequence[float] | None = None,
    white_level: float | None = None,
    white_balance: Sequence[float] | Literal["auto"] | None = None,
    bit_depth: int | None = None,
) -> Photo | RawImage:
    """Take an array (H x W, or H x W x C with 1 to 4 channels) or a PIL image.

    Values are uint8, uint16, or floats in [0, 1]. The options are those of :func:`read_image`.
    The result shares no memory with ``image``.
    """
    options = SensorOptions(cfa, black_level, white_level, white_balance, bit_depth)
    if isinstance(image, Image.Image):
        try:
            samples, metadata = pil_samples(image)
        except (OSError, ValueError) as error:
            raise UDCError(f"Cannot read the PIL image: {error}") from error
    elif isinstance(image, np.ndarray):
        samples, metadata = np.asarray(image), Metadata()
    else:
        raise UDCError(f"An image must be an array or a PIL image, not {type(image).__name__}.")
    if cfa is not None and not options.grey and samples.ndim == 3 and samples.shape[2] > 1:
        raise UDCError(
            f"cfa is for a mosaic (H x W), but this image has the shape {samples.shape}."
        )
    result = interpret(samples, metadata, options)
    if isinstance(result, Photo) and isinstance(image, Image.Image):
        return dataclasses.replace(result, layout="PIL")
    return result


def interpret(samples: np.ndarray, metadata: Metadata, options: SensorOptions) -> Photo | RawImage:
    """Decide what stored samples are, and scale them."""
    if samples.ndim not in (2, 3) or not 1 <= np.atleast_3d(samples).shape[2] <= 4:
        raise UDCError(
            f"An image must be H x W, or H x W x C with 1 to 4 channels, not {samples.shape}. "
            "Put the channels last, and pass one image at a time."
        )
    check_size(samples.shape[1], samples.shape[0])
    if samples.dtype.kind not in "uif":
        raise UDCError(f"An image must hold uint8, uint16 or floats, not {samples.dtype}.")
    # A mosaic does not survive a lossy codec, so nobody stores one in these.
    never_mosaic = metadata.format in ("HEIC", "AVIF") or (
        metadata.format in ("JPEG", "JXL") and not metadata.lossless and options.cfa is None
    )
    if np.atleast_3d(samples).shape[2] > 1 or options.grey or never_mosaic:
        return _photo(samples, metadata)
    if options.cfa is not None:
        return _mosaic(samples.reshape(samples.shape[:2]), metadata, options)
    if samples.dtype != np.uint8 or not options.bare:
        raise UDCError(
            f"One channel of {samples.dtype} may be a Bayer mosaic or a grey photo. For a mosaic, "
            "give its order: cfa='RGGB', 'GRBG', 'GBRG' or 'BGGR' (--cfa RGGB). For a grey photo, "
            "pass cfa='grey' (--cfa grey)."
        )
    return _photo(samples, metadata)


def finite_range(samples: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value. NaN and infinity are refused."""
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(low + high):
        raise UDCError("The image holds NaN or infinity. Replace those values first.")
    return low, high


def _check_scale(samples: np.ndarray, remedy: str) -> None:
    """Refuse values whose white is not plain from their type."""
    if samples.dtype.kind == "f":
        low, high = finite_range(samples)
        if low < _FLOAT_RANGE[0] or high > _FLOAT_RANGE[1]:
            raise UDCError(f"Floats must be in [0, 1], but run from {low:g} to {high:g}. {remedy}")
    elif samples.dtype.name not in ("uint8", "uint16"):
        raise UDCError(f"An image must hold uint8, uint16 or floats, not {samples.dtype}. {remedy}")


def _photo(samples: np.ndarray, metadata: Metadata) -> Photo:
    _check_scale(samples, "Convert the image first.")
    planes = np.atleast_3d(samples)
    dtype, grey = np.dtype(samples.dtype.name), planes.shape[2] < 3
    pixels = to_float(planes[..., :1]).repeat(3, axis=2) if grey else to_float(planes[..., :3])
    if (codes := metadata.colour_codes) and codes.transfer in (HLG, PQ):
        pixels, peak = from_curve(pixels, codes.transfer)
        metadata = dataclasses.replace(metadata, peak_nits=peak, encoding="srgb")
    return Photo(
        pixels,
        alpha=planes[..., -1].astype(dtype) if planes.shape[2] in (2, 4) else None,
        grey=grey,
        dtype=dtype,
        layout="HW" if samples.ndim == 2 else "HWC",
        **metadata_fields(metadata),
    )


def check_bit_depth(bit_depth: int) -> None:
    """Refuse a depth that no sensor has."""
    if bit_depth not in range(8, 17):
        raise UDCError(f"bit_depth must be from 8 to 16, not {bit_depth!r}.")


def _white_level(counts: np.ndarray, options: SensorOptions) -> float:
    if options.white_level is not None:
        white = _numbers(options.white_level, (1,), "white_level", "one number")[0]
    elif options.bit_depth is not None:
        check_bit_depth(options.bit_depth)
        white = 2**options.bit_depth - 1
    else:
        _check_scale(counts, "Give white_level (--white-level).")
        if counts.dtype.name == "uint16" and 0 < (high := counts.max()) <= 4095:
            raise UDCError(
                f"This 16-bit mosaic never exceeds {high}: it looks like 10- or 12-bit data, and "
                "would come out black. Give its levels, such as black_level=64, white_level=1023 "
                "(--black-level, --white-level), or white_level=65535 if it really is that dark."
            )
        return full_scale(counts.dtype)
    if (high := finite_range(counts)[1]) > 2 * white > 0:
        raise UDCError(
            f"The mosaic reaches {high:g}, far above its white level of {white:g}. "
            "Check white_level and bit_depth."
        )
    return white


def _mosaic(counts: np.ndarray, metadata: Metadata, options: SensorOptions) -> RawImage:
    cfa = check_cfa(options.cfa)
    given = 0 if options.black_level is None else options.black_level
    black = _numbers(given, (1, 4), "black_level", "one number, or four for the 2x2 positions")
    pixels = normalise(counts, np.resize(black, (2, 2)), _white_level(counts, options))
    return RawImage(
        pixels,
        cfa,
        white_balance=options.gains(pixels, cfa),
        bare=options.bare,
        orientation=metadata.orientation,
        exif=metadata.exif,
        format=metadata.format,
    )


def to_samples(pixels: np.ndarray, like: Photo | None, dtype: DTypeLike) -> np.ndarray:
    """Float pixels as H x W x C of ``dtype``, with the channels of ``like``."""
    if like is not None and like.grey and pixels.ndim == 3:
        red, green, blue = np.moveaxis(pixels, 2, 0)
        pixels = green + 0.2126 * (red - green) + 0.0722 * (blue - green)  # exact for true grey
    samples = np.atleast_3d(from_float(pixels, dtype))
    if like is None or like.alpha is None:
        return samples
    if like.alpha.shape != samples.shape[:2]:
        raise UDCError(
            f"The pixels are {samples.shape[:2]}, but their alpha is {like.alpha.shape}."
        )
    alpha = like.alpha if like.alpha.dtype == dtype else from_float(to_float(like.alpha), dtype)
    return np.dstack([samples, alpha])


def to_array(pixels: np.ndarray, like: Photo) -> np.ndarray | Image.Image:
    """Float H x W x 3 pixels in the form that ``like`` was made from: kind, dtype and channels."""
    samples = to_samples(pixels, like, like.dtype)
    if like.layout != "HWC" and samples.shape[2] == 1:
        samples = samples[..., 0]
    if like.layout != "PIL":
        return samples
    image = Image.fromarray(samples)
    kept = {"exif": like.exif, "icc_profile": like.icc, "xmp": like.xmp}
    image.info.update({name: value for name, value in kept.items() if value})
    return image
