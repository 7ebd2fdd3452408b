import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from tests.zoo import tiny
from udclib import UDCError, list_pretrained, load_pretrained
from udclib.cli import main
from udclib.export import export_onnx
from udclib.models import NetworkSpec


class DiffersWhenExported(nn.Module):
    def forward(self, x):
        return x + 0.01 * torch.compiler.is_exporting()


class Fourier(nn.Module):
    def forward(self, x):
        return torch.fft.fft(x).real


def check_file(path, model):
    graph = onnx.load(path)
    onnx.checker.check_model(graph)
    assert not {"DFT", "STFT"} & {node.op_type for node in graph.graph.node}
    assert b"site-packages" not in path.read_bytes()
    x = tiny.model_input(model, (86, 122))
    inputs = {"mosaic" if model.domain.kind == "raw" else "image": x}
    inputs |= {"guide": model.make_guide(x)} if model.guided else {}
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(["restored"], {name: value.numpy() for name, value in inputs.items()})
    with torch.no_grad():
        np.testing.assert_allclose(found, model(x), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_pretrained())
def test_every_checkpoint_of_the_zoo_exports(name, tmp_path):
    with pytest.raises(SystemExit, match="0"):
        main(["export", name, "-o", str(tmp_path / "model.onnx")])
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    check_file(tmp_path / "model.onnx", load_pretrained(name))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "message"), [(DiffersWhenExported(), "0.01"), (Fourier(), "DFT")]
)
def test_a_graph_that_fails_its_check_is_not_written(model, message, tmp_path):
    with pytest.raises(UDCError, match=message):
        export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_existing_files_and_the_model_itself_are_kept(tmp_path):
    tiny.panel().save(tmp_path / "panel")
    with pytest.raises(UDCError, match="exists"):
        export_onnx(nn.Identity(), tmp_path / "panel")
    with pytest.raises(UDCError, match="model itself"):
        export_onnx(tmp_path / "panel", tmp_path / "panel", overwrite=True)


def test_a_declared_multiple_is_padded_in_the_graph(tmp_path):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 48, 4, 4), torch.nn.PixelShuffle(4))
    network.spec = NetworkSpec(multiple=4)
    assert export_onnx(network, tmp_path / "model.onnx") < 1e-4  # checked at odd sizes too
