"""Layer-by-layer execution on strips of rows: exact, and with bounded memory on any device.

Only the narrow maps between layers exist at full size. A strip is read with a margin, which is
clipped at the image's edge so that zero padding acts as usual, and dropped from the result.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor, nn

from udclib.kernels.recycling import empty_image
from udclib.kernels.switch import has_own_layers, is_inference

_CPU_BUDGET = 64 << 20
_ACCELERATOR_BUDGET = 1 << 30
_CACHED_VALUES = 1 << 17
_NO_WEIGHTS = nn.Identity()
_COLOUR_FLOATS = 128  # a pixel; overstated, so that a strip's temporaries stay in the CPU's cache
_NETWORK_FLOATS = 64  # a pixel, in a network that does not say
_budget: ContextVar[int | None] = ContextVar("strip_budget", default=None)


@contextmanager
def strip_budget(size: int) -> Iterator[None]:
    """Inside a ``with`` block, give the temporaries of a plain layer about ``size`` bytes.

    The default is 64 MiB on the CPU and 1 GiB on other devices, or a sixteenth of a large CUDA
    device's memory. Results do not depend on it.
    """
    token = _budget.set(size)
    try:
        yield
    finally:
        _budget.reset(token)


class Strip(NamedTuple):
    """Rows ``start:stop`` of a map, and the rows ``top:bottom`` that are read to compute them."""

    start: int
    stop: int
    top: int
    bottom: int

    def read(self, x: Tensor, device: torch.device | None = None) -> Tensor:
        """The strip of the map ``x``, with its margins."""
        return x[:, :, self.top : self.bottom].to(device)

    def trim(self, result: Tensor, scale: float = 1) -> Tensor:
        """Drop the margins from a ``result`` that has ``scale`` rows for each row read."""
        first, last = self.start - self.top, self.stop - self.top
        return result[:, :, _scaled(first, scale) : _scaled(last, scale)]


def _scaled(row: int, scale: float) -> int:
    return -int(-row * scale // 1)


def plan_strips(
    module: nn.Module, *maps: Tensor, margin: int, floats_per_pixel: int, multiple: int = 1
) -> list[Strip] | None:
    """Cut the rows of ``maps`` so that a layer's temporaries fit the budget.

    Strips start on a ``multiple`` of rows, which ``margin`` must also be. Returns None where the
    layer must see the whole maps: in training, and for a compiler.
    """
    if not is_inference(module, *maps):
        return None
    batch, _, height, width = maps[0].shape
    budget = _budget.get() or _default_budget(weight_device(module, maps[0]))
    rows = budget // max(4 * floats_per_pixel * batch * width, 1)
    rows = max(rows // multiple * multiple, 4 * margin, multiple)
    # A hook expects whole maps, and a replaced layer may reach further than the margin.
    if rows >= height or not has_own_layers(module):
        return [Strip(0, height, 0, height)]
    return [
        Strip(start, min(start + rows, height), max(start - margin, 0), start + rows + margin)
        for start in range(0, height, rows)
    ]


def _default_budget(device: torch.device) -> int:
    if device.type == "cuda":
        return max(_ACCELERATOR_BUDGET, torch.cuda.get_device_properties(device).total_memory // 16)
    return _CPU_BUDGET if device.type == "cpu" else _ACCELERATOR_BUDGET


def weight_device(module: nn.Module, x: Tensor) -> torch.device:
    """Where ``module`` computes: with its weights, or with ``x`` if it has none."""
    return next(module.parameters(), x).device


def map_strips(
    module: nn.Module,
    function: Callable[..., Tensor],
    *maps: Tensor,
    margin: int,
    floats_per_pixel: int,
    multiple: int = 1,
    scale: float = 1,
) -> Tensor:
    """Compute ``function(*maps)``, a local operation with ``module``'s weights, strip by strip.

    The maps are B x C x H x W, and the result has ``scale`` times their rows. It stays on the maps'
    device: if they are in host memory and the weights on a GPU, only strips visit the GPU.
    """
    strips = plan_strips(
        module, *maps, margin=margin, floats_per_pixel=floats_per_pixel, multiple=multiple
    )
    if strips is None:
        return function(*maps)
    home, device = maps[0].device, weight_device(module, maps[0])
    if len(strips) == 1:
        return function(*(x.to(device) for x in maps)).to(home)
    for strip in strips:
        with strip_budget(sys.maxsize):  # the layers inside must not cut the strip again
            part = strip.trim(function(*(strip.read(x, device) for x in maps)), scale)
        if strip.start == 0:
            size = (*part.shape[:2], _scaled(maps[0].shape[2], scale), part.shape[3])
            out = empty_image(size, part.dtype, home)
        out[:, :, _scaled(strip.start, scale) : _scaled(strip.stop, scale)] = part
    return out


def is_plain(x: Tensor) -> bool:
    """Whether nothing records or transforms the work on ``x``, so that it may be done in parts."""
    return (
        is_inference(_NO_WEIGHTS, x)
        and type(x) is Tensor
        and not torch._C._are_functorch_transforms_active()
    )


def row_slices(height: int, row_values: int, multiple: int = 1) -> Iterator[slice]:
    """Cut rows of ``row_values`` numbers each into slices that stay in a CPU's cache."""
    step = max(_CACHED_VALUES // (max(row_values, 1) * multiple), 1) * multiple
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def by_rows(function: Callable[..., Tensor], *images: Tensor, margin: int = 0) -> Tensor:
    """``function(*images)``, colour work, with no full-size temporary. It keeps the Bayer phase."""
    if not is_plain(images[0]):
        return function(*images)
    # Margins are computed twice, so strips that have them are longer.
    cost = _COLOUR_FLOATS // (2 if margin else 1) if images[0].is_cpu else 16
    return map_strips(
        _NO_WEIGHTS, function, *images, margin=margin, multiple=2, floats_per_pixel=cost
    )


def run_on_strips(network: nn.Module, *images: Tensor, reach: int, multiple: int) -> Tensor:
    """``network(*images)``, for any network that looks at most ``reach`` pixels away."""
    if not is_inference(network, *images):
        return network(*images)
    device = weight_device(network, images[0])
    return map_strips(
        _NO_WEIGHTS,
        lambda *strips: network(*(strip.to(device) for strip in strips)),
        *images,
        margin=-(-reach // multiple) * multiple,
        multiple=multiple,
        floats_per_pixel=_NETWORK_FLOATS,
    )
