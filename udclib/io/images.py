"""The two kinds of image that files and arrays become."""

import dataclasses
from typing import Any, Literal

import numpy as np
from torch import Tensor

from udclib import isp
from udclib.io.pixels import from_tensor, row_bands, to_tensor
from udclib.isp import CFA, Encoding
from udclib.isp.demosaicing import DEMOSAIC_REACH, DemosaicMethod

TiffTag = tuple[int, int, int, Any]  # code, type, count, value


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Metadata:
    """What a file says beside its pixels."""

    #: How to turn the pixels for display, as in EXIF (1 to 8); see :func:`upright`.
    orientation: int = 1
    #: The EXIF block, without its thumbnail.
    exif: bytes | None = dataclasses.field(default=None, repr=False)
    icc: bytes | None = dataclasses.field(default=None, repr=False)
    xmp: bytes | None = dataclasses.field(default=None, repr=False)
    #: A PNG's colour, resolution and text chunks, as (name, content).
    png_chunks: tuple[tuple[bytes, bytes], ...] = dataclasses.field(default=(), repr=False)
    #: The transfer curve that the file declares; None if it declares none.
    encoding: Encoding | None = None
    #: ``"JPEG"``, ``"PNG"``, ``"DNG"`` and so on; None for an array.
    format: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Photo(Metadata):
    """A developed image, with what is needed to write it back as it came."""

    #: float32, H x W x 3, from 0 to 1, in stored orientation. Grey is repeated three times.
    pixels: np.ndarray = dataclasses.field(repr=False)
    #: H x W, in the stored ``dtype``.
    alpha: np.ndarray | None = dataclasses.field(default=None, repr=False)
    grey: bool = False
    dtype: np.dtype = dataclasses.field(default=np.dtype(np.uint8))
    #: True for a linear scene, whose values may exceed 1.
    hdr: bool = False
    #: What :func:`to_array` returns.
    layout: Literal["HWC", "HW", "PIL"] = "HWC"


@dataclasses.dataclass(frozen=True, eq=False)
class RawImage(Metadata):
    """Linear sensor values, from 0 at black to 1 at saturation, before white balance."""

    #: float32 in stored orientation: an H x W mosaic, or H x W x 3 camera RGB if ``cfa`` is None.
    pixels: np.ndarray = dataclasses.field(repr=False)
    cfa: CFA | None
    #: R, G and B gains; for a camera file the smallest is 1. None if they are not known.
    white_balance: tuple[float, float, float] | None = None
    #: 3 x 3, from white-balanced camera RGB to linear sRGB. None stands for the identity.
    colour_matrix: np.ndarray | None = None
    #: True for a mosaic that came with no levels and no white balance.
    bare: bool = False
    #: The tags of a source DNG that still hold for a restored copy.
    dng_tags: tuple[TiffTag, ...] = dataclasses.field(default=(), repr=False)

    def render(self, balanced: Tensor, encoding: Encoding = "srgb") -> Tensor:
        """White-balanced linear camera RGB (B x 3 x H x W) to sRGB primaries in [0, 1]."""
        rgb = balanced.clamp(0, 1)  # before the matrix, so that saturated areas come out white
        if self.colour_matrix is not None:
            rgb = isp.apply_colour_matrix(rgb, self.colour_matrix).clamp(0, 1)
        return isp.encode(rgb, encoding)

    def develop(
        self, encoding: Encoding = "srgb", method: DemosaicMethod = "directional"
    ) -> np.ndarray:
        """The picture without restoration: float32, H x W x 3, in stored orientation."""
        result = np.empty((*self.pixels.shape[:2], 3), np.float32)
        for rows in row_bands(result, multiple=64):
            above = min(rows.start, DEMOSAIC_REACH)
            band = to_tensor(self.pixels[rows.start - above : rows.stop + DEMOSAIC_REACH])
            band = isp.white_balance(band, self.white_balance or (1, 1, 1), self.cfa).clamp(max=1)
            rgb = isp.demosaic(band, self.cfa, method) if self.cfa else band
            rgb = rgb[:, :, above : above + rows.stop - rows.start]
            result[rows] = from_tensor(self.render(rgb, encoding))
        return result


def metadata_fields(image: Metadata) -> dict[str, Any]:
    """The :class:`Metadata` part of an image, as keyword arguments."""
    return {field.name: getattr(image, field.name) for field in dataclasses.fields(Metadata)}
