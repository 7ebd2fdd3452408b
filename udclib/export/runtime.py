"""Running graphs in ONNX Runtime."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch

from udclib.errors import UDCError
from udclib.export.editing import operand, shape_of

Arrays = Mapping[str, np.ndarray]

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    """The same values, as the runtime takes them."""
    return {name: x.numpy() for name, x in tensors.items()}


def open_session(graph: onnx.ModelProto, in_order: bool = False) -> onnxruntime.InferenceSession:
    """A session that needs little memory. ``in_order`` runs the nodes as the graph lists them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    options.enable_mem_pattern = options.enable_mem_reuse = False
    if in_order:
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    with _reported():
        return onnxruntime.InferenceSession(
            graph.SerializeToString(), options, ["CPUExecutionProvider"]
        )


def open_graph(graph: onnx.ModelProto, in_order: bool = False) -> Callable[[Arrays], Arrays]:
    """A function to the graph's outputs, from its inputs and any others. All go by name."""
    session, names = open_session(graph, in_order), [output.name for output in graph.graph.output]

    def run(inputs: Arrays) -> Arrays:
        with _reported():
            outputs = session.run(names, {x.name: inputs[x.name] for x in graph.graph.input})
        # As views, they would keep all of the session's memory.
        return {name: output.copy() for name, output in zip(names, outputs, strict=True)}

    return run


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no other common base
        raise UDCError(f"Nothing was written: ONNX Runtime failed: {error}") from error


def count_multiply_adds(graph: onnx.ModelProto, inputs: Arrays | None = None) -> int:
    """Those of the convolutions and matrix products. A graph of free size needs ``inputs``."""
    model = ir.from_proto(graph)
    products = [node for node in model.graph if node.op_type in _PRODUCTS]
    operands = [(operand(node), operand(node, 1), node.outputs[0]) for node in products]
    names = {x.name for triple in operands for x in triple if x.name}
    shapes = _shapes_on(inputs, graph, names) if inputs and names else None
    total = 0
    for node, triple in zip(products, operands, strict=True):
        x, weight, out = (shapes[each.name] if shapes else shape_of(each) for each in triple)
        if node.op_type.startswith("Conv"):
            total += math.prod(out if node.op_type == "Conv" else x) * math.prod(weight[1:])
        else:
            total += math.prod(out) * (
                x[-1] if node.op_type == "MatMul" else math.prod(x) // out[0]
            )
    return total


def _shapes_on(
    inputs: Arrays, graph: onnx.ModelProto, names: set[str]
) -> dict[str | None, list[int]]:
    probe = copy.deepcopy(graph)
    probe.graph.node.extend(onnx.helper.make_node("Shape", [x], [f"{x} shape"]) for x in names)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=f"{name} shape") for name in names)
    found = open_graph(probe, in_order=True)(inputs)
    return {name: found[f"{name} shape"].tolist() for name in names}
