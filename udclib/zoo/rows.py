"""Colour work on large frames, a few rows at a time."""

from collections.abc import Callable

from torch import Tensor, nn

from udclib.kernels.strips import map_strips

_NO_WEIGHTS = nn.Identity()
_FLOATS_PER_PIXEL = 128  # overstated, so that a strip's temporaries stay in the CPU's cache


def by_rows(function: Callable[..., Tensor], *images: Tensor, margin: int = 0) -> Tensor:
    """``function(*images)`` without full-size temporaries. Strips keep the Bayer phase."""
    return map_strips(
        _NO_WEIGHTS,
        function,
        *images,
        margin=margin,
        multiple=2,
        floats_per_pixel=_FLOATS_PER_PIXEL if images[0].is_cpu else 16,
    )
