"""What can be trained. Each task has its own batches and its own loss, and all share one loop."""

import torch

from udclib.errors import UDCError
from udclib.training.inputs import Inputs
from udclib.training.recipe import Recipe
from udclib.training.tasks.base import FrameTask, Task
from udclib.training.tasks.dehazer import DehazerTask
from udclib.training.tasks.encoder import EncoderTask
from udclib.training.tasks.flare import FlareTask
from udclib.training.tasks.restorer import RestorerTask
from udclib.training.tasks.stage import StageTask
from udclib.zoo import NETWORKS, STAGES, Restorer
from udclib.zoo.checkpoint import describe

__all__ = ["TASKS", "FrameTask", "RestorerTask", "StageTask", "Task", "make_task"]

#: The task for each value of ``model.network`` that is not a restoration network.
TASKS: dict[str, type[Task]] = {
    "encoder": EncoderTask,
    "dehazer": DehazerTask,
    "flare": FlareTask,
}


def make_task(recipe: Recipe, inputs: Inputs, device: torch.device) -> Task:
    """The task of ``model.network``; without one, that of the last part of ``model.start``."""
    name, start = recipe.model.network, recipe.model.start
    if inputs.network is not None:
        return RestorerTask(recipe, inputs, device)
    if name is None and start is not None:
        name = part_name(inputs.model(start))
    elif name in STAGES and name not in TASKS:
        raise UDCError(f"The stage '{name}' cannot be trained: it has no entry in TASKS.")
    elif name not in NETWORKS | TASKS:
        known = ", ".join(NETWORKS | TASKS)
        raise UDCError(f"[model] needs a start, or a network: one of {known}, not {name}.")
    return TASKS.get(name or "", RestorerTask)(recipe, inputs, device)


def part_name(model: Restorer) -> str | None:
    """The name of a model's network or, if it has none, of its last stage."""
    config = describe(model)
    if config.network is not None:
        return config.network.name
    return config.stages[-1].name if config.stages else None
