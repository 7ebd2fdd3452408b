"""Copying a photo that is left as it is, since encoding it again would change its pixels."""

import os
from collections.abc import Callable
from pathlib import Path

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.io.directories import Directories
from udclib.io.formats import sniff
from udclib.io.heif import public_heif
from udclib.io.jpeg import public_jpeg
from udclib.io.jxl import public_jxl
from udclib.io.pillow_formats import public_webp
from udclib.io.png import public_png
from udclib.io.privacy import public_directories
from udclib.io.reading import naming_errors
from udclib.io.scenes import public_radiance
from udclib.io.tagging import tell_left_out

# Each gives the file without its private metadata, and the names of the parts that went with it.
_STRIPPERS: dict[str | None, Callable[[bytes], tuple[bytes, tuple[str, ...]]]] = {
    "JPEG": public_jpeg,
    "PNG": public_png,
    "WEBP": public_webp,
    "HEIC": public_heif,
    "AVIF": public_heif,
    "JXL": public_jxl,
    "HDR": public_radiance,
    "TIFF": lambda data: (public_directories(Directories(data), is_file=True), ()),
    "NPY": lambda data: (data, ()),
}


def copy_image(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    strip_private: bool = False,
    overwrite: bool = False,
) -> None:
    """Copy a photo's file atomically, with its compressed pixels as they are.

    :param strip_private: Leave out what :func:`without_private` does, and all parts that cannot
        be searched for it, such as a motion photo's video.
    """
    refuse_existing(target, overwrite)
    left_out: tuple[str, ...] = ()
    with naming_errors(source := Path(source)):
        data = source.read_bytes()
        if strip_private:
            if (strip := _STRIPPERS.get(sniff(source))) is None:
                raise UDCError("Its format cannot be stripped as it is. Use write_image.")
            data, left_out = strip(data)
    with atomic_file(target) as draft:
        draft.write_bytes(data)
    tell_left_out(target, left_out)
