"""A restorer as float32 graphs, each checked against PyTorch."""

from collections.abc import Callable, Mapping

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from udclib.errors import UDCError
from udclib.export.captures import Size, centre, example
from udclib.export.runtime import Arrays, as_arrays, open_graph
from udclib.export.tiles import Tile, WholeFrame
from udclib.export.tracing import trace_fixed, trace_free
from udclib.zoo import Restorer

#: The graphs in the order in which they run, and their largest difference from PyTorch.
Checked = tuple[list[onnx.ModelProto], float]

TOLERANCE = 1e-3
_TRACED_SIZE = (200, 296)  # no axis of any map is 1, which the exporter would take as fixed
_CHECKED_SIZES = ((1, 128, 192), (2, 71, 45), (1, 10, 334))
_MAX_CHECKED_PIXELS = 2_500_000


def of_fixed_size(model: Restorer, size: Size) -> Checked:
    """One graph for frames of ``size``."""
    inputs = example(model, 1, *size)
    graph, difference = _fixed(model, inputs, {"restored": _called(model, inputs)})
    return [graph], difference


def in_tiles(model: Restorer, size: Size, tile: Size) -> Checked:
    """A graph for the stages on frames of ``size``, and one for the network on a ``tile``."""
    inputs, whole, network = example(model, 1, *size), WholeFrame(model), Tile(model)
    between = dict(zip(whole.outputs, whole(*inputs.values()), strict=True))
    first, difference = _fixed(whole, inputs, between)
    between["prepared"] = centre(between["prepared"], size, tile).contiguous()
    second, other = _fixed(network, between, {"restored": _called(network, between)})
    return [first, second], max(difference, other)


def of_free_size(model: Restorer) -> Checked:
    """One graph for any batch of frames of any size. It is checked at others than it is traced."""
    examples = [example(model, *size) for size in _CHECKED_SIZES]
    expected = [{"restored": _called(model, inputs)} for inputs in examples]
    traced = example(model, 2, *_TRACED_SIZE)
    graph = ir.to_proto(trace_free(_Stages(model), traced, ["restored", "prepared"]))
    preparation = onnx.utils.Extractor(graph).extract_model(list(traced), ["prepared"])
    del graph.graph.output[1]
    run = open_graph(graph)
    differences = [_compare(run, *case) for case in zip(examples, expected, strict=True)]
    # Fixed patterns apply at one size only, at which the network would need gigabytes.
    frame = model.panel and model.panel.frame_size
    if frame and frame[0] * frame[1] <= _MAX_CHECKED_PIXELS:
        inputs = example(model, 1, *frame)
        prepared = {"prepared": model.prepare(*inputs.values())}
        differences.append(_compare(open_graph(preparation), inputs, prepared))
    return [graph], max(differences)


class _Stages(nn.Module):
    """A restorer that also returns its prepared input, so that this part can be checked alone."""

    def __init__(self, model: Restorer) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, guide: Tensor | None = None) -> tuple[Tensor, Tensor]:
        prepared = self.model.prepare(x, guide)
        return self.model.refine(prepared), prepared


def _fixed(
    module: nn.Module, inputs: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> tuple[onnx.ModelProto, float]:
    graph = ir.to_proto(trace_fixed(module, inputs, list(expected)))
    return graph, _compare(open_graph(graph), inputs, expected)


def _called(module: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    try:
        return module(*inputs.values())
    except RuntimeError as error:
        raise UDCError(
            f"The model fails {_at_size(inputs)}: {error}\nIf its network needs sides that are a "
            "multiple of 8, say, give it the attribute spec = NetworkSpec(multiple=8)."
        ) from error


def _compare(
    run: Callable[[Arrays], Arrays], inputs: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> float:
    """The largest difference between what ``run`` gives and the ``expected``, if it is small."""
    found, largest = run(as_arrays(inputs)), 0.0
    for name, wanted in expected.items():
        given = torch.tensor(found[name])
        difference = (
            float((wanted - given).abs().max()) if given.shape == wanted.shape else torch.inf
        )
        if not difference <= TOLERANCE:
            raise UDCError(
                f"Nothing was written: {_at_size(inputs)}, ONNX Runtime differs from PyTorch by "
                f"{difference:.2g}. The limit is {TOLERANCE}."
            )
        largest = max(largest, difference)
    return largest


def _at_size(inputs: Mapping[str, Tensor]) -> str:
    height, width = next(iter(inputs.values())).shape[2:]
    return f"at {width}x{height}"
