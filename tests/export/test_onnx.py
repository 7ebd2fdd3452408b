import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime.tools.mobile_helpers import usability_checker
from PIL import Image
from torch import nn

from tests.zoo import tiny
from udclib import UDCError, load_pretrained
from udclib.cli import main
from udclib.export import bands, export_onnx
from udclib.export.captures import simulated
from udclib.isp import PAPER_DOMAIN
from udclib.models import NetworkSpec
from udclib.panels import Precompensation
from udclib.zoo import Restorer

EXAMPLE = Path(__file__).parents[2] / "examples/export_onnx.py"


class DiffersWhenExported(nn.Module):
    def forward(self, x):
        return x + 0.01 * torch.compiler.is_exporting()


class Fourier(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).real


def adapted():
    """What `adapt` makes: a flare stage, a measured panel with its denoiser, and DREUDC."""
    blind = load_pretrained("dreudc-blind")
    panel = replace(tiny.panel(), follows_noise=True, surround=(8, 8, 16, 0), bend=0.1)
    return blind.with_stages([blind.stages[0], Precompensation(panel)])


def export(*arguments):
    with pytest.raises(SystemExit, match="0"):
        main(["export", *map(str, arguments)])


def run(path, model, x):
    inputs = {"mosaic" if model.domain.kind == "raw" else "image": x}
    inputs |= {"guide": model.make_guide(x)} if model.guided else {}
    session = onnxruntime.InferenceSession(path)
    return session.run(["restored"], {name: value.numpy() for name, value in inputs.items()})[0]


def check_file(path, model, size=(86, 122)):
    graph = onnx.load(path)
    onnx.checker.check_model(graph, full_check=True)
    assert not {"DFT", "STFT"} & {node.op_type for node in graph.graph.node}
    assert b"site-packages" not in path.read_bytes()
    x = tiny.model_input(model, size)
    x[..., 20:26, 30:36] = 1  # a lamp
    with torch.no_grad():
        np.testing.assert_allclose(run(path, model, x), model(x), atol=1e-3)


def check_for_phones(path, rank=4):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    assert max(len(x.type.tensor_type.shape.dim) for x in graph.graph.value_info) <= rank
    assert not any(a.name == "antialias" and a.i for x in graph.graph.node for a in x.attribute)
    table = "coreml_supported_mlprogram_ops.md"
    found = usability_checker.check_coreml_partitions(graph, True, table)
    assert 1 <= found.num_partitions <= 3 and found.num_nodes - found.num_supported_nodes <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dreudc-zfold3", "dreudc-toled", "sgsformer-toled", "axon20"])
def test_each_kind_of_checkpoint_exports_at_a_free_size(name, tmp_path):
    export(name, "-o", tmp_path / "model.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    check_file(tmp_path / "model.onnx", load_pretrained(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dreudc-axon30", "dreudc-toled", "adapted", "sgsformer-poled"])
def test_a_fixed_size_suits_a_phone(name, tmp_path, monkeypatch):
    monkeypatch.setattr(bands, "_BAND_VALUES", 30_000)  # so that this small frame is cut too
    model = adapted() if name == "adapted" else load_pretrained(name)
    size = tiny.FRAME if name == "adapted" else (86, 42)
    export_onnx(model, tmp_path / "model.onnx", size=size[::-1])
    check_file(tmp_path / "model.onnx", model, size)
    check_for_phones(tmp_path / "model.onnx", rank=5 if model.guided else 4)


@pytest.mark.slow
@pytest.mark.parametrize("conditioned", [True, False])
def test_the_example_joins_tiles_without_seams(conditioned, tmp_path):
    kind = {"depths": (1, 0, 1, 0, 0, 1), "input": "rgb"} if conditioned else {}
    network = tiny.dreudc(conditioned=conditioned, **kind)
    model = Restorer(network, PAPER_DOMAIN, Precompensation(tiny.panel()), residual=True).eval()
    export_onnx(model, tmp_path / "m.onnx", size="460x330", tile="320x320")
    x = tiny.model_input(model, (330, 460)) * torch.linspace(0.1, 2, 460)
    restore = runpy.run_path(str(EXAMPLE))["restore"]
    with torch.no_grad():
        joined = restore(x.numpy(), tmp_path / "m.onnx", tmp_path / "m-tile.onnx")
        np.testing.assert_allclose(joined, model(x), atol=1e-4)
    for path in tmp_path.iterdir():
        check_for_phones(path)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "limit"), [("fp16", 0.05), ("int8", 0.3)])
def test_a_lower_precision_is_smaller_and_loses_little(precision, limit, tmp_path, capsys):
    path, model = tmp_path / "model.onnx", load_pretrained("dreudc-blind")
    export("dreudc-blind", "-o", path, "--size", "192x128", "--precision", precision)
    said = capsys.readouterr().out
    assert float(re.search(r"loses (\S+) dB", said)[1]) <= limit
    assert f"{path.stat().st_size / 1e6:.1f} MB" in said
    weights = sum(parameter.numel() for parameter in model.parameters())
    assert path.stat().st_size < weights * {"fp16": 2.7, "int8": 2.1}[precision]  # fp32 has over 4
    for inputs, truth in simulated(model, (128, 192), range(10, 12)):
        with torch.no_grad():
            outputs = model(inputs["mosaic"]), torch.tensor(run(path, model, inputs["mosaic"]))
        full, reduced = ((x.clamp(0, 1) - truth).square().mean().log10() for x in outputs)
        assert 10 * (reduced - full) <= limit
    if precision == "fp16":
        check_for_phones(path)


@pytest.mark.slow
def test_int8_takes_its_ranges_from_the_users_captures(tmp_path, capsys):
    layers = nn.Conv2d(3, 16, 1, bias=False), nn.Conv2d(16, 3, 3, padding=1, bias=False)
    scales = []
    for level in (20, 200):
        Image.new("RGB", (40, 30), (level,) * 3).save(tmp_path / "capture.png")
        options = {"precision": "int8", "captures": tmp_path, "overwrite": True, "verbose": True}
        export_onnx(nn.Sequential(*layers), tmp_path / "m.onnx", size="64x48", **options)
        graph = onnx.load(tmp_path / "m.onnx").graph
        name = next(node.input[1] for node in graph.node if node.op_type == "QuantizeLinear")
        scales += [onnx.numpy_helper.to_array(x) for x in graph.initializer if x.name == name]
    assert scales[1] / scales[0] == pytest.approx(10, 0.01)
    said = capsys.readouterr().out
    assert f"{3 * 16 + 16 * 3 * 9} multiply-adds per pixel" in said and "1 of your" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"), [(DiffersWhenExported(), "0.01"), (Fourier(), "DFT")]
)
def test_a_graph_that_fails_its_check_is_not_written(model, message, tmp_path):
    with pytest.raises(UDCError, match=message):
        export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (tiny.phone, {"size": "big"}, "width and the height"),
        (tiny.phone, {"size": "0x64"}, "0"),
        (tiny.phone, {"size": "65x64"}, "even"),
        (tiny.phone, {"tile": "256x256"}, "--size"),
        (tiny.phone, {"size": "640x640", "tile": "300x256"}, "multiples of 64"),
        (tiny.phone, {"size": "640x640", "tile": "128x128"}, "at least 192"),
        (tiny.panel_alone, {"size": "640x640", "tile": "256x256"}, "Only DREUDC"),
        (tiny.phone, {"precision": "int4"}, "fp16 or int8"),
        (tiny.phone, {"captures": "pairs"}, "--precision"),
        (tiny.phone, {"precision": "int8", "captures": "nowhere"}, "no file or folder"),
        (lambda: nn.PixelUnshuffle(8), {}, "NetworkSpec"),
    ],
)
def test_bad_options_are_refused_before_the_work(model, options, message, tmp_path):
    with pytest.raises(UDCError, match=message):
        export_onnx(model(), tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


def test_existing_files_and_the_model_itself_are_kept(tmp_path):
    tiny.panel().save(tmp_path / "panel-tile")
    with pytest.raises(UDCError, match="exists"):
        export_onnx(nn.Identity(), tmp_path / "panel-tile")
    with pytest.raises(UDCError, match="exists"):
        export_onnx(tiny.phone(), tmp_path / "panel", size="640x640", tile="256x256")
    with pytest.raises(UDCError, match="model itself"):
        export_onnx(tmp_path / "panel-tile", tmp_path / "panel-tile", overwrite=True)


def test_a_declared_multiple_is_padded_in_the_graph(tmp_path):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 48, 4, 4), torch.nn.PixelShuffle(4))
    network.spec = NetworkSpec(multiple=4)
    assert export_onnx(network, tmp_path / "model.onnx") < 1e-4  # checked at odd sizes too
