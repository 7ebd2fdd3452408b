"""A small image signal processor in PyTorch: batched, differentiable, on any device."""

from udclib.isp.bayer import (
    CFA,
    CFAS,
    cfa_offset,
    check_cfa,
    convert_cfa,
    mirror_pad,
    mosaic,
    pack,
    shift_cfa,
    site_colours,
    undo_convert_cfa,
    unpack,
)
from udclib.isp.colour import (
    apply_colour_matrix,
    denormalise_levels,
    normalise_levels,
    undo_white_balance,
    white_balance,
)
from udclib.isp.demosaicing import demosaic
from udclib.isp.development import to_camera_rgb
from udclib.isp.domain import PAPER_DOMAIN, Domain, inverse_paper_isp, paper_isp
from udclib.isp.transfer import ENCODINGS, Encoding, check_encoding, decode, encode, recode

__all__ = [
    "CFA",
    "CFAS",
    "ENCODINGS",
    "PAPER_DOMAIN",
    "Domain",
    "Encoding",
    "apply_colour_matrix",
    "cfa_offset",
    "check_cfa",
    "check_encoding",
    "convert_cfa",
    "decode",
    "demosaic",
    "denormalise_levels",
    "encode",
    "inverse_paper_isp",
    "mirror_pad",
    "mosaic",
    "normalise_levels",
    "pack",
    "paper_isp",
    "recode",
    "shift_cfa",
    "site_colours",
    "to_camera_rgb",
    "undo_convert_cfa",
    "undo_white_balance",
    "unpack",
    "white_balance",
]
