"""``train``: from a recipe to a folder."""

import os
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from udclib.devices import naming_out_of_memory, pick_device
from udclib.errors import UDCError
from udclib.training.inputs import Inputs
from udclib.training.loop import Run, best_of
from udclib.training.processes import Processes
from udclib.training.recipe import Recipe
from udclib.training.recipe_file import RecipeSource, load_recipe
from udclib.training.replacing import promote, working_folder, would_replace_a_better_start
from udclib.training.run_folder import Checkpoint, RunFolder
from udclib.training.tasks import FrameTask, Task, make_task
from udclib.zoo import Restorer
from udclib.zoo.loading import import_network


@dataclass(frozen=True)
class TrainingResult:
    """A finished run.

    :param model: The averaged weights that validated best, or else the last, on the CPU.
    :param best: The checkpoint that they are from.
    :param history: All checkpoints. The first is the start.
    :param folder: Where the model is: the output, or ``candidate`` within it if the output held
        the run's own start, and that was better.
    """

    model: Restorer
    best: Checkpoint
    history: tuple[Checkpoint, ...]
    folder: Path


def train(
    recipe: RecipeSource,
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    objects: Mapping[str, Any] | None = None,
    network: nn.Module | str | None = None,
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> TrainingResult:
    """Train a model into the folder ``output``, which ``load_pretrained`` then opens.

    :param recipe: A TOML file, the name of a packaged recipe, or a `Recipe`.
    :param data: The folder in which the recipe's data paths start. By default it is the
        environment's ``UDCLIB_DATA``, or else the working folder.
    :param overrides: Changes to the recipe, as for `load_recipe`.
    :param objects: What names in the recipe stand for, in place of files: a list of ``Pair`` for a
        ``path``, a list of paths or linear 3 x H x W tensors for ``photos``, a
        ``Panel`` for a panel, a ``Restorer`` for a checkpoint. None is changed.
    :param network: A module of your own, or the ``"package:function"`` that builds it. A copy is
        trained in place of ``model.network``, but for the parts that you have frozen. A stored
        ``model.start`` is loaded into it.
    :param device: By default a GPU, if there is one. Each process of a launcher takes its own.
    :param resume: Go on from the last checkpoint in ``output``, if there is one.
    :param overwrite: Replace the model in ``output``, once the new one is finished.
    :param quiet: Show neither the progress bar nor the checkpoints.
    """
    began, output = time.monotonic(), Path(output)
    recipe = load_recipe(recipe, overrides)
    if isinstance(network, str):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            network = import_network(network)
    inputs = Inputs(data, objects or {}, network)
    processes = Processes(pick_device(device))
    folder = working_folder(output, resume, overwrite)
    task, history = run_recipe(recipe, inputs, folder, processes, began, resume=resume, quiet=quiet)
    assert isinstance(task, FrameTask)
    place = folder.path
    if place != output:  # the run has worked beside an earlier model
        is_worse = processes.is_first and would_replace_a_better_start(task, output)
        if not processes.mean(float(is_worse)):  # the others learn what the first has found
            if processes.is_first:
                promote(place, output, task.save)
            place = output
    processes.wait()
    return TrainingResult(task.model.to("cpu"), best_of(history), history, place)


def run_recipe(
    recipe: Recipe,
    inputs: Inputs,
    folder: RunFolder,
    processes: Processes,
    began: float,
    *,
    resume: bool = False,
    quiet: bool = False,
) -> tuple[Task, tuple[Checkpoint, ...]]:
    """Run any task to its end, in ``folder``. Its network is left at the best weights.

    :param began: When the budget in minutes began, by ``time.monotonic``.
    """
    stored = folder.load() if resume and folder.state_file.exists() else None
    if stored is not None:
        recipe = folder.continued(stored[1], recipe, recipe.crops_per_step(processes.count))
    processes.wait()  # all have looked at the folder before the first one changes it
    folder.training.mkdir(parents=True, exist_ok=True)  # tells a later resume where the run is
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        naming_out_of_memory(),
        closing(folder),
    ):
        torch.default_generator.manual_seed(recipe.seed)
        try:
            task = make_task(recipe, inputs, processes.device)
            run = Run(task, folder, processes, began, quiet)
            if stored is None:
                run.begin()
            else:
                run.resume(*stored)
        except UDCError:
            folder.remove_if_empty()
            raise
        del stored
        return task, run.finish()
