"""DREUDC at the paper's size against torch.compile and ONNX Runtime, on both plain forms.

Compiling and exporting take minutes and are not timed. torch.compile needs a C++ compiler,
and ONNX Runtime about 10 GB of memory.
"""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.dreudc import BASELINE, inference
from benchmarks.harness import Call, Row, measure
from tests.oracles.dreudc import like_authors
from udclib.models import DREUDC

SLOW = True


def compiled(module: nn.Module, mosaic: Tensor) -> Call:
    """Frozen weights let the compiler fold BatchNorm and pack the convolutions' weights."""
    return inference(torch.compile(module, fullgraph=True, options={"freezing": True}), mosaic)


def in_onnx_runtime(module: nn.Module, mosaic: Tensor) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "network.onnx")
        torch.onnx.export(module, (mosaic,), path, external_data=False, verbose=False)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {session.get_inputs()[0].name: mosaic.numpy()})[0]


RIVALS: dict[str, Callable[[nn.Module, Tensor], Call]] = {
    "torch.compile": compiled,
    "ONNX Runtime": in_onnx_runtime,
}


def against_rivals(network: DREUDC, side: int) -> Iterator[Row]:
    mosaic = torch.rand(1, 1, side, side)
    ours = inference(network, mosaic)
    expected, result = ours(), measure(ours, seconds=4)
    for rival, prepare in RIVALS.items():
        for form, module in [("our plain form", network), (BASELINE, like_authors(network))]:
            call = prepare(module, mosaic)
            np.testing.assert_allclose(np.asarray(call()), expected, atol=1e-3)
            baselines = {f"{rival}, {form}": measure(call, warm_up=False)}
            del call
            yield Row("DREUDC", f"{side} x {side}", result, baselines)


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    yield from against_rivals(DREUDC().eval(), 1024)
