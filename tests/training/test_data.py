import itertools

import pytest
import torch

from tests.training import tiny
from udclib import UDCError
from udclib.datasets import Pair
from udclib.isp import CFAS, Domain, mosaic
from udclib.panels import Noise, Panel
from udclib.training.data import Batches
from udclib.training.data.batches import Turn
from udclib.training.data.storing import through_codec, through_dct
from udclib.training.inputs import Inputs
from udclib.training.tasks import make_task

LINEAR_RGB = {"network": "dreudc", "config": {"width": 2, "input": "rgb"}}
LINEAR_RGB["domain"] = {"kind": "rgb", "encoding": "linear"}


def task(recipe, objects=None):
    return make_task(recipe, Inputs(objects=objects or {}), torch.device("cpu"))


def sources(recipe, objects=None):
    return task(recipe, objects).sources


def batches(recipe, objects=None, **process):
    return Batches(sources(recipe, objects).training(), recipe, **process)


def test_a_batch_depends_on_its_seed_and_step_alone():
    recipe = tiny.recipe(batch=6, simulated__0__jpeg_share=0.5, simulated__0__lights_share=0.5)
    walked = batches(recipe)
    earlier = [walked[step] for step in range(8)]
    torch.testing.assert_close(batches(recipe)[7], earlier[7], rtol=0, atol=0)
    assert not torch.equal(earlier[7][0], earlier[6][0])
    assert not torch.equal(batches(tiny.recipe(batch=6, seed=1))[7][0], earlier[7][0])


def test_processes_split_one_batch():
    halves = [batches(tiny.recipe(batch=3), rank=rank, processes=2)[5][0] for rank in (0, 1)]
    assert torch.equal(torch.cat(halves), batches(tiny.recipe(batch=6))[5][0])


def test_frames_are_made_at_the_rate_that_reuse_sets():
    stream = batches(tiny.recipe(pairs=None, batch=6, simulated__0__reuse=4))
    source, made = stream.pools[0].source, []
    make = source.frame
    source.frame = lambda number: made.append(number) or make(number)
    for step in range(21):
        stream[step]
    # 20 steps crop 20 * 6 * 32 * 32 pixels, which is 4 times 10 frames of 48 x 64.
    assert made == list(range(3 + 10))


def test_a_mixture_follows_its_weights():
    flat = {
        name: [Pair(name, *torch.full((2, 3, 32, 32), v))] for name, v in (("a", 0.0), ("b", 1.0))
    }
    tables = [{"path": "a", "weight": 3}, {"path": "b"}]
    stream = batches(tiny.recipe(simulated=None, pairs=tables, batch=1000), flat)
    assert stream[0][1].mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("cfa", CFAS)
def test_flips_and_turns_keep_the_bayer_phase(cfa):
    colours = torch.tensor([0.2, 0.5, 0.8])[:, None, None].expand(3, 36, 39)
    domain = {"kind": "raw", "cfa": cfa, "encoding": "linear"}
    recipe = tiny.recipe(simulated=None, batch=64, pairs__0__augment="turns", model__domain=domain)
    prepared, _ = batches(recipe, {"pairs": [Pair("flat", colours, colours)]})[0]
    assert (prepared[:, :1] == mosaic(colours[None, :, :32, :32], cfa)).all()


@pytest.mark.parametrize(("augment", "count"), [("none", 1), ("flips", 4), ("turns", 8)])
def test_real_pairs_are_turned_only_if_asked_and_together(augment, count):
    image = tiny.scene(0, 32, 32)
    recipe = tiny.recipe(model=LINEAR_RGB, simulated=None, batch=64, pairs__0__augment=augment)
    prepared, targets = batches(recipe, {"pairs": [Pair("one", image / 2, image)]})[0]
    assert torch.equal(2 * prepared, targets)
    assert len(targets.unique(dim=0)) == count
    turns = [Turn(*coins)(image) for coins in itertools.product((False, True), repeat=3)]
    assert all(any(torch.equal(target, turn) for turn in turns) for target in targets)


def test_a_simulated_blur_keeps_its_direction_and_reaches_beyond_the_crop():
    shifting = tiny.panel(torch.tensor([[0.0, 0.0, 1.0]]))
    recipe = tiny.recipe(model=LINEAR_RGB, pairs=None, batch=16, simulated__0__pool=16)
    prepared, targets = batches(recipe, {"dim.panel": shifting})[0]
    torch.testing.assert_close(prepared[..., 1:], targets[..., :-1], rtol=0, atol=0.01)
    assert (prepared[..., 0] - targets[..., 0]).abs().max() > 0.05
    assert torch.equal((prepared * 255).round() / 255, prepared)


def test_simulation_options():
    def pair(model=LINEAR_RGB, **table):
        changes = {f"simulated__0__{key}": value for key, value in table.items()}
        recipe = tiny.recipe(model=model, pairs=None, **changes)
        return sources(recipe).training().sources[0].pairs(0)[0]

    plain, clean = pair(), pair(clean_share=1)
    assert plain.lq.mean() / plain.hq.mean() == pytest.approx(0.5, abs=0.02)
    assert (clean.lq - clean.hq).abs().max() <= 0.51 / 255
    assert pair(tile=[20, 20]).lq.shape == (3, 48, 64)
    assert 0 < (pair(jpeg_share=1).lq - plain.lq).abs().mean() < 0.05
    torch.testing.assert_close(pair(exposure=[-1, -1]).hq, plain.hq / 2)
    torch.testing.assert_close(pair(gamma=[2, 2]).hq, plain.hq**2)
    raw = pair(tiny.recipe().model, raw_share=1)
    assert (raw.lq.shape, raw.cfa) == ((1, 48, 64), "GBRG")
    balanced = Domain("raw", "linear", "GBRG", (1.82, 1, 1.61)).develop(raw.lq[None])[0]
    torch.testing.assert_close(balanced.mean((1, 2)), plain.hq.mean((1, 2)) / 2, rtol=0, atol=0.01)


def test_held_out_and_masked_pixels_are_context_but_never_targets(tmp_path):
    columns = (torch.arange(64) / 64).expand(3, 48, 64)
    drawn = torch.ones(3, 48, 64)
    drawn[..., :4] = 0
    tiny.save(drawn, tmp_path / "masks" / "ramp.png")
    table = {"path": "ramp", "held_out": {"ramp": [40, 48]}}
    objects = {"ramp": [Pair("ramp", columns, columns), tiny.pair(0)]}
    recipe = tiny.recipe(
        model=LINEAR_RGB,
        simulated=None,
        batch=32,
        pairs=[table | {"masks": "masks", "leave_out": ["scene*"]}],
        validation={"pairs": [table]},
    )
    prepared, targets = batches(recipe, objects)[0]
    where = (prepared * 64).round()
    assert torch.equal(targets.isnan(), (where < 4) | ((where >= 40) & (where < 48)))
    assert set(where.unique().tolist()) == set(range(64))
    (scored,) = sources(recipe, objects).validation()
    assert (~scored().target[0, 0].isnan()).nonzero().flatten().tolist() == list(range(40, 48))


@pytest.mark.parametrize(("register", "matches"), [(True, True), (False, False)])
def test_a_pair_that_is_off_is_registered_and_keeps_its_held_out_columns(register, matches):
    noise = torch.rand(1, 3, 200, 260, generator=torch.Generator().manual_seed(0))
    scene = torch.nn.functional.avg_pool2d(noise, 3, 1)[0]
    objects = {"off": [Pair("off", scene[..., :-2], scene[..., 2:])]}
    table = {"path": "off", "held_out": {"off": [200, 232]}, "register": register}
    recipe = tiny.recipe(model=LINEAR_RGB, simulated=None, pairs=[table], validation=None)
    frame = sources(recipe, objects).training().sources[0].frame(0)
    assert bool((frame.target - frame.prepared).abs().nanmean() < 0.005) == matches
    assert frame.target[..., 200:232].isnan().all()
    assert not frame.target[:, 4:-4, 4:200].isnan().any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pairs__0__leave_out": ["scene1.png"]}, r"No file in pairs has the stem.*scene1\.png"),
        ({"pairs__0__held_out": {"scene9": [0, 8]}}, "scene9"),
        ({"pairs__0__held_out": {"scene0": [8, 99]}}, "64 columns"),
        ({"simulated__0__leave_out": ["*"]}, "no image to use"),
        ({"crop": 64}, "48 x 64 is too small"),
        ({"model": tiny.ENCODER}, "second_subset"),
    ],
)
def test_bad_data_is_named(changes, message):
    with pytest.raises(UDCError, match=message):
        batches(tiny.recipe(batch=32, **changes))[0]


@pytest.mark.parametrize("quality", [30, 75])
def test_the_jpeg_for_gpus_makes_the_codecs_own_errors(quality):
    levels = (255 * tiny.scene(0, 53, 70)).round()
    real = through_codec(levels, quality)
    assert (through_dct(levels, quality) - real).abs().mean() < 0.3 * (levels - real).abs().mean()


def test_half_of_the_frames_get_a_higher_iso():
    noisy = Panel(torch.ones(3, 1, 1), noise=Noise((1e-4,) * 3), encoding="linear")
    recipe = tiny.recipe(pairs=None, simulated__0__panels=["noisy"], simulated__0__iso=16)
    source = sources(recipe, {"noisy": noisy}).training().sources[0]
    gains = [source._panels(source._generator(n))[0].noise.shot[1] / 1e-4 for n in range(80)]
    assert 30 < sum(gain < 1.4 for gain in gains) < 60 and 10 < max(gains) < 16 * 1.4


def test_crops_can_be_drawn_near_lamps():
    scene = torch.full((1, 3, 96, 128), 0.1)
    scene[..., 40:44, 70:74] = 1
    table = {"photos": ["lit"], "frame": [96, 128], "vary": False, "near_lamps": 0.9}
    changes = {f"simulated__0__{key}": value for key, value in table.items()}
    recipe = tiny.recipe(model=LINEAR_RGB, pairs=None, **changes)
    frame = sources(recipe, {"lit": [scene]}).training().sources[0].frame(0)
    lamp = (frame.target[0] > 0.99).nonzero().float().mean(0)
    assert frame.near_spots == 0.9 and len(frame.spots)
    assert (torch.from_numpy(frame.spots) - lamp).abs().max() <= 20
