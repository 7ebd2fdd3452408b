"""DREUDC and its encoder."""

from dataclasses import asdict

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.oracles.dreudc import like_authors
from udclib import UDCError
from udclib.kernels import fast_kernels, strip_budget
from udclib.kernels.progress import watching
from udclib.models import DREUDC, DegradationEncoder, dreudc
from udclib.models.spec import CHANNELS


def small(width=10, **options):
    torch.manual_seed(0)
    network = DREUDC(width, (1, 1, 1, 0, 1, 1), encoder_width=9, representation_dim=7, **options)
    if network.encoder is not None:
        network.encoder(torch.rand(2, network.encoder.layers[0].in_channels // 4, 16, 16))
    return network.eval()


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_papers_sizes():
    with torch.device("meta"):
        network, unconditioned = DREUDC(), DREUDC(conditioned=False)
    assert count(network.encoder) == 1_279_360
    assert count(network) - count(network.encoder) == 5_180_072
    assert count(unconditioned) == 4_541_096


@given(
    input=st.sampled_from(["raw", "rgb"]),
    output=st.sampled_from(["raw", "rgb"]),
    conditioned=st.booleans(),
    height=st.integers(1, 70),
    width=st.integers(1, 140),
)
@example(input="rgb", output="rgb", conditioned=True, height=1, width=1)
def test_fast_path_matches_plain_at_any_size(input, output, conditioned, height, width):
    network = small(input=input, output=output, conditioned=conditioned)
    if input == "raw":
        height, width = height + height % 2, width + width % 2
    image = torch.rand(2, height, width, 1 if input == "raw" else 3).permute(0, 3, 1, 2)
    with torch.no_grad():
        fast = network(image)
        with fast_kernels(False):
            assert_close(fast, network(image), atol=2e-5, rtol=0)
    assert fast.shape == (2, 1 if output == "raw" else 3, height, width)
    assert fast.is_contiguous()


def test_the_benchmarks_baseline_is_the_same_network():
    network, mosaic = small().double(), torch.rand(2, 1, 64, 128).double()
    assert_close(like_authors(network)(mosaic), network(mosaic), atol=1e-12, rtol=0)


def test_strips_are_exact():
    network, mosaic = small().double(), torch.rand(1, 1, 394, 22).double()
    whole = network.encoder(mosaic), network(mosaic)
    with torch.no_grad(), strip_budget(1):
        assert_close((network.encoder(mosaic), network(mosaic)), whole, atol=1e-12, rtol=0)


def test_fast_encoder_in_strips():
    encoder, mosaic = small().encoder, torch.rand(2, 1, 394, 70)
    with torch.no_grad(), strip_budget(1):
        strips = encoder(mosaic)
    assert_close(strips, encoder(mosaic), atol=1e-6, rtol=0)


def test_an_encoder_in_training_mode_uses_the_whole_batchs_statistics():
    encoder, mosaic = small().encoder.train(), torch.rand(2, 1, 394, 22)
    with torch.no_grad(), strip_budget(1):
        without_gradients = encoder(mosaic)
    assert_close(without_gradients, encoder(mosaic))


def test_padding_keeps_the_bayer_phase():
    network, cell = small(conditioned=False), torch.rand(1, 1, 2, 2)
    assert_close(
        network(cell.repeat(1, 1, 5, 9)), network(cell.repeat(1, 1, 32, 32))[..., :10, :18]
    )


def test_a_given_representation_replaces_the_encoders():
    network, mosaic = small(), torch.rand(1, 1, 16, 16)
    own = network.encoder(mosaic)
    assert_close(network(mosaic, own), network(mosaic))
    assert not torch.allclose(network(mosaic, own + 1), network(mosaic), atol=1e-3)
    assert network.encoder.project(own).shape == (1, 7)


@pytest.mark.parametrize("name", ["embed", "stem", "head", "downs.0.conv", "encoder.layers.0"])
def test_hooks_see_whole_maps(name):
    network, mosaic, heights = small(), torch.rand(1, 1, 256, 16), set()
    network.get_submodule(name).register_forward_hook(lambda *call: heights.add(call[2].shape[2]))
    with torch.no_grad(), strip_budget(1):
        network(mosaic)
    assert heights == {128}


def test_zero_head_returns_zero_and_still_learns_under_autocast():
    network, mosaic = small().train(), torch.rand(2, 1, 32, 32)
    network.zero_head()
    with torch.no_grad():
        assert not network(mosaic).any()
    optimizer, losses = torch.optim.Adam(network.parameters(), 3e-3), []
    for _ in range(12):
        with torch.autocast("cpu", torch.bfloat16):
            loss = (network(mosaic) - mosaic).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]
    assert network.embed.weight.grad.any()


def test_config_and_state_rebuild_the_network():
    network, image = small(input="rgb"), torch.rand(1, 3, 9, 11)
    with torch.device("meta"):
        rebuilt = DREUDC(**asdict(network.config)).eval()
    rebuilt.load_state_dict(network.state_dict(), assign=True)
    assert torch.equal(rebuilt(image), network(image))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small()(torch.rand(1, 3, 8, 8)), "udclib.restore"),
        (lambda: small()(torch.rand(1, 1, 8, 9)), "even"),
        (lambda: small()(torch.rand(1, 1, 0, 8)), "empty"),
        (lambda: small(conditioned=False)(torch.rand(1, 1, 8, 8), torch.rand(1, 7)), "no cond"),
        (lambda: DREUDC(width=7), "even"),
        (lambda: DREUDC(depths=(1, 2)), "depths"),
        (lambda: DegradationEncoder(input="bayer"), "input"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(UDCError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("input", ["raw", "rgb"])
def test_export_has_free_sizes_and_no_fft(input):
    network, channels = small(input=input), 1 if input == "raw" else 3
    free = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    with torch.no_grad():
        example = torch.rand(1, channels, 136, 200)
        program = torch.export.export(network, (example,), dynamic_shapes=(free,))
        assert "fft" not in str(program.graph)
        for size in [(128, 192), (70, 330)]:
            image = torch.rand(1, channels, *size)
            assert_close(program.module()(image), network(image), atol=2e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("training", [False, True])
def test_compiles_as_one_graph(training):
    network, mosaic = small().train(training), torch.rand(2, 1, 40, 72)
    with torch.set_grad_enabled(training):
        out = torch.compile(network, fullgraph=True, backend="aot_eager")(mosaic)
        assert_close(out, network(mosaic), atol=2e-5, rtol=0)
    if training:
        out.sum().backward()
        assert network.stem.weight.grad.any()


@pytest.mark.parametrize(("input", "height"), [("rgb", 333), ("raw", 384), ("rgb+raw", 66)])
@torch.no_grad()
def test_a_streamed_frame_equals_the_whole_one(input, height, monkeypatch):
    torch.manual_seed(0)
    network = DREUDC(
        8, (1, 2, 1, 0, 1, 1), encoder_width=4, representation_dim=8, input=input
    ).eval()
    image, shares, rows = torch.rand(2, CHANNELS[input], height, 38), [], []
    with fast_kernels(False):
        whole, representation = network(image), network.encoder(image)
    monkeypatch.setattr(dreudc, "_MAX_WHOLE_PIXELS", 0)
    monkeypatch.setattr("udclib.kernels.cpu.streaming._BAND_PIXELS", 1)
    with watching(shares.append):
        torch.testing.assert_close(network(image), whole, atol=1e-4, rtol=0)
    torch.testing.assert_close(network.encoder(image), representation, atol=1e-6, rtol=0)
    assert len(shares) == 2 * -(-height // 64) and sum(shares) == pytest.approx(1)
    network.stages[5][0].register_forward_hook(lambda _, __, out: rows.append(out.shape[2]))
    network(image)
    assert rows == [-(-height // 64) * 32]  # a hook is shown the whole map
