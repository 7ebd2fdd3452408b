import dataclasses
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from udclib import UDCError, isp
from udclib.kernels import strip_budget
from udclib.schema import parse

orders = st.sampled_from(isp.CFAS)
methods = st.sampled_from(["malvar", "bilinear", "directional"])
sides = st.integers(2, 21)


def random(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


@pytest.fixture(scope="module")
def oracle():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import colour_demosaicing
    return colour_demosaicing


@pytest.mark.parametrize("cfa", isp.CFAS)
def test_mosaic_and_demosaic_match_colour_demosaicing(oracle, cfa):
    rgb = random(1, 3, 21, 30)
    mosaic = isp.mosaic(rgb, cfa)
    assert np.array_equal(mosaic[0, 0], oracle.mosaicing_CFA_Bayer(rgb[0].permute(1, 2, 0), cfa))
    for method, theirs in (
        ("malvar", oracle.demosaicing_CFA_Bayer_Malvar2004),
        ("bilinear", oracle.demosaicing_CFA_Bayer_bilinear),
    ):
        ours = isp.demosaic(mosaic, cfa, method)[0].permute(1, 2, 0).numpy()
        # Their border mirrors without regard to the pixels' colours.
        assert abs(ours - theirs(mosaic[0, 0].numpy(), cfa))[2:-2, 2:-2].max() < 1e-6


@given(orders, sides, sides, methods)
def test_a_flat_colour_stays_flat_up_to_the_border(cfa, height, width, method):
    flat = torch.tensor([0.7, 0.2, 0.4]).view(1, 3, 1, 1).expand(2, 3, height, width)
    assert_close(isp.demosaic(isp.mosaic(flat, cfa), cfa, method), flat)


@given(orders, st.integers(1, 21), st.integers(1, 21), methods)
def test_demosaic_keeps_the_measured_samples(cfa, height, width, method):
    mosaic = random(2, 1, height, width)
    assert_close(isp.mosaic(isp.demosaic(mosaic, cfa, method), cfa), mosaic)


@pytest.mark.parametrize("cfa", isp.CFAS)
def test_directional_demosaic_keeps_grey_stripes_grey_and_has_gradients(cfa):
    stripes = torch.tensor([0.1, 0.1, 0.1, 0.9, 0.9, 0.9]).repeat(1, 1, 12, 2)
    for mosaic in (stripes, stripes.mT):
        assert_close(isp.demosaic(mosaic, cfa, "directional"), mosaic.expand(1, 3, 12, 12))
    mosaic = random(1, 1, 4, 5, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: isp.demosaic(x, cfa, "directional"), mosaic)


@given(orders, st.integers(33, 100), sides, methods, st.sampled_from([torch.float32, torch.double]))
def test_bands_equal_the_differentiable_form(cfa, height, width, method, dtype):
    mosaic = random(2, 1, height, width, dtype=dtype)
    with strip_budget(1):
        banded = isp.demosaic(mosaic, cfa, method)
        assert_close(banded, isp.demosaic(mosaic.clone().requires_grad_(), cfa, method))
        mapped = torch.vmap(lambda one: isp.demosaic(one[None], cfa, method)[0])(mosaic)
    assert_close(mapped, banded)


@given(orders, st.integers(0, 3), st.integers(0, 3))
def test_shifting_the_image_equals_shifting_the_order(cfa, rows, columns):
    rgb, shifted = random(1, 3, 14, 15), isp.shift_cfa(cfa, rows, columns)
    mosaic = isp.mosaic(rgb, cfa)
    assert torch.equal(mosaic[..., rows:, columns:], isp.mosaic(rgb[..., rows:, columns:], shifted))
    assert_close(
        isp.demosaic(mosaic[..., rows:, columns:], shifted)[..., 2:, 2:],
        isp.demosaic(mosaic, cfa)[..., rows + 2 :, columns + 2 :],
    )


@given(orders, orders, sides, sides)
def test_order_conversion_is_exact(source, target, height, width):
    mosaic = random(1, 1, height, width)
    converted = isp.convert_cfa(mosaic, source, target)
    assert torch.equal(isp.undo_convert_cfa(converted, source, target), mosaic)
    colours = torch.arange(3.0).view(1, 3, 1, 1).expand(1, 3, height, width)
    converted = isp.convert_cfa(isp.mosaic(colours, source), source, target)
    assert torch.equal(
        converted, isp.mosaic(colours[..., :1, :1].expand(1, 3, *converted.shape[2:]), target)
    )


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 12), st.integers(0, 12))
def test_mirror_pad_takes_any_amount(height, width, before, after):
    x = random(1, 1, height, width)
    expected = np.pad(x[0, 0], ((before, after), (after, before)), "reflect")
    assert np.array_equal(isp.mirror_pad(x, before, after, after, before)[0, 0], expected)


def test_packed_planes_follow_the_letters():
    colours = torch.arange(3.0).view(1, 3, 1, 1).expand(1, 3, 4, 6)
    mosaic = isp.mosaic(colours, "GBRG")
    assert isp.pack(mosaic)[0, :, 1, 2].tolist() == [1, 2, 0, 1]
    assert torch.equal(isp.unpack(isp.pack(mosaic)), mosaic)


@pytest.mark.parametrize("encoding", isp.ENCODINGS)
def test_curves_are_invertible_and_have_finite_gradients(encoding):
    x = torch.tensor([-2, -1e-3, 0, 0.002, 0.18, 1, 7, 499, 900.0], dtype=torch.float64)
    x.requires_grad_()
    assert_close(isp.decode(isp.encode(x, encoding), encoding), x)
    for curve in (isp.encode, isp.decode):
        (slope,) = torch.autograd.grad(curve(x, encoding).sum(), x)
        assert slope.isfinite().all() and (slope > 0).all()


def test_curve_values():
    x = torch.tensor([0.0, 0.001, 0.18, 1.0])
    assert_close(isp.encode(x, "srgb"), torch.tensor([0, 0.01292, 0.461356, 1]))
    assert_close(isp.encode(x, "reinhard"), x / (x + 0.25))
    assert_close(isp.recode(isp.encode(x, "srgb"), "srgb", "reinhard"), x / (x + 0.25))


def test_levels_by_position():
    counts = torch.tensor([[60.0, 62, 60], [64, 66, 64], [1023, 62, 60]])
    levels = isp.normalise_levels(counts, (60, 62, 64, 66), 1023)
    assert levels.count_nonzero() == 1 and levels[2, 0] >= 1
    assert_close(isp.denormalise_levels(levels, (60, 62, 64, 66), 1023), counts)
    assert isp.normalise_levels(torch.tensor([[64.0, 1023]]), 64, 1023).tolist() == [[0, 1]]


@given(orders)
def test_white_balance_commutes_with_mosaicing(cfa):
    rgb, gains = random(2, 3, 5, 7), torch.tensor([[2.0, 1, 1.5], [1, 3, 2]])
    balanced = isp.white_balance(isp.mosaic(rgb, cfa), gains, cfa)
    assert_close(balanced, isp.mosaic(rgb * gains[..., None, None], cfa))
    assert_close(isp.undo_white_balance(balanced, gains, cfa), isp.mosaic(rgb, cfa))


def test_colour_matrix_acts_on_pixels():
    rgb, matrix = random(2, 3, 4, 5), random(3, 3)
    expected = torch.einsum("ij,bjhw->bihw", matrix, rgb)
    assert_close(isp.apply_colour_matrix(rgb, matrix.numpy()), expected)
    last = rgb.contiguous(memory_format=torch.channels_last)
    assert_close(isp.apply_colour_matrix(last, matrix), expected)


def test_the_papers_isp_and_its_inverse():
    mosaic = torch.full((1, 1, 6, 8), 0.18)
    expected = isp.encode(0.18 * torch.tensor([1.82, 1, 1.61]), "srgb")
    assert_close(isp.paper_isp(mosaic)[0, :, 3, 3], expected)
    mosaic = random(1, 1, 9, 8) / 2
    assert_close(isp.inverse_paper_isp(isp.paper_isp(mosaic)), mosaic)


def test_gradients_also_after_a_first_call_in_inference_mode():
    mosaic = random(1, 1, 5, 6, dtype=torch.float64) / 4 + 0.3
    with torch.inference_mode():
        isp.PAPER_DOMAIN.develop(mosaic)
    assert torch.autograd.gradcheck(isp.PAPER_DOMAIN.develop, mosaic.requires_grad_())


def test_autocast_does_not_round_the_picture():
    mosaic = random(1, 1, 8, 8)
    with torch.autocast("cpu"):
        developed = isp.PAPER_DOMAIN.develop(mosaic)
    assert torch.equal(developed, isp.PAPER_DOMAIN.develop(mosaic))


def test_domain_round_trips_through_plain_data():
    assert parse(isp.Domain, dataclasses.asdict(isp.PAPER_DOMAIN), "") == isp.PAPER_DOMAIN


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: isp.Domain("raw"), "Bayer order"),
        (lambda: isp.Domain("rgb", output="raw"), "domain goes from"),
        (lambda: isp.Domain(white_balance=(1, 0, 1)), "positive"),
        (lambda: isp.demosaic(random(1, 3, 4, 4), "RGGB"), "B x 1 x H x W"),
        (lambda: isp.demosaic(random(1, 1, 4, 4), "RGBG"), "Bayer order"),
        (lambda: isp.demosaic(random(1, 1, 4, 4), "RGGB", "ahd"), "method"),
        (lambda: isp.pack(random(1, 1, 3, 4)), "even"),
        (lambda: isp.encode(random(1), "log"), "encoding"),
    ],
)
def test_errors(call, message):
    with pytest.raises(UDCError, match=message):
        call()


@pytest.mark.slow
def test_onnx_export_at_free_sizes():
    import onnxruntime

    class Develop(torch.nn.Module):
        def forward(self, x):
            return isp.PAPER_DOMAIN.develop(x)

    free = {2: torch.export.Dim("height"), 3: torch.export.Dim("width")}
    program = torch.onnx.export(
        Develop().eval(), (random(1, 1, 16, 24),), dynamic_shapes=(free,), verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for size in ((2, 2), (7, 10), (32, 21)):
        x = random(1, 1, *size)
        assert abs(session.run(None, {"x": x.numpy()})[0] - Develop()(x).numpy()).max() < 1e-4
