from pathlib import Path

import pytest
import torch

from tests.training import tiny
from tests.zoo import tiny as models
from udclib import UDCError
from udclib.isp import PAPER_DOMAIN, mosaic
from udclib.training import Model, Optimizer, list_recipes, load_recipe
from udclib.training.inputs import Inputs
from udclib.training.model import build_restorer
from udclib.training.recipe_file import parse_override
from udclib.training.schedule import Budget, learning_rate
from udclib.zoo import Restorer, model_card


def load(text, encoding="utf-8"):
    Path("typed.toml").write_bytes(text.encode(encoding))
    return load_recipe("typed.toml")


@pytest.mark.parametrize("name", list_recipes())
def test_packaged_recipes_load(name):
    recipe = load_recipe(name)
    assert load_recipe(recipe) == recipe


def test_recipes_hold_the_papers_settings():
    encoder, restorer = load_recipe("dreudc-encoder"), load_recipe("dreudc-restorer")
    assert (encoder.steps, encoder.batch) == (100_000, 64)
    assert (restorer.steps, restorer.batch, restorer.crop) == (200_000, 2, 512)
    assert restorer.optimizer == Optimizer(
        2e-4, 1e-6, "cosine", 10, 0, (0.9, 0.999), 0, 0, 0, False
    )
    model1 = build_restorer(load_recipe("dreudc-model1").model, Inputs())
    assert sum(parameter.numel() for parameter in model1.parameters()) == 4_541_096
    sgsformer = load_recipe("sgsformer-paper-poled")
    weights = [(loss.l1, loss.psnr, loss.ssim, loss.perceptual) for loss in sgsformer.loss]
    assert weights == [(1, 0.2, 0.2, 1), (0, 0.2, 0.1, 1)]
    assert (sgsformer.batch, sgsformer.crop, sgsformer.model.panel) == (24, 256, "poled")


def test_a_recipe_as_notepad_saves_it():
    typed = tiny.RECIPE.replace('"pairs"', r"'sets\toled\new'").replace("\n", "\r\n")
    assert load(typed, "utf-8-sig") == tiny.recipe(pairs__0__path="sets/toled/new")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"pairs"', r'"sets\toled\new"', r"pairs\.0\.path holds a control.*forward slashes"),
        ('"pairs"', r'"C:\Users\me"', r"(?s)line 13.*C:.Users.*forward slashes"),
        ('"pairs"', "\u201cpairs\u201d", "curly quotes"),
        ("reuse", "re_use", r"unknown key 'simulated\[0\]\.re_use'"),
        ("crop = 32", "crop = 33", "even"),
        ("crop = 32", "crop = 1_000_000", "crop must be from 16 to 2048"),
        ("batch = 2", "batch = 1000\naccumulate = 200", "over 128,000,000 pixels"),
        ("steps = 6", "", "needs a budget"),
        ("steps = 6", "extends = 'typed.toml'", "circle"),
        ("[speed]", "[[loss]]\nstart = 0.5\nl1 = 1\n[speed]", "rise from 0"),
        ("[speed]", "[[loss]]\n[speed]", "needs a weight"),
    ],
)
def test_a_fault_is_named(old, new, message):
    with pytest.raises(UDCError, match=message):
        load(tiny.RECIPE.replace(old, new))


def test_utf16_and_missing_files_are_named():
    with pytest.raises(UDCError, match="not UTF-8"):
        load(tiny.RECIPE, "utf-16")
    with pytest.raises(UDCError, match=r"neither a file nor a recipe.*dreudc-encoder"):
        load_recipe("dreudc-encodr")


def test_an_absurd_network_is_refused_unbuilt():
    recipe = tiny.recipe(model__config={"width": 256, "depths": [32] * 6})
    with pytest.raises(UDCError, match=r"asks for [\d,]+ parameters"):
        build_restorer(recipe.model, Inputs())


def test_overrides():
    texts = ["batch=4", r"pairs.0.path=C:\temp\new", "optimizer.betas=[0.5, 0.6]", "simulated.0="]
    recipe = load_recipe("tiny.toml", dict(map(parse_override, texts)))
    assert (recipe.batch, recipe.pairs[0].path) == (4, "C:/temp/new")
    assert (recipe.optimizer.betas, recipe.simulated) == ((0.5, 0.6), ())
    with pytest.raises(UDCError, match=r"Cannot set pairs\.1\.path"):
        tiny.recipe(pairs__1__path="x")


def test_learning_rates():
    def rates(**settings):
        optimizer = Optimizer(**{"rate": 1.0, "final_rate": 0.2, "warmup": 0.0} | settings)
        return [learning_rate(optimizer, progress) for progress in (0, 0.25, 0.5, 1)]

    assert rates(schedule="cosine") == pytest.approx([1, 0.6 + 0.4 * 0.5**0.5, 0.6, 0.2])
    assert rates(schedule="linear", warmup=0.5) == pytest.approx([0, 0.4, 0.6, 0.2])
    assert rates(schedule="cyclic", cycles=2) == pytest.approx([0.2, 1, 0.2, 0.2])


def test_a_budget_in_seconds_spreads_the_schedule_over_the_time_left():
    budget = Budget(steps=None, seconds=110, reserve=10)
    assert budget.advance(0, 1, None, 60) == 0
    assert budget.advance(0, 2, 60, 70) == pytest.approx(0.25)
    assert budget.advance(0.25, 3, 70, 90) == pytest.approx(0.75)
    assert budget.advance(0.75, 4, 90, 100) == 1
    assert Budget(steps=4, seconds=100).advance(0, 2, 0, 10) == 0.5


def test_a_start_may_lose_blocks_and_change_from_raw_to_rgb_input():
    start = Restorer(models.dreudc(depths=(2, 0, 0, 0, 0, 0)), PAPER_DOMAIN, residual=True).eval()
    config = vars(start.network.config) | {"depths": (1, 0, 0, 0, 0, 0), "input": "rgb"}
    model = build_restorer(Model("dreudc", config, "start"), Inputs(None, {"start": start})).eval()
    del start.network.stages[0][1]
    image = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(model.network(image), start.network(mosaic(image, "GBRG")))


def test_a_plain_module_can_start_a_residual_run_and_its_folder_has_a_card():
    own = torch.nn.Conv2d(3, 3, 1)
    restorer = build_restorer(Model(start="own", residual=True), Inputs(objects={"own": own}))
    assert restorer.residual and restorer.network is not own
    restorer.save("saved")
    assert "custom with 12 parameters" in model_card("saved")
