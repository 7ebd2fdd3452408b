"""Graphs whose learned layers work in 16 or 8 bits.

Images stay in float32, since taking haze out subtracts nearly equal values. So do sums over the
pixels, which would overflow.
"""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime import quantization
from onnxruntime.quantization import calibrate

from udclib.export.editing import Writer, attribute, numbers, operand, replace, tidy
from udclib.export.runtime import Arrays, open_session

_FEWEST_CHANNELS = 16  # a convolution that reads fewer reads an image, packed or not
_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


def to_half(graph: onnx.ModelProto) -> onnx.ModelProto:
    """The graph with its feature maps, and the weights that make them, in float16.

    ONNX Runtime's converter would round the results of the nodes that stay in float32, too.
    """
    model = ir.from_proto(graph)
    for node in _on_features(model.graph):
        write = Writer(node)
        for index, x in enumerate(node.inputs[: 1 if node.op_type == "Resize" else None]):
            if x and x.dtype == _FLOAT:
                node.replace_input_with(index, _halved(write, x))
        for result in [x for x in node.outputs if x.dtype == _FLOAT]:
            whole = ir.node("Cast", [None], {"to": _FLOAT})
            model.graph.insert_after(node, whole)
            replace(result, whole.outputs[0])
            whole.replace_input_with(0, result)
            result.type = ir.TensorType(_HALF)
    tidy(model)
    return ir.to_proto(model)


def _halved(write: Writer, x: ir.Value) -> ir.Value:
    if (constant := numbers(x)) is not None:
        limit = np.finfo(np.float16).max
        return write.constant(constant.clip(-limit, limit).astype(np.float16))
    maker = x.producer()
    if maker and maker.op_type == "Cast" and (source := maker.inputs[0]) and source.dtype == _HALF:
        return source
    return write("Cast", x, to=_HALF)


def _on_features(graph: ir.Graph) -> list[ir.Node]:
    """The wide convolutions, and the nodes that read what those make but no image."""
    images = {x for x in graph.inputs if x.shape is not None and len(x.shape) == 4}
    features: set[ir.Value] = set()
    nodes = []
    for node in graph:
        read = [x for x in node.inputs if x in features]
        sums = node.op_type.startswith("Reduce") or (node.op_type == "MatMul" and len(read) == 2)
        results = [x for x in node.outputs if x.dtype == _FLOAT]
        if not _is_wide(node) and images.intersection(node.inputs):
            images.update(results)
        elif _is_wide(node) or (read and not sums):
            features.update(results)
            nodes += [node] * (node.op_type != "Cast")
    return nodes


def _is_wide(node: ir.Node) -> bool:
    weight = numbers(node.inputs[1]) if node.op_type in ("Conv", "ConvTranspose") else None
    if weight is None:
        return False
    channels = (
        weight.shape[1] * attribute(node, "group", 1) if node.op_type == "Conv" else len(weight)
    )
    return channels >= _FEWEST_CHANNELS


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: Iterable[Arrays]) -> None:
        self.inputs = iter(inputs)

    def get_next(self) -> Arrays | None:
        return next(self.inputs, None)


def to_int8(graph: onnx.ModelProto, inputs: Iterable[Arrays]) -> onnx.ModelProto:
    """The graph with convolutions in 8 bits, for the ranges that ``inputs`` give.

    A residual network's trunk carries the picture itself, which 8 bits would make grainy. So only
    its branches are quantised, and the other weights are stored in 16 bits.
    """
    model = ir.from_proto(graph)
    wide = list(filter(_is_wide, model.graph))
    nodes = _in_branches(model.graph) or wide
    if not nodes:
        return graph
    for node in (node for node in wide if node not in nodes):
        write = Writer(node)
        node.replace_input_with(1, write("Cast", _halved(write, operand(node, 1)), to=_FLOAT))
    tidy(model)
    operators, names = sorted({node.op_type for node in nodes}), [x.name for x in graph.graph.input]
    with tempfile.TemporaryDirectory() as folder:
        source, probe, cache, result = (Path(folder, name) for name in "abcd")
        onnx.save(ir.to_proto(model), source)
        calibrator = quantization.create_calibrator(source, operators, probe)
        # Its own session would measure every map only at the end, and so hold them all.
        calibrator.infer_session = open_session(onnx.load(probe), in_order=True)
        calibrator.collect_data(_Reader({name: each[name] for name in names} for each in inputs))
        calibrate.save_tensors_data(_shared(calibrator.compute_data(), nodes), cache)
        del calibrator
        logging.root.addFilter(quiet := lambda record: "pre-processing" not in record.getMessage())
        try:
            quantization.quantize_static(
                source,
                result,
                op_types_to_quantize=operators,
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                calibration_cache_path=cache,
            )
        finally:
            logging.root.removeFilter(quiet)
        return onnx.load(result)


def _in_branches(graph: ir.Graph) -> list[ir.Node]:
    """The wide convolutions in any ``f`` of ``x + f(x)``, where wide ones have made ``x``."""
    before: dict[ir.Node | None, set[ir.Node]] = {None: set()}  # the wide ones that lead to a node
    on_features, found = set(_on_features(graph)), set()
    for node in graph:
        makers = [x.producer() for x in node.inputs if x]
        sources = [before[maker] for maker in makers]
        before[node] = set().union(*sources, [node] * _is_wide(node))
        if node.op_type == "Add" and on_features.issuperset(makers):
            skip, branch = sorted(sources, key=len)
            found |= {each for each in branch - skip if skip < before[each]}
    return [node for node in graph if node in found]


def _shared(ranges: calibrate.TensorsData, nodes: list[ir.Node]) -> calibrate.TensorsData:
    """One range for all bands of a layer, each of which has seen only its own rows."""
    layers = defaultdict(list)
    for node in nodes:
        for side, value in enumerate((operand(node), node.outputs[0])):
            layers[node.inputs[1], side].append(value.name)
    for names in layers.values():
        lows, highs = zip(*(ranges[name].range_value for name in names), strict=True)
        for name in names:
            ranges[name] = calibrate.TensorData(lowest=min(lows), highest=max(highs))
    return ranges
