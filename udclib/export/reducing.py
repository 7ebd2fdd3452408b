"""Taking graphs to a lower precision, and measuring what that loses."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

import onnx
import torch
from torch import Tensor

from udclib.errors import UDCError
from udclib.evaluation.metrics import psnr
from udclib.export.captures import Capture, Size, centre, simulated
from udclib.export.precision import to_half, to_int8
from udclib.export.runtime import Arrays, as_arrays, open_graph
from udclib.zoo import Restorer

Precision = Literal["fp32", "fp16", "int8"]

_PIXELS_A_CAPTURE = 4_000_000  # larger frames are slow, and each shows more


def reduce_precision(
    model: Restorer,
    graphs: list[onnx.ModelProto],
    precision: Precision,
    size: Size,
    tile: Size,
    captures: Sequence[Capture] | None,
) -> tuple[list[onnx.ModelProto], str]:
    """The ``graphs`` in ``precision``, and a sentence on the loss."""
    count = 2 if size[0] * size[1] < _PIXELS_A_CAPTURE else 1
    scored = captures or list(simulated(model, size, range(2 * count, 3 * count)))
    before = _traces(graphs, scored, size, tile)
    if precision == "fp16":
        reduced = list(map(to_half, graphs))
    else:
        seen = (
            before
            if captures
            else _traces(graphs[:-1], list(simulated(model, size, range(2 * count))), size, tile)
        )
        reduced = [to_int8(graph, seen) for graph in graphs]
    old, new = (
        [torch.tensor(each["restored"]) for each in traces]
        for traces in (before, _traces(reduced, scored, size, tile))
    )
    if not all(image.isfinite().all() for image in new):
        raise UDCError(f"Nothing was written: this model overflows in {precision}.")
    source = f"{len(scored)} {'of your' if captures else 'simulated'} captures"
    agreement = f"matches fp32 to {_psnr(new, old):.1f} dB"
    truths = [centre(each.truth, size, tile) for each in scored if each.truth is not None]
    if not truths:
        return reduced, f"On {source}, {precision} {agreement}."
    full = _psnr(old, truths)
    loss = round(full - _psnr(new, truths), 3) + 0.0
    return reduced, f"On {source}, {precision} loses {loss:.3f} dB of {full:.2f} and {agreement}."


def _traces(
    graphs: list[onnx.ModelProto], captures: Sequence[Capture], size: Size, tile: Size
) -> list[Arrays]:
    """What goes into and comes out of the graphs, for each capture. One tile stands for all."""
    traces = [dict(as_arrays(capture.inputs)) for capture in captures]
    for run in map(open_graph, graphs):
        for trace in traces:
            trace.update(outputs := run(trace))
            if "prepared" in outputs:
                trace["prepared"] = (
                    centre(torch.tensor(trace["prepared"]), size, tile).numpy().copy()
                )
    return list(traces)


def _psnr(images: list[Tensor], references: list[Tensor]) -> float:
    """The mean over the images, which may have a padded border that the references lack."""
    return fmean(
        float(psnr(x[..., : y.shape[2], : y.shape[3]].clamp(0, 1), y.clamp(0, 1), eps=1e-12))
        for x, y in zip(images, references, strict=True)
    )
