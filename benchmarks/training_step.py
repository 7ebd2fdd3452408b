"""A training step of the small networks, and the simulated data that it consumes."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator

import skimage.data
import torch

from benchmarks.harness import Measurement, Row, compare, measure
from tests.oracles.dreudc import like_authors
from udclib.isp import Domain, decode
from udclib.models.sgsformer_config import SMALL
from udclib.training import Model, Recipe, Simulated, Speed
from udclib.training.data import Batches, Sources
from udclib.training.inputs import Inputs
from udclib.training.learner import Learner
from udclib.training.model import build_restorer
from udclib.training.tasks import RestorerTask

CPU = torch.device("cpu")
BATCH, CROP = 8, 128
SIZE = f"{BATCH} x {CROP} x {CROP}"
DREUDC = {"width": 16, "depths": (1, 1, 2, 2, 1, 1), "conditioned": False}
MODELS = {
    "small DREUDC": (Model("dreudc", DREUDC, residual=True), "axon30"),
    "small SGSFormer": (
        Model("sgsformer", SMALL, domain=Domain("rgb", "linear"), panel="poled"),
        "poled",
    ),
}


def _recipe(model: Model, panel: str) -> Recipe:
    lights = 0.0 if model.panel else 0.6
    data = Simulated(panels=(panel,), pool=1, lights_share=lights)
    return Recipe(model, steps=1, batch=BATCH, crop=CROP, simulated=(data,))


def _batches(recipe: Recipe) -> Batches:
    photo = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1).repeat(1, 3, 3) / 255
    inputs = Inputs(objects={"photos": [decode(photo, "srgb").half()]})
    sources = Sources(recipe, build_restorer(recipe.model, inputs), inputs, CPU)
    return Batches(sources.training(), recipe)


def _step(
    recipe: Recipe, batch: tuple[torch.Tensor, torch.Tensor], speed: Speed, authors: bool = False
) -> Callable[[], object]:
    task = RestorerTask(dataclasses.replace(recipe, speed=speed), Inputs(), CPU)
    if authors:
        task.network = like_authors(task.network)
    learner = Learner(task)
    return lambda: learner.step(batch, 100, 0.5)


def _data_per_step(batches: Batches) -> Measurement:
    """The mean over as many steps as use up four frames."""
    count, steps = round(4 / batches.pools[0].frames_per_step), itertools.count(1)
    whole = measure(lambda: [batches[next(steps)][0].shape for _ in range(count)], warm_up=False)
    return Measurement(whole.seconds / count, whole.peak_bytes)


def rows() -> Iterator[Row]:
    for name, (model, panel) in MODELS.items():
        recipe = _recipe(model, panel)
        batches = _batches(recipe)
        batch, fp32 = batches[0], Speed("fp32")
        baselines = {"fp32": _step(recipe, batch, fp32)}
        if model.network == "dreudc":
            baselines["authors' style, fp32"] = _step(recipe, batch, fp32, authors=True)
        step = compare(f"training step, {name}", SIZE, _step(recipe, batch, Speed()), baselines)
        yield step
        data = _data_per_step(batches)
        note = f"{data.seconds / step.ours.seconds:.0%} of a step"
        yield Row(f"simulated data for a step, {panel}", SIZE, data, {"the step": step.ours}, note)
