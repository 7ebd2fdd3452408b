"""Wide layers in bands of rows, within the graph, so that a runtime needs little memory.

ONNX Runtime keeps a buffer until the last tensor of the same shape is done with it. So a layer's
bands all have one height, and layers that are far apart in the graph get different heights.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from udclib.blocks import DREBlock
from udclib.blocks.feed_forward import FeedForward
from udclib.export.editing import tidy
from udclib.kernels.fsas import PATCH

_BAND_VALUES = 600_000  # of a layer's input
_MOST_BANDS = 14  # each adds its nodes to the graph
_DOMAIN = "udclib"


def cut_into_bands(model: nn.Module) -> None:
    """Change ``model``, for tracing only, so that its local blocks run in bands.

    Tracing is slow, so a band that is like an earlier one is only marked, for `repeat_bands`.
    """
    shapes: list[torch.Size] = []
    for layer in model.modules():
        if isinstance(layer, DREBlock | FeedForward):
            layer.forward = partial(_in_bands, layer, shapes)  # type: ignore[method-assign]


def repeat_bands(model: ir.Model) -> None:
    """Replace each mark by a copy of the nodes of the band that it is like."""
    traced = list(model.graph)
    for mark in (node for node in traced if node.domain == _DOMAIN):
        result, old_rows, old_context, rows, context = filter(None, mark.inputs)
        copies = {old_rows: rows, old_context: context}
        for node in traced:
            if node.domain != _DOMAIN and not copies.keys().isdisjoint(node.inputs):
                inputs = [x and copies.get(x, x) for x in node.inputs]
                new = ir.node(node.op_type, inputs, node.attributes, num_outputs=len(node.outputs))
                model.graph.insert_before(mark, new)
                copies.update(zip(node.outputs, new.outputs, strict=True))
            if result in node.outputs:
                break
        mark.outputs[0].replace_all_uses_with(copies[result])
    model.opset_imports.pop(_DOMAIN, None)
    tidy(model)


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
    step = math.ceil(height / count / PATCH) * PATCH
    visits = sum(shape == x.shape for shape, _ in itertools.groupby(shapes))
    if visits % 2 == 0 and step > PATCH:  # a U-Net's way up
        step -= PATCH
    margin, parts = layer.margin if isinstance(layer, FeedForward) else 1, []
    traced: dict[tuple[int, int], tuple[Tensor, ...]] = {}
    for wanted in range(0, height, step):
        start = min(wanted, math.ceil((height - step) / PATCH) * PATCH)
        top = max(min(start - margin, height - step - 2 * margin), 0)
        rows, context = x[:, :, start : start + step], x[:, :, top : top + step + 2 * margin]
        inner = start - top, start - top + rows.shape[2]
        if inner in traced:
            marked = [*traced[inner], rows, context]
            band = torch.onnx.ops.symbolic(
                f"{_DOMAIN}::Repeat", marked, dtype=x.dtype, shape=rows.shape, version=1
            )
        else:
            band = _band(layer, call, rows, context, slice(*inner))
            traced[inner] = band, rows, context
        parts.append(band[:, :, wanted - start :])
    return torch.cat(parts, 2)


def _band(
    layer: nn.Module, call: Callable[[Tensor], Tensor], rows: Tensor, context: Tensor, inner: slice
) -> Tensor:
    """The layer's result on ``rows``, which are the ``inner`` rows of ``context``."""
    if not isinstance(layer, DREBlock):
        return call(context)[:, :, inner]
    # Only the depth-wise convolution looks beyond a patch, so only it is shown the margins.
    with (
        layer.attention_norm.register_forward_pre_hook(lambda *_: context),
        layer.attention.depthwise.register_forward_hook(lambda _, __, out: out[:, :, inner]),
    ):
        return call(rows)
