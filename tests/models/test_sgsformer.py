import dataclasses

import pytest
import torch

from tests.oracles.sgsformer import Literal
from udclib.blocks import CAAB, GDFN, MGFN, SGSA, DenseAttention
from udclib.errors import UDCError
from udclib.kernels import strip_budget
from udclib.models import SGSFormer
from udclib.models.sgsformer_layers import mirrored

ABLATIONS = {
    "none": {},
    "no guidance": {"guided": False},
    "sparse only": {"attention": "sparse"},
    "dense only": {"attention": "dense"},
    "full encoder": {"encoder": "full"},
    "no CAAB": {"caabs": (0, 0, 0, 0)},
    "GDFN": {"feed_forward": "gdfn"},
    "addition": {"fusion": "add"},
    "MFFN and conv": {"feed_forward": "mffn", "fusion": "conv"},
    "MSFN and dot": {"feed_forward": "msfn", "fusion": "dot"},
    "no self-guide": {"self_guided": False},
    "no unshuffle": {"unshuffle": 1},
}
SHALLOW = {
    "caabs": (1, 0, 0, 0),
    "encoder_blocks": (1, 0, 0, 0),
    "latent_blocks": 0,
    "decoder_pairs": (0, 1, 0, 0),
}


def randomised(**settings):
    """A small network whose head is not zero, so that its output depends on every layer."""
    torch.manual_seed(0)
    network = SGSFormer.small(**settings).eval()
    network.head.conv.reset_parameters()
    return network


def inputs(height, width, batch=1, dtype=torch.float32):
    return tuple(torch.rand(batch, 3, height, width, dtype=dtype) for _ in range(2))


def parts(module, kind):
    return [part for part in module.modules() if isinstance(part, kind)]


def test_presets_have_their_parameter_counts():
    with torch.device("meta"):
        networks = SGSFormer(), SGSFormer.small()
    assert [sum(p.numel() for p in n.parameters()) for n in networks] == [9_298_422, 720_411]


@pytest.mark.parametrize("name", ABLATIONS)
def test_equals_the_literal_form_and_trains_every_parameter(name):
    network, maps = randomised(**ABLATIONS[name]).double(), inputs(50, 69, dtype=torch.float64)
    out = network(*maps)
    with torch.no_grad():
        torch.testing.assert_close(out, Literal(network)(*maps), atol=1e-10, rtol=0)
    out.square().sum().backward()
    assert [key for key, p in network.named_parameters() if not p.grad.any()] == []


def test_ablations_change_what_they_name():
    with torch.device("meta"):
        network = {name: SGSFormer.small(**settings) for name, settings in ABLATIONS.items()}
    assert not parts(network["no guidance"], SGSA)
    assert not parts(network["sparse only"].decoders, DenseAttention)
    assert {layer.blend for layer in parts(network["dense only"], SGSA)} == {None}
    assert {layer.guide_keys for layer in parts(network["none"].encoders, SGSA)} == {False}
    assert {layer.guide_keys for layer in parts(network["full encoder"].encoders, SGSA)} == {True}
    assert len(parts(network["full encoder"].encoders, DenseAttention)) == 4
    assert not parts(network["no CAAB"].encoders, CAAB)
    assert not parts(network["GDFN"], MGFN) and not parts(network["none"].encoders, GDFN)
    assert {layer.fusion for layer in parts(network["addition"], SGSA)} == {"add"}


@pytest.mark.parametrize("unshuffle", [1, 2])
def test_strips_equal_the_whole_image(unshuffle):
    network, maps = randomised(unshuffle=unshuffle).double(), inputs(331, 20, 2, torch.float64)
    whole = network(*maps)
    assert (whole - maps[0]).abs().max() > 0.01
    with torch.no_grad(), strip_budget(1):
        torch.testing.assert_close(network(*maps), whole, atol=1e-10, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (33, 32)])
def test_untrained_network_is_the_identity_at_any_size(size):
    image = torch.rand(1, 3, *size)
    assert torch.equal(SGSFormer.small()(image), image)


def test_padding_reflects_without_repeating_the_edge():
    assert mirrored(3, 8, torch.device("cpu")).tolist() == [0, 1, 2, 1, 0, 0, 0, 0]


def test_makes_its_own_guide_and_uses_a_given_one():
    network, (image, other) = randomised(guide={"alpha": 0.25}), inputs(40, 48)
    assert network.config.guide.alpha == 0.25
    out = network(image)
    assert torch.equal(out, network(image, network.make_guide(image)))
    assert not torch.allclose(out, network(image, other))


def test_config_rebuilds_the_network():
    network = randomised(fractions=(0.5,), fusion="add")
    rebuilt = SGSFormer(**dataclasses.asdict(network.config))
    rebuilt.load_state_dict(network.state_dict())
    assert rebuilt.config == network.config


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SGSFormer(depth=3), "unknown key 'depth'"),
        (lambda: SGSFormer(widths=(16, 32)), "widths"),
        (lambda: SGSFormer(widths=(16, 34, 64, 128, 256)), "multiples of 4"),
        (lambda: SGSFormer(heads=(3, 2, 4, 8, 16)), "cannot be split"),
        (lambda: SGSFormer.small()(torch.rand(1, 1, 8, 8)), "B x 3 x H x W"),
        (lambda: SGSFormer.small()(torch.rand(1, 3, 8, 8), torch.rand(1, 3, 4, 4)), "guide"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(UDCError, match=message):
        call()


@pytest.mark.slow
def test_fp16_does_not_overflow_on_a_white_2_megapixel_image():
    network, white = randomised(**SHALLOW), torch.ones(1, 3, 1024, 2048)
    with torch.no_grad():
        exact = network(white, white)
        half = network.half()(white.half(), white.half())
    torch.testing.assert_close(half.float(), exact, atol=0.02, rtol=0)


@pytest.mark.slow
def test_compiles_in_one_graph():
    network, maps = randomised(**SHALLOW), inputs(40, 50)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*maps), network(*maps))


@pytest.mark.slow
def test_onnx_has_free_sides_and_the_same_tie_rule(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    network, free = randomised(**SHALLOW), dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    with torch.no_grad():
        for attention in parts(network, SGSA):
            attention.query_key.pointwise.weight[:8] = 0
    program = torch.export.export(network, inputs(100, 140), dynamic_shapes=[free, free])
    torch.onnx.export(program, f=tmp_path / "network.onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "network.onnx")
    for size in ((64, 64), (7, 9), (131, 77)):
        image, guide = inputs(*size)
        (out,) = session.run(None, {"image": image.numpy(), "guide": guide.numpy()})
        torch.testing.assert_close(torch.from_numpy(out), network(image, guide), atol=1e-5, rtol=0)


def test_a_pass_with_its_guide_never_waits_for_the_device():
    """A meta tensor has no values, so reading one on the host would raise."""
    network, image = SGSFormer.small().to("meta"), torch.empty(2, 3, 70, 90, device="meta")
    network(image).sum().backward()
    with torch.no_grad():
        assert network(image).is_meta
