"""The zoo's DREUDC and the paper's against torch.compile and ONNX Runtime, on both plain forms.

Compiling and exporting take minutes and are not timed. torch.compile needs a C++ compiler,
and ONNX Runtime about 10 GB of memory.
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import udclib
from benchmarks.dreudc import BASELINE, direct_flops, inference
from benchmarks.harness import Call, Row, keep_freed_memory, measure
from benchmarks.matmul_peak import peak_flops
from tests.oracles.dreudc import like_authors
from udclib.models import DREUDC
from udclib.models.spec import CHANNELS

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
    "eager": partial(inference, fast=False),
    "ONNX Runtime": in_onnx_runtime,
    "torch.compile": compiled,
}


def against_rivals(name: str, network: DREUDC) -> Iterator[Row]:
    image = torch.rand(1, CHANNELS[network.config.input], 1024, 1024)
    ours = inference(network, image)
    expected, peak = ours(), peak_flops()
    for rival, prepare in RIVALS.items():
        for form, module in [("our plain form", network), (BASELINE, like_authors(network))]:
            call = prepare(module, image)
            np.testing.assert_allclose(np.asarray(call()), expected, atol=1e-3)
            baselines = {f"{rival}, {form}": measure(call, seconds=4)}
            del call
            result = measure(ours, seconds=2)
            share = direct_flops(network, image) / result.seconds / peak
            yield Row(name, "1 MP", result, baselines, f"{share:.0%} of {peak / 1e9:.0f} GFLOP/s")


def rows() -> Iterator[Row]:
    torch.manual_seed(0)
    keep_freed_memory()
    phone = udclib.load_pretrained("dreudc-axon30").network
    assert isinstance(phone, DREUDC)
    yield from against_rivals("DREUDC of dreudc-axon30", phone)
    yield from against_rivals("DREUDC", DREUDC().eval())
