"""PSNR, SSIM and the protocols, against scikit-image."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from udclib import UDCError
from udclib.evaluation import Protocol, Scorer, lamp_zone, psnr, ssim


@pytest.fixture(scope="module")
def pair():
    truth = torch.from_numpy(data.coffee()).permute(2, 0, 1) / 255
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return 0.9 * truth + 0.05 * noise, truth


def scikit_scores(image, truth, ssim_range=1):
    image, truth = image.double().clamp(0, 1).numpy(), truth.double().numpy()
    options = {"channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    return {
        "psnr": peak_signal_noise_ratio(truth, image, data_range=1),
        "ssim": structural_similarity(image, truth, data_range=ssim_range, **options),
    }


@pytest.mark.parametrize(("protocol", "ssim_range"), [("standard", 1), ("papers", 2)])
def test_protocols_agree_with_scikit_image(pair, protocol, ssim_range):
    assert Scorer(protocol)(*pair) == pytest.approx(scikit_scores(*pair, ssim_range), abs=1e-4)


@given(st.integers(11, 40), st.integers(11, 40), st.sampled_from([1, 3, 4]), st.floats(0, 0.95))
def test_batches_agree_with_scikit_image_also_when_bright_and_flat(height, width, channels, level):
    generator = torch.Generator().manual_seed(height)
    a, b = level + (1 - level) * torch.rand(2, 2, channels, height, width, generator=generator)
    found = {"psnr": psnr(a, b)[1].item(), "ssim": ssim(a, b)[1].item()}
    assert found == pytest.approx(scikit_scores(a[1], b[1]), abs=1e-4)


def test_rounding_and_borders(pair):
    image, truth = pair
    saved = (image.clamp(0, 1) * 255).round() / 255
    assert Scorer("8bit")(image, truth) == pytest.approx(Scorer()(saved, truth), abs=1e-6)
    assert Scorer("8bit")(truth + 1e-3, truth)["psnr"] == np.inf
    inner = scikit_scores(image[:, 9:-9, 9:-9], truth[:, 9:-9, 9:-9])
    assert Scorer(Protocol("mine", border=9))(*pair) == pytest.approx(inner, abs=1e-4)


def test_a_mask_of_two_boxes_gives_their_pooled_scores(pair):
    mask = torch.zeros(pair[0].shape[1:], dtype=torch.bool)
    boxes = np.s_[..., 10:60, 20:90], np.s_[..., 300:350, 500:570]
    parts = []
    for box in boxes:
        mask[box] = True
        parts.append(scikit_scores(*(image[box] for image in pair)))
    expected = {
        "psnr": -10 * np.log10(np.mean([10 ** (part["psnr"] / -10) for part in parts])),
        "ssim": np.mean([part["ssim"] for part in parts]),
    }
    assert Scorer()(*pair, mask) == pytest.approx(expected, abs=1e-4)


def test_gains_are_fitted_on_the_scored_pixels_only(pair):
    truth = pair[1]
    image = truth * torch.tensor([0.5, 0.7, 0.3])[:, None, None]
    mask = torch.ones(truth.shape[1:], dtype=torch.bool)
    image[:, 100:200, 100:200], mask[100:200, 100:200] = 1, False
    assert Scorer(match_gain=True)(image, truth, mask)["psnr"] > 100
    assert Scorer()(image, truth, mask)["psnr"] < 15


@given(st.integers(1, 200), st.integers(1, 200), st.integers(0, 3))
def test_the_zone_near_lamps_is_a_square_around_each_white_pixel(height, width, lamps):
    capture, expected = torch.full((3, height, width), 0.969), np.zeros((height, width), bool)
    capture[:2] = 1  # bright yellow is no lamp
    for y, x in np.random.default_rng(height).integers((height, width), size=(lamps, 2)):
        capture[2, y, x] = 0.971
        expected[max(y - 64, 0) : y + 65, max(x - 64, 0) : x + 65] = True
    assert np.array_equal(lamp_zone(capture), expected)
    assert np.array_equal(lamp_zone(torch.stack([capture * 0, capture]))[1], expected)


def test_losses_have_gradients_and_ignore_autocast():
    a, b = torch.rand(2, 1, 1, 12, 12, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: psnr(x, b) + ssim(x, b), a.requires_grad_())
    assert psnr(b, b, eps=1e-10).item() == pytest.approx(100)
    with torch.autocast("cpu"):
        assert ssim(a.float(), b.float()).item() == pytest.approx(ssim(a, b).item(), abs=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: psnr(x, x[:, :1]), "one shape"),
        (lambda x: psnr(x.byte(), x.byte()), "float"),
        (lambda x: ssim(x[..., :10], x[..., :10]), "11 x 11"),
        (lambda x: Scorer()(x[0], x[0], x[0, 0] > 1), "no pixel"),
        (lambda x: Scorer()(x[0], x[0], torch.eye(16).bool()), "11 x 11"),
        (lambda x: Scorer("theirs"), "standard, 8bit, papers"),
        (lambda x: Scorer(metrics=["fid"]), "psnr, ssim"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(UDCError, match=cause):
        call(torch.zeros(1, 3, 16, 16))
