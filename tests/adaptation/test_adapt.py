from dataclasses import replace

import pytest
import torch

from tests.panels.rig import KNOWN, SIZE, pairs_through, scene, write_folder
from tests.zoo import tiny
from udclib import UDCError, adapt, calibrate, load_pretrained, restore
from udclib.adaptation.flare import plan_flare
from udclib.adaptation.plan import choose_domain, plan_training
from udclib.cli import main
from udclib.datasets import Pair
from udclib.evaluation import psnr
from udclib.isp import Domain, encode, mosaic
from udclib.panels import Noise, simulate, simulate_pair
from udclib.zoo import Card, Restorer, Source

NOISY = replace(KNOWN, noise=Noise((1e-3,) * 3, (0.01,) * 3))


def test_with_no_time_to_train_the_model_is_precompensation(tmp_path):
    pairs, start = pairs_through(KNOWN), tiny.phone()
    start.card = Card(sources=(Source("Photos", "CC BY 4.0"),), notices=("It saw test images.",))
    result = adapt(pairs, tmp_path, minutes=0.01, start=start, encoding="linear")
    card = load_pretrained(tmp_path).card
    assert start.card.sources[0] in card.sources and card.notices == start.card.notices
    assert result.steps == 0 and result.psnr == result.precompensation_psnr > result.input_psnr
    images = [restore(pairs[0].lq, model) for model in (tmp_path, tmp_path / "measured.panel")]
    torch.testing.assert_close(*images, atol=1e-5, rtol=0)
    assert (tmp_path / "comparison.png").exists() and (tmp_path / "calibration.png").exists()
    with pytest.raises(UDCError, match="exists"):
        adapt(pairs, tmp_path)


@pytest.mark.parametrize("given", [[], ["--white-balance", "2,1,1.5"]])
def test_a_model_from_dumps_restores_a_dump_in_its_true_colours(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.phone().save("start")
    gains, seed = (2.0, 1.0, 1.5), torch.Generator().manual_seed(0)
    light = scene(0)
    light[..., 100:140, 100:140] = 0.9  # something white
    pair = simulate_pair(light, KNOWN, cfa="BGGR", white_balance=gains, generator=seed)
    for side, image in zip(("LQ", "HQ"), pair, strict=True):
        (tmp_path / side).mkdir()
        (image * 1023).round().numpy().astype("<u2").tofile(f"{side}/a.raw")
    line = "adapt . -o out --start start --minutes 0.01 --cfa BGGR --size 448x320 --bit-depth 10"
    with pytest.raises(SystemExit, match="0"):
        main([*line.split(), *given])
    found = load_pretrained("out").domain.white_balance
    assert found == pytest.approx(gains, rel=0.01)
    truth = encode(light, "srgb")[0].mean((1, 2)).tolist()
    for model in ("out", "out/measured.panel"):
        restored = restore("LQ/a.raw", model, cfa="BGGR", size="448x320", bit_depth=10)
        assert restored.mean((0, 1)).tolist() == pytest.approx(truth, abs=0.03), model


def test_simulated_mosaics_have_the_sensors_noise_whatever_the_white_balance():
    gains, seed = (2.5, 1.0, 2.0), torch.Generator().manual_seed(0)
    lq, hq = simulate_pair(scene(0), NOISY, cfa="RGGB", white_balance=gains, generator=seed)
    calibration = calibrate([Pair("a", lq[0], hq[0], "RGGB", gains)])
    start = Restorer(None, choose_domain(calibration, tiny.phone()))
    simulated = plan_training(calibration, start, [], 1, on_gpu=False)[1]["panel"].noise
    level = torch.full((1, 3, 1, 1), 0.06)
    spreads = [noise.variance(level).sqrt() for noise in (simulated, NOISY.noise)]
    torch.testing.assert_close(*spreads, rtol=0.1, atol=0)


def test_masked_and_held_out_pixels_are_neither_targets_nor_scenes():
    first, second = pairs_through(KNOWN)
    mask = torch.ones(SIZE, dtype=torch.bool)
    mask[:, 300:380] = False
    calibration = calibrate([replace(first, mask=mask), second], encoding="linear")
    _, objects = plan_training(calibration, tiny.pseudo_raw(), [], 1, on_gpu=False)
    hidden = ~mask | calibration.held_out[0]
    assert not objects["pairs"][0].mask[hidden].any()
    assert objects["photos"][0][:, hidden].std(1).max() < 1e-6
    assert objects["scored"][0].mask.any() and not objects["scored"][0].mask[~mask].any()


def test_a_pair_that_is_all_held_out_is_not_trained_on():
    first, second = pairs_through(KNOWN)
    mask = torch.zeros(SIZE, dtype=torch.bool)
    mask[:32, :32] = True
    calibration = calibrate([first, replace(second, mask=mask)], encoding="linear")
    _, objects = plan_training(calibration, tiny.pseudo_raw(), [], 1, on_gpu=False)
    assert [pair.name for pair in objects["pairs"]] == [first.name]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"minutes": 0}, "positive"), ({"start": "toled"}, "starts from"), ({"photos": "."}, "no im")],
)
def test_bad_options_are_refused_before_any_work(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UDCError, match=message):
        adapt("missing", "out", **{"start": tiny.phone()} | options)


def own_network(bias=0.0):
    layer = torch.nn.Conv2d(3, 3, 3, padding=1)
    torch.nn.init.zeros_(layer.weight)
    torch.nn.init.constant_(layer.bias, bias)
    return layer


def test_a_users_own_network_that_does_harm_is_left_out(tmp_path):
    start = Restorer(own_network(0.3), Domain("rgb"), residual=True)
    result = adapt(pairs_through(KNOWN), tmp_path, minutes=0.01, start=start, encoding="linear")
    assert result.psnr == result.precompensation_psnr and load_pretrained(tmp_path).network is None


@pytest.mark.slow
@pytest.mark.usefixtures("hundred_steps")
def test_the_command_trains_a_users_own_network(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "pairs", pairs_through(NOISY))
    Restorer(own_network(0.01), Domain("rgb"), residual=True).save("start")
    name = f"{__name__}:own_network"
    with pytest.raises(SystemExit, match="0"):
        main(f"adapt pairs -o out --minutes 30 --start start --network {name}".split())
    assert f"-m out --network {name}" in capsys.readouterr().out
    capture = simulate(scene(5), NOISY, generator=torch.Generator().manual_seed(1))
    models = load_pretrained("out", network=name), "out/measured.panel"
    trained, plain = (psnr(restore(capture, model), scene(5)) for model in models)
    assert trained > plain


@pytest.fixture
def hundred_steps(monkeypatch):
    """A budget in steps, so that no result depends on the machine's speed."""

    def plan(*arguments):
        recipe, objects = plan_training(*arguments)
        return replace(recipe, minutes=None, steps=100, checkpoints=1), objects

    def flare(*arguments):
        return replace(plan_flare(*arguments), minutes=None, steps=10, checkpoints=1)

    monkeypatch.setattr("udclib.adaptation.run.plan_training", plan)
    monkeypatch.setattr("udclib.adaptation.flare.plan_flare", flare)


@pytest.mark.slow
@pytest.mark.usefixtures("hundred_steps")
def test_the_command_trains_a_model_that_beats_precompensation_on_a_new_scene(tmp_path, capsys):
    write_folder(tmp_path / "pairs", pairs_through(NOISY))
    with pytest.raises(SystemExit, match="0"):
        main(["adapt", str(tmp_path / "pairs"), "-o", str(tmp_path / "out"), "--minutes", "30"])
    assert "pre-compensation alone" in capsys.readouterr().out
    capture = simulate(scene(5), NOISY, generator=torch.Generator().manual_seed(1))
    model, panel = load_pretrained(tmp_path / "out"), tmp_path / "out/measured.panel"
    assert psnr(restore(capture, model), scene(5)) > psnr(restore(capture, panel), scene(5)) + 0.1


@pytest.mark.slow
@pytest.mark.usefixtures("hundred_steps")
def test_raw_pairs_give_a_model_for_their_bayer_order(tmp_path):
    seed = torch.Generator().manual_seed(0)
    captures = [simulate(scene(n), NOISY, cfa="RGGB", generator=seed) for n in range(3)]
    truths = [mosaic(scene(n), "RGGB")[0] for n in range(2)]
    pairs = [Pair(str(n), captures[n][0], truths[n], "RGGB", (1, 1, 1)) for n in range(2)]
    result = adapt(pairs, tmp_path, minutes=30)
    assert result.model.domain.cfa == "RGGB" and result.psnr >= result.precompensation_psnr
    assert psnr(restore(captures[2], tmp_path, cfa="RGGB"), encode(scene(2), "srgb")) > 24
