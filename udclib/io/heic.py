"""HEIC, through the optional pillow-heif."""

from pathlib import Path

import numpy as np

from udclib.errors import import_extra
from udclib.io.exif import exif_bytes
from udclib.io.icc import display_p3_profile
from udclib.io.images import Metadata
from udclib.io.pixels import check_size, undo_upright
from udclib.io.tagging import coded_encoding, photo_metadata

_DISPLAY_P3 = 12  # in ITU-T H.273. Other formats need it as a profile.


def read_heic(path: Path) -> tuple[np.ndarray, Metadata]:
    image = import_extra("pillow_heif", "heic").open_heif(path, convert_hdr_to_8bit=False)
    check_size(*image.size)
    info = image.info
    colour = info.get("nclx_profile") or {}
    encoding = coded_encoding(colour.get("transfer_characteristics", 13))
    icc = info.get("icc_profile")
    if not icc and colour.get("color_primaries") == _DISPLAY_P3:
        icc = display_p3_profile()
    metadata = photo_metadata("HEIC", info.get("exif"), icc, info.get("xmp"), encoding)
    # libheif has turned the picture upright; EXIF still says how the sensor was held.
    return undo_upright(np.array(image), metadata.orientation), metadata


def write_heic(path: Path, samples: np.ndarray, metadata: Metadata, quality: int) -> None:
    mode = ("L", "LA", "RGB", "RGBA")[samples.shape[2] - 1] + ";16" * (samples.dtype == np.uint16)
    import_extra("pillow_heif", "heic").encode(
        mode,
        samples.shape[1::-1],
        samples.tobytes(),
        path,
        quality=quality,
        chroma=444,
        exif=exif_bytes(metadata.exif, metadata.orientation) or None,
        icc_profile=metadata.icc,
        xmp=metadata.xmp,
    )
