import json
import os
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from tests.zoo import tiny
from udclib import UDCError, load_pretrained
from udclib.isp import PAPER_DOMAIN, Domain
from udclib.models import DegradationEncoder
from udclib.zoo import Card, Restorer, Score, Source, model_card

PARITY = Path(__file__).parents[1] / "parity"


@pytest.fixture
def folder(tmp_path):
    tiny.phone().save(tmp_path / "model")
    return tmp_path / "model"


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("build", tiny.ALL)
@torch.no_grad()
def test_round_trip_in_two_files(build, tmp_path):
    model = build()
    model.save(tmp_path / "m")
    assert {p.name for p in tmp_path.rglob("*")} == {"m", "config.json", "model.safetensors"}
    state = torch.get_rng_state()
    loaded, x = load_pretrained(tmp_path / "m"), tiny.model_input(model)
    assert torch.equal(state, torch.get_rng_state())
    assert not any(part.training for part in loaded.modules())
    torch.testing.assert_close(loaded(x), model(x), atol=1e-6, rtol=0)
    torch.testing.assert_close(model.refine(model.prepare(x)), model(x), atol=1e-5, rtol=0)
    rgb = model.domain.develop(x)
    torch.testing.assert_close(model.refine(model.prepare(rgb)), model(rgb))


def test_half_weights_load_as_float32_and_train(tmp_path):
    model = tiny.phone()
    model.network.encoder.layers[1].running_var.fill_(1e-9)
    model.network.stem.bias.data.fill_(1e5)
    model.save(tmp_path, half=True)
    stored = safetensors.torch.load_file(tmp_path / "model.safetensors")
    assert stored["network.stem.weight"].dtype == torch.half
    with torch.inference_mode():
        network = load_pretrained(tmp_path).network
    assert all(p.dtype == torch.float32 and not p.is_inference() for p in network.parameters())
    assert network.stem.bias[0] == 1e5 and network.encoder.layers[1].running_var[0] == 1e-9


def test_an_encoder_is_a_checkpoint_too(tmp_path):
    Restorer(DegradationEncoder(4, 8), PAPER_DOMAIN).save(tmp_path)
    assert load_pretrained(tmp_path)(torch.rand(2, 1, 16, 16)).shape == (2, 8)


def test_own_class_needs_an_instance(tmp_path):
    own = nn.Conv2d(3, 3, 1)
    Restorer(own, Domain("rgb")).save(tmp_path)
    with pytest.raises(UDCError, match=r"Conv2d.*network=your_module"):
        load_pretrained(tmp_path)
    loaded = load_pretrained(tmp_path, network=nn.Conv2d(3, 3, 1))
    assert torch.equal(loaded.network.weight, own.weight)


def test_own_class_is_built_by_a_function_that_the_user_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_nets.py").write_text("from torch import nn\nbuild = lambda: nn.Conv2d(3, 3, 1)")
    own = nn.Conv2d(3, 3, 1)
    Restorer(own, Domain("rgb")).save("model")
    assert torch.equal(load_pretrained("model", network="own_nets:build").network.bias, own.bias)
    for name, cause in [
        ("own_nets", "package:function"),
        ("own_nets:missing", "no attribute"),
        ("builtins:dict", "not a torch"),
    ]:
        with pytest.raises(UDCError, match=cause):
            load_pretrained("model", network=name)


def test_a_psf_is_not_taken_for_a_damaged_model(tmp_path):
    np.save(tmp_path / "psf.npy", np.ones((5, 5, 3)))
    with pytest.raises(UDCError, match="If it is a PSF"):
        load_pretrained(tmp_path / "psf.npy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=3, novelty=1), "newer"),
        (lambda c: c.pop("format_version"), "not a udclib checkpoint"),
        (lambda c: c.update(surprise=1), "unknown key 'surprise'"),
        (lambda c: c.update(network=None), "unexpected"),
        (lambda c: c["network"].update(name="os.system"), "unknown network"),
        (lambda c: c["network"]["arguments"].update(width=10**9), "width must be"),
        (lambda c: c["network"]["arguments"].update(width=10), "misshapen"),
        (lambda c: c["network"]["arguments"].update(conditioned=False), "unexpected"),
        # Several gigabytes, if the network were built before the file is compared with it.
        (lambda c: c["network"]["arguments"].update(width=256, depths=[32] * 6), "missing"),
        (lambda c: c["domain"].update(cfa="XYZW"), "cfa"),
    ],
)
def test_bad_configs_are_refused(folder, change, message):
    edit_config(folder, change)
    with pytest.raises(UDCError, match=message):
        load_pretrained(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_truncated_and_missing_files_are_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(UDCError, match=name):
        load_pretrained(folder)
    (folder / name).unlink()
    with pytest.raises(UDCError, match=name):
        load_pretrained(folder)


def test_nan_weights_neither_replace_a_checkpoint_nor_load(folder):
    model = load_pretrained(folder)
    model.network.stem.bias.data[0] = torch.nan
    with pytest.raises(UDCError, match="NaN"):
        model.save(folder, overwrite=True)
    load_pretrained(folder)
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    with pytest.raises(UDCError, match="NaN"):
        load_pretrained(folder)


def test_overwriting_is_asked_for_and_spares_other_files(folder):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(UDCError, match="exists"):
        tiny.pseudo_raw().save(folder)
    tiny.pseudo_raw().save(folder, overwrite=True)
    assert load_pretrained(folder).panel is not None
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("failing_write", [0, 1])
@pytest.mark.parametrize("target", ["model", "new"])
def test_a_full_disk_leaves_what_was_there(folder, monkeypatch, failing_write, target):
    before = {p: p.is_file() and p.read_bytes() for p in folder.parent.rglob("*")}
    write, calls = Path.write_bytes, []

    def write_until_full(path, data):
        write(path, data[:5])
        if len(calls) == failing_write:
            raise OSError(28, "No space left on device")
        calls.append(path)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.raises(UDCError, match="No space"):
        tiny.pseudo_raw().save(folder.parent / target, overwrite=True)
    assert before == {p: p.is_file() and p.read_bytes() for p in folder.parent.rglob("*")}


def test_a_panel_file_is_a_model(tmp_path):
    tiny.panel().save(tmp_path / "my panel")
    x = tiny.model_input(tiny.panel_alone())
    torch.testing.assert_close(load_pretrained(tmp_path / "my panel")(x), tiny.panel_alone()(x))


def test_unknown_names_and_wrong_shapes_say_what_to_do():
    with pytest.raises(UDCError, match="Did you mean dreudc-axon30"):
        load_pretrained("dreudc-axon")
    with pytest.raises(UDCError, match=r"udclib\.restore"):
        tiny.guided()(torch.rand(1, 1, 8, 8))


def test_the_card_is_kept_and_separates_real_from_simulated(tmp_path):
    scores = Score("simulated", "unseen", 20, 30), Score("real", "strip", 25.9, 32.2)
    model = tiny.pseudo_raw()
    model.card = Card("Hi\x1b[2J", "MIT", (Source("Photos", "CC0"),), scores, ("Small",), ("Seen",))
    model.save(tmp_path)
    assert load_pretrained(tmp_path).card == model.card
    text = model_card(tmp_path)
    assert "real captures:\n\n- strip: 32.20 dB (input 25.90 dB)\n\nPSNR on simulated" in text
    assert "pre-compensation, then dreudc" in text and "Photos: CC0" in text
    assert "\x1b" not in text


def test_a_network_and_a_domain_must_agree():
    with pytest.raises(UDCError, match="takes a mosaic"):
        Restorer(tiny.dreudc(), Domain("rgb"))
    with pytest.raises(UDCError, match="output"):
        Restorer(tiny.dreudc(), replace(PAPER_DOMAIN, output="raw"))


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("authors")
    runpy.run_path(str(PARITY / "make_checkpoints.py"))["write_checkpoints"](folder, 0)
    return folder


@torch.no_grad()
def test_authors_files_give_the_authors_result(authors):
    case = np.load(PARITY / "case.npz")
    mosaic = torch.from_numpy(case["mosaic"].astype(np.float32) / 65535)
    restored = load_pretrained(authors / "axon.pth")(mosaic.reshape(1, 1, *mosaic.shape[-2:]))
    np.testing.assert_allclose(restored[0], case["restored"], atol=1e-4)


@pytest.mark.parametrize(
    ("wrapper", "prefix"),
    [("params", "module."), ("params_ema", "_orig_mod.module."), ("state_dict", "")],
)
def test_wrappers_and_prefixes_are_undone(authors, wrapper, prefix):
    state = torch.load(authors / "axon.pth")
    torch.save({wrapper: {prefix + k: v for k, v in state.items()}, "epoch": 3}, authors / "z.pth")
    loaded = load_pretrained(authors / "z.pth").network
    assert torch.equal(loaded.stem.weight, state["input_projection.proj.weight"])


def test_bad_pth_files_are_refused_and_run_nothing(authors, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    bad = authors / "bad.pth"
    for content, message in (({"params": Code()}, "code"), ({"a": torch.ones(1)}, "other network")):
        torch.save(content, bad)
        with pytest.raises(UDCError, match=message):
            load_pretrained(bad)
    assert not (tmp_path / "ran").exists()
    bad.write_bytes((authors / "axon.pth").read_bytes()[:9999])
    with pytest.raises(UDCError, match="cut short"):
        load_pretrained(bad)
    torch.save({"input_projection.proj.weight": torch.ones(1)}, tmp_path / "axon.pth")
    with pytest.raises(UDCError, match=r"encoder\.pth"):
        load_pretrained(tmp_path / "axon.pth")
