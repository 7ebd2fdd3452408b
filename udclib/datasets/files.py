"""Reading one pair, or one array, from files."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from udclib import isp
from udclib.datasets.pairs import Pair
from udclib.errors import UDCError
from udclib.io import Photo, RawImage, read_image, to_tensor, upright
from udclib.io.pixels import undo_upright
from udclib.isp.transfer import HDR_CLIP


def read_pair(
    lq_path: Path,
    hq_path: Path,
    cfa: str | None = None,
    encoding: isp.Encoding | None = None,
    eight_bit: bool = False,
    aligned: bool = True,
    **raw_options: Any,
) -> Pair:
    """Read two photos, raws or HDR scenes, in the orientation that the capture is stored in.

    HDR scenes are clipped at 500 and tone mapped. ``encoding`` overrides the files' tags.
    """
    capture = read_image(lq_path, cfa=cfa, **raw_options)
    truth = capture if hq_path == lq_path else read_image(hq_path, cfa=cfa, **raw_options)
    mosaics = [image for image in (capture, truth) if isinstance(image, RawImage) and image.cfa]
    if len({image.cfa for image in mosaics}) > 1:
        if aligned:
            raise UDCError(f"{lq_path} and {hq_path} have different Bayer orders.")
        top, left = isp.cfa_offset(isp.check_cfa(mosaics[1].cfa), isp.check_cfa(mosaics[0].cfa))
        truth = dataclasses.replace(
            mosaics[1], pixels=truth.pixels[top:, left:], cfa=mosaics[0].cfa
        )
    elif truth.orientation != capture.orientation and truth not in mosaics:
        turned = undo_upright(upright(truth.pixels, truth.orientation), capture.orientation)
        truth = dataclasses.replace(truth, pixels=turned)

    gains = mosaics[0].white_balance if mosaics else None
    (lq, lq_encoding), (hq, hq_encoding) = _values(capture, gains), _values(truth, gains)
    if lq_encoding and hq_encoding and not encoding:
        hq = isp.recode(hq, hq_encoding, lq_encoding).clamp(max=1)
    return Pair(
        hq_path.stem,
        lq[0].contiguous(),
        hq[0].contiguous(),
        cfa=mosaics[0].cfa if mosaics else None,
        white_balance=gains,
        encoding=encoding or lq_encoding or hq_encoding,
        eight_bit=eight_bit,
        orientation=capture.orientation,
        aligned=aligned,
    )


def read_array(path: Path, key: str | None = None) -> np.ndarray:
    """A NumPy file's array, or the array ``key`` of a MATLAB file. Nothing is unpickled."""
    from scipy.io import loadmat

    try:
        array = np.load(path) if key is None else loadmat(path, variable_names=[key]).get(key)
    except Exception as error:  # the parsers raise all kinds on damaged data
        raise UDCError(f"Cannot read {path}: {error}") from error
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "uif":
        raise UDCError(f"{path} has no array {key or 'of numbers'}.")
    return array


def _values(
    image: Photo | RawImage, gains: tuple[float, float, float] | None
) -> tuple[Tensor, isp.Encoding | None]:
    """The pixels, with their encoding if known. A mosaic is scaled to suit ``gains``."""
    pixels = to_tensor(image.pixels)
    if isinstance(image, Photo):
        if image.hdr:
            return isp.encode(pixels.clamp(0, HDR_CLIP), "reinhard"), "reinhard"
        return pixels, image.encoding
    if image.cfa is None:
        return isp.white_balance(pixels, image.white_balance or (1, 1, 1)).clamp(0, 1), "linear"
    if gains and image.white_balance and image.white_balance != gains:
        ratios = [own / shared for own, shared in zip(image.white_balance, gains, strict=True)]
        pixels = isp.white_balance(pixels, ratios, image.cfa)
    return pixels, None
