"""Malvar's demosaic, against colour-demosaicing's."""

from collections.abc import Iterator
from functools import partial

import torch
from colour_demosaicing import demosaicing_CFA_Bayer_Malvar2004

from benchmarks.harness import SIZES, Row, compare
from udclib.isp import demosaic


def rows() -> Iterator[Row]:
    for size, shape in SIZES.items():
        mosaic = torch.rand(1, 1, *shape)
        theirs = partial(demosaicing_CFA_Bayer_Malvar2004, mosaic[0, 0].numpy(), "RGGB")
        ours = partial(demosaic, mosaic, "RGGB")
        yield compare("demosaic", size, ours, {"colour-demosaicing": theirs})
