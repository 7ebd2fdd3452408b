"""Photos, camera raws and folders of them, read and written without losing anything."""

from udclib.io.arrays import from_array, to_array
from udclib.io.copying import copy_image
from udclib.io.dng_writer import write_dng
from udclib.io.folders import (
    HQ_FOLDERS,
    LQ_FOLDERS,
    find_folder,
    find_pairs,
    list_images,
    list_other_files,
    pair_files,
)
from udclib.io.images import Metadata, Photo, RawImage
from udclib.io.pixels import MAX_PIXELS, from_tensor, to_tensor, upright
from udclib.io.privacy import without_private
from udclib.io.reading import read_image, read_mask
from udclib.io.writing import (
    OUTPUT_SUFFIXES,
    check_output,
    default_suffix,
    format_of_suffix,
    write_image,
)

__all__ = [
    "HQ_FOLDERS",
    "LQ_FOLDERS",
    "MAX_PIXELS",
    "OUTPUT_SUFFIXES",
    "Metadata",
    "Photo",
    "RawImage",
    "check_output",
    "copy_image",
    "default_suffix",
    "find_folder",
    "find_pairs",
    "format_of_suffix",
    "from_array",
    "from_tensor",
    "list_images",
    "list_other_files",
    "pair_files",
    "read_image",
    "read_mask",
    "to_array",
    "to_tensor",
    "upright",
    "without_private",
    "write_dng",
    "write_image",
]
