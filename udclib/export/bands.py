"""Wide layers in bands of rows, within the graph, so that a runtime needs little memory.

ONNX Runtime keeps a buffer until the last tensor of the same shape is done with it. So a layer's
bands all have one height, and layers that are far apart in the graph get different heights.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from udclib.blocks import DREBlock
from udclib.blocks.feed_forward import FeedForward
from udclib.kernels.fsas import PATCH

_BAND_VALUES = 600_000  # of a layer's input
_MOST_BANDS = 14  # each is traced anew


def cut_into_bands(model: nn.Module) -> None:
    """Change ``model`` so that its local blocks run in bands. The results stay the same."""
    shapes: list[torch.Size] = []
    for layer in model.modules():
        if isinstance(layer, DREBlock | FeedForward):
            layer.forward = partial(_in_bands, layer, shapes)  # type: ignore[method-assign]


def _in_bands(
    layer: nn.Module, shapes: list[torch.Size], x: Tensor, *args: Any, **kw: Any
) -> Tensor:
    """``shapes`` gathers the inputs of all layers, in the order in which they run."""
    shapes.append(x.shape)

    def call(rows: Tensor) -> Tensor:
        return type(layer).forward(layer, rows, *args, **kw)

    height, count = x.shape[2], min(math.ceil(x.numel() / _BAND_VALUES), _MOST_BANDS)
    if count == 1:
        return call(x)
    rows = math.ceil(height / count / PATCH) * PATCH
    visits = sum(shape == x.shape for shape, _ in itertools.groupby(shapes))
    if visits % 2 == 0 and rows > PATCH:  # a U-Net's way up
        rows -= PATCH
    last, parts = math.ceil((height - rows) / PATCH) * PATCH, []
    for start in range(0, height, rows):
        top = min(start, last)
        parts.append(_band(layer, call, x, top, min(top + rows, height))[:, :, start - top :])
    return torch.cat(parts, 2)


def _band(
    layer: nn.Module, call: Callable[[Tensor], Tensor], x: Tensor, start: int, stop: int
) -> Tensor:
    margin = layer.margin if isinstance(layer, FeedForward) else 1
    rows = stop - start + 2 * margin
    top = max(min(start - margin, x.shape[2] - rows), 0)
    context, inner = x[:, :, top : top + rows], slice(start - top, stop - top)
    if not isinstance(layer, DREBlock):
        return call(context)[:, :, inner]
    # Only the depth-wise convolution looks beyond a patch, so only it is shown the margins.
    with (
        layer.attention_norm.register_forward_pre_hook(lambda *_: context),
        layer.attention.depthwise.register_forward_hook(lambda _, __, out: out[:, :, inner]),
    ):
        return call(x[:, :, start:stop])
