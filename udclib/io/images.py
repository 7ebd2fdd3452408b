"""The two kinds of image that files and arrays become."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from udclib import isp
from udclib.io.hdr import to_curve
from udclib.io.pixels import from_tensor, to_tensor, upright
from udclib.isp import CFA, Encoding
from udclib.isp.demosaicing import DEMOSAIC_REACH, DemosaicMethod
from udclib.kernels.strips import by_rows

TiffTag = tuple[int, int, int, Any]  # code, type, count, value


class ColourCodes(NamedTuple):
    """A colour space in the codes of ITU-T H.273. The defaults are sRGB's."""

    primaries: int = 1
    transfer: int = 13
    matrix: int = 6
    full_range: bool = True


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Metadata:
    """What a file says beside its pixels."""

    #: How to turn the pixels for display, as in EXIF (1 to 8); see :func:`upright`.
    orientation: int = 1
    #: The EXIF block, without its thumbnail.
    exif: bytes | None = dataclasses.field(default=None, repr=False)
    icc: bytes | None = dataclasses.field(default=None, repr=False)
    xmp: bytes | None = dataclasses.field(default=None, repr=False)
    #: The second packet of a JPEG whose XMP does not fit in one segment.
    xmp_extension: bytes | None = dataclasses.field(default=None, repr=False)
    #: Photoshop's image resources, which hold the IPTC caption and keywords.
    iptc: bytes | None = dataclasses.field(default=None, repr=False)
    #: Pixels per inch, across and down, where the file states them outside its EXIF.
    dpi: tuple[float, float] | None = None
    #: What only a file of the same ``format`` can hold, as (name, content).
    own_blocks: tuple[tuple[bytes, bytes], ...] = dataclasses.field(default=(), repr=False)
    #: An Ultra HDR JPEG's gain map.
    gain_map: "EncodedJpeg | None" = dataclasses.field(default=None, repr=False)
    #: The parts of the file that no result can hold, such as ``"video"``.
    left_out: tuple[str, ...] = ()
    #: A PNG's colour, resolution and text chunks, as (name, content).
    png_chunks: tuple[tuple[bytes, bytes], ...] = dataclasses.field(default=(), repr=False)
    #: The transfer curve that the file declares; None if it declares none.
    encoding: Encoding | None = None
    colour_codes: ColourCodes | None = None
    #: For an HLG or PQ file, whose pixels are held on the sRGB curve: the nits that 1 stands for.
    peak_nits: float | None = None
    #: The stored bits of a JPEG, HEIC, AVIF or JPEG XL file.
    bits: int | None = None
    #: True for a WebP, AVIF or JPEG XL file that was saved without loss.
    lossless: bool = False
    #: ``"JPEG"``, ``"PNG"``, ``"DNG"`` and so on; None for an array.
    format: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedJpeg(Metadata):
    """A JPEG that is carried along without being decoded."""

    #: Its tables and scans: all but the metadata.
    stream: bytes = dataclasses.field(repr=False)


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

    def on_own_curve(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels like ``self.pixels``, back on the HLG or PQ curve if the file has one."""
        if self.peak_nits is None or self.colour_codes is None:
            return pixels
        return to_curve(pixels, self.colour_codes.transfer, self.peak_nits)

    def shown(self, pixels: np.ndarray) -> np.ndarray:
        """Pixels like ``self.pixels`` as a viewer decodes them: upright, on the file's curve."""
        return upright(self.on_own_curve(pixels), self.orientation)


@dataclasses.dataclass(frozen=True, eq=False)
class RawImage(Metadata):
    """Linear sensor values, from 0 at black to 1 at saturation, before white balance."""

    #: float32 in stored orientation: an H x W mosaic, or H x W x 3 camera RGB if ``cfa`` is None.
    pixels: np.ndarray = dataclasses.field(repr=False)
    cfa: CFA | None
    #: R, G and B gains; None if they are not known. For a camera file the smallest is 1, times
    #: the brightening that a DNG's BaselineExposure asks for.
    white_balance: tuple[float, float, float] | None = None
    #: 3 x 3, from white-balanced camera RGB to linear sRGB. None stands for the identity.
    colour_matrix: np.ndarray | None = None
    #: True for a mosaic that came with no levels and no white balance.
    bare: bool = False
    #: The tags of a source DNG that still hold for a restored copy.
    dng_tags: tuple[TiffTag, ...] = dataclasses.field(default=(), repr=False)
    #: The part of ``pixels`` that is meant to be seen: top, left, height and width.
    crop: tuple[int, int, int, int] | None = None
    #: A DNG's (S, O) for R, G and B: before lens shading, a value x has the variance S x + O.
    noise_profile: np.ndarray | None = dataclasses.field(default=None, repr=False)

    def shown(self, pixels: np.ndarray) -> np.ndarray:
        """A developed picture as it is meant to be seen: cropped and upright."""
        if self.crop and pixels.shape[:2] == self.pixels.shape[:2]:
            top, left, height, width = self.crop
            pixels = pixels[top : top + height, left : left + width]
        return upright(pixels, self.orientation)

    def render(self, balanced: Tensor, encoding: Encoding = "srgb") -> Tensor:
        """White-balanced linear camera RGB (B x 3 x H x W) to sRGB primaries in [0, 1]."""
        rgb = balanced.clamp(0, 1)  # before the matrix, so that saturated areas come out white
        if self.colour_matrix is not None:
            rgb = isp.apply_colour_matrix(rgb, self.colour_matrix).clamp(0, 1)
        return isp.encode(rgb, encoding)

    def develop(
        self, encoding: Encoding = "srgb", method: DemosaicMethod = "directional"
    ) -> np.ndarray:
        """The picture without restoration: float32, H x W x 3, as stored and not cropped."""
        gains = self.white_balance or (1, 1, 1)

        def develop_rows(rows: Tensor) -> Tensor:
            return self.render(isp.to_camera_rgb(rows, self.cfa, gains, method), encoding)

        picture = by_rows(develop_rows, to_tensor(self.pixels), margin=DEMOSAIC_REACH)
        return np.ascontiguousarray(from_tensor(picture))


def metadata_fields(image: Metadata) -> dict[str, Any]:
    """The :class:`Metadata` part of an image, as keyword arguments."""
    return {field.name: getattr(image, field.name) for field in dataclasses.fields(Metadata)}
