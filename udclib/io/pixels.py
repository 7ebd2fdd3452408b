"""Pixel arrays: their size limit, number formats and orientation."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from udclib.errors import UDCError
from udclib.kernels.strips import row_slices

#: The largest image that is read. Larger ones are refused from their header.
MAX_PIXELS = 256_000_000


def check_size(width: int, height: int) -> None:
    """Refuse an image that is empty or over the limit."""
    if width < 1 or height < 1:
        raise UDCError(f"The image has no pixels ({width} x {height}).")
    if width * height > MAX_PIXELS:
        raise UDCError(
            f"The image is {width} x {height} pixels, over the limit of "
            f"{MAX_PIXELS // 10**6} megapixels. Crop it or shrink it."
        )


def check_side(samples: np.ndarray, longest: int, format: str) -> None:
    """Refuse an image that is too long for an output format."""
    if max(samples.shape[:2]) > longest:
        raise UDCError(f"{format} holds at most {longest} pixels a side. Write a .png or .tif.")


def row_bands(array: np.ndarray, multiple: int = 1) -> Iterator[slice]:
    """Split the rows into bands that fit the CPU's cache, so that no temporary is full size."""
    return row_slices(len(array), array[:1].size, multiple)


def full_scale(dtype: DTypeLike) -> int:
    """The stored value of white."""
    return int(np.iinfo(np.dtype(dtype).name).max) if np.dtype(dtype).kind == "u" else 1


def to_float(samples: np.ndarray) -> np.ndarray:
    """A new contiguous float32 array, with 1 for white."""
    return np.divide(samples, full_scale(samples.dtype), dtype=np.float32, order="C")


def from_float(pixels: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A new array of ``dtype``. Integers are clipped and rounded. NaN and infinity are refused."""
    result = np.empty(pixels.shape, dtype)
    scale = full_scale(dtype)
    for rows in row_bands(pixels):
        band = pixels[rows]
        low, high = band.min(), band.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            raise UDCError("The result holds NaN or infinity, so it was not saved.")
        if scale > 1:
            band = np.multiply(band.clip(0, 1) if low < 0 or high > 1 else band, scale, dtype="f4")
            band += 0.5
        result[rows] = band
    return result


def widen(samples: np.ndarray, bits: int) -> np.ndarray:
    """Integer samples of ``bits`` bits, stretched to the whole range of their type."""
    if samples.dtype.kind != "u" or bits >= 8 * samples.itemsize:
        return samples
    levels = np.arange(full_scale(samples.dtype) + 1) / (2**bits - 1)
    return from_float(levels, samples.dtype)[samples]


def narrow(samples: np.ndarray, bits: int) -> np.ndarray:
    """The inverse of :func:`widen`."""
    if bits >= 8 * samples.itemsize:
        return samples
    levels = np.linspace(0, 2**bits - 1, full_scale(samples.dtype) + 1)
    return levels.round().astype(samples.dtype)[samples]


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn H x W or H x W x C from stored orientation to the way it is shown (EXIF, 1 to 8)."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(pixels.swapaxes(0, 1) if orientation > 4 else pixels)


def undo_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """The inverse of :func:`upright`."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def to_tensor(pixels: np.ndarray) -> Tensor:
    """View H x W or H x W x C as 1 x C x H x W."""
    return torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1)[None]


def from_tensor(image: Tensor) -> np.ndarray:
    """1 x C x H x W or C x H x W on any device to float32 H x W x C, or H x W for one channel."""
    planes = image.detach().reshape(image.shape[-3:]).to("cpu", torch.float32)
    return planes.permute(1, 2, 0).squeeze(2).numpy()
