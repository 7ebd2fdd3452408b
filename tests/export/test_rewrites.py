"""Each rewrite of a graph keeps its values."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from udclib.blocks import MGFN, DREBlock
from udclib.export import bands
from udclib.export.precision import to_half
from udclib.export.ranks import lower_ranks
from udclib.export.runtime import open_graph
from udclib.export.tracing import trace_fixed

OPERATIONS = {
    "logarithm": lambda x: (40 * x - 20).exp().log(),
    "power": lambda x: ((x + 0.1).log() / 2.4).exp(),
    "comparisons": lambda x: (x > 0.5) + 2.0 * (x >= 0.5) + 4.0 * (x < 0.5) + 8.0 * (x <= 0.5),
    "ties": lambda x: ((x == 0.5) | ((x > 0.4).sum(1, True) >= 2)).float(),
    "minima": lambda x: (-x).minimum(x - 1).abs() + x.amin(1, keepdim=True).clamp(max=0.2),
    "reflected": lambda x: F.pad(x, (3, 2, 0, 4), mode="reflect"),
    "repeated": lambda x: F.pad(x, (0, 5, 2, -1), mode="replicate"),
    "filled": lambda x: F.pad(x, (-1, 2, 3, 0), value=0.3),
    "picked": lambda x: x[:, 1] + x[:, -1],
    "shrunk": lambda x: F.interpolate(x, (5, 7), mode="bilinear", antialias=True),
    "enlarged": lambda x: F.interpolate(x, (25, 31), mode="bilinear"),
    "nearest": lambda x: F.interpolate(x, (23, 43)),
}


class Operations(nn.Module):
    def forward(self, x):
        return tuple(operation(x) for operation in OPERATIONS.values())


@pytest.mark.slow
def test_lowered_operators_give_the_same_values():
    x = torch.rand(1, 3, 12, 18, generator=torch.Generator().manual_seed(0))
    x[..., 0, 0] = 0.5
    graph = ir.to_proto(trace_fixed(Operations(), {"x": x}, list(OPERATIONS)))
    gone = {"Log", "Greater", "LessOrEqual", "Min", "ReduceMin", "Neg", "Abs", "Pad", "Gather"}
    assert not gone & {node.op_type for node in graph.graph.node}
    for name, found in open_graph(graph)({"x": x.numpy()}).items():
        np.testing.assert_allclose(found, OPERATIONS[name](x), atol=1e-5, err_msg=name)


def parsed(text, **constants):
    graph = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {text}')
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in constants.items())
    return onnx.shape_inference.infer_shapes(graph)


def test_any_order_of_axes_is_reached_through_rank_four():
    shape, x = np.array([2, 3, 1, 4, 5, 6]), np.arange(720, dtype=np.float32)
    for order in itertools.islice(itertools.permutations(range(6)), 0, None, 47):
        text = f"""g (float[720] x) => (float[720] y) {{
            a = Reshape(x, shape)  b = Transpose<perm={list(order)}>(a)  y = Reshape(b, flat)
        }}"""
        model = ir.from_proto(parsed(text, shape=shape, flat=np.array([720])))
        lower_ranks(model)
        assert all(len(node.outputs[0].shape) <= 4 for node in model.graph)
        found = open_graph(ir.to_proto(model))({"x": x})["y"]
        assert (found == x.reshape(shape).transpose(order).ravel()).all()


def test_half_precision_spares_images_and_sums():
    text = """g (float[1,3,8,8] x) => (float[1,3,8,8] y) {
        wide = Conv(x, stem)  features = Conv(wide, inner)  sum = ReduceSum(features)
        root = Sqrt(sum)  scaled = Div(features, root)  change = Conv(scaled, head)
        y = Add(x, change)
    }"""
    sizes = {"stem": (16, 3), "inner": (16, 16), "head": (3, 16)}
    graph = to_half(parsed(text, **{k: np.ones((*v, 1, 1), np.float32) for k, v in sizes.items()}))
    onnx.checker.check_model(graph, full_check=True)
    nodes = [node for node in ir.from_proto(graph).graph if node.op_type != "Cast"]
    halved = [node.outputs[0].name for node in nodes if node.outputs[0].dtype.bitwidth == 16]
    assert halved == ["features", "scaled", "change"]


@pytest.mark.slow
@pytest.mark.parametrize("height", [9, 45, 64])
def test_bands_change_no_result(height, monkeypatch):
    monkeypatch.setattr(bands, "_BAND_VALUES", 400)
    model, x = nn.Sequential(DREBlock(4, None), MGFN(4)), torch.rand(1, 4, height, 12)
    graph = ir.to_proto(trace_fixed(model, {"x": x}, ["y"]))
    assert sum(node.op_type == "MatMul" for node in graph.graph.node) == 3 * -(-height // 8)
    found = open_graph(graph)({"x": x.numpy()})["y"]
    np.testing.assert_allclose(found, model(x).detach(), atol=1e-4)
