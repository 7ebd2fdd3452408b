"""Image files as the tensors that panels work on, 1 x 3 x H x W in stored orientation."""

import os
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor

from udclib import isp
from udclib.errors import UDCError
from udclib.io import Photo, RawImage, list_images, to_tensor


def to_linear(image: Photo | RawImage, encoding: isp.Encoding | None = None) -> Tensor:
    """Linear light. Photos are in ``encoding``, or else what they declare, or else sRGB."""
    if isinstance(image, RawImage):
        return to_tensor(image.develop("linear")).contiguous()
    stored = to_tensor(image.pixels).contiguous()
    return stored if image.hdr else isp.decode(stored, encoding or image.encoding or "srgb")


def expand_folders(inputs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files given, and the images in the folders given."""
    files = []
    for path in map(Path, inputs):
        if not path.exists():
            raise UDCError(f"There is no file or folder {path}.")
        files += list_images(path) if path.is_dir() else [path]
    if not files:
        raise UDCError("There are no images in what was given.")
    return list(dict.fromkeys(files))
