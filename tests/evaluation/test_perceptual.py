"""LPIPS and DISTS against torchmetrics' own, with the real VGG16 weights from the Hub."""

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from skimage import data

from udclib import UDCError
from udclib.evaluation import DISTS, LPIPS, Scorer, VGG16Features, perceptual


@pytest.fixture(scope="module")
def pair():
    truth = torch.from_numpy(data.chelsea()[60:135, 100:190]).permute(2, 0, 1)[None] / 255
    return (truth + truth.roll(2, 3)) * 0.45, truth


@pytest.fixture(scope="module")
def vgg16():
    """What torchmetrics wants from torchvision, with the weights that timm loads by itself."""
    import timm

    return timm.create_model("vgg16.tv_in1k", pretrained=True)


@pytest.mark.slow
def test_lpips_and_dists_agree_with_torchmetrics(pair, vgg16, monkeypatch):
    from torchmetrics.functional.image import dists, lpips

    monkeypatch.setattr(torchvision.models, "vgg16", lambda **_: vgg16)
    monkeypatch.setattr(dists, "vgg16", lambda **_: vgg16)
    expected = {
        "lpips": lpips._LPIPS(net="vgg")(*pair, normalize=True).item(),
        "dists": dists.DISTSNetwork()(*pair).item(),
    }
    assert min(expected.values()) > 0.05
    assert Scorer(metrics=list(expected))(pair[0][0], pair[1][0]) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.slow
def test_the_papers_lpips_runs_on_alexnet_from_a_local_file(pair, tmp_path, monkeypatch):
    from torchmetrics.functional.image import lpips

    torch.manual_seed(0)
    alexnet = torchvision.models.AlexNet()
    torch.save(alexnet.features.state_dict(prefix="features."), tmp_path / "alexnet.pth")
    monkeypatch.setattr(torchvision.models, "alexnet", lambda **_: alexnet)
    scorer = Scorer("papers", ["lpips"], alexnet_weights=tmp_path / "alexnet.pth")
    expected = lpips._LPIPS(net="alex")(*pair, normalize=True).item()
    assert scorer(pair[0][0], pair[1][0])["lpips"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("metric", [LPIPS, DISTS])
def test_tiles_give_the_score_of_the_whole_image(metric, monkeypatch):
    a, b = torch.rand(2, 1, 3, 33, 405, generator=torch.Generator().manual_seed(0))
    score = metric()
    whole = score(a, b)
    monkeypatch.setattr(perceptual, "_TILE", 128)
    torch.testing.assert_close(score(a, b), whole, atol=1e-6, rtol=0)
    assert score(a, a).item() == pytest.approx(0, abs=1e-7)


def test_features_load_from_a_local_file_and_pass_gradients(tmp_path):
    weights = {"features.0.weight": torch.ones(64, 3, 3, 3), "features.0.bias": torch.zeros(64)}
    save_file(weights, tmp_path / "vgg.safetensors")
    image = torch.ones(1, 3, 4, 4, requires_grad=True)
    (features,) = VGG16Features(["relu1_1"], tmp_path / "vgg.safetensors")(image)
    assert features[0, 0, 1, 1].item() == pytest.approx(
        9 * (0.515 / 0.229 + 0.544 / 0.224 + 0.594 / 0.225)
    )
    features.sum().backward()
    assert image.grad.min() > 0

    (tmp_path / "empty.pth").touch()
    for name in "vgg.safetensors", "empty.pth", "missing.safetensors":
        with pytest.raises(UDCError, match="Cannot load VGG16"):
            VGG16Features(["relu1_2"], tmp_path / name)
