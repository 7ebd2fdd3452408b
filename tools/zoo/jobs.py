"""What a leg trains, from which weights, and for how long."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tools.zoo import table
from tools.zoo.shelf import Record, Shelf
from udclib.errors import UDCError
from udclib.training import Model, Recipe, load_recipe
from udclib.training.model import build_module, other_checkpoints
from udclib.training.stages import split_stage_name
from udclib.zoo import NETWORKS, STAGES

_RUNS = "runs/"
_MINUTES_PER_SAVE = 4
_PANEL_BYTES, _RECOGNISER_BYTES = 600_000, 500_000  # about
_DEFLATED = 0.93  # what a parcel leaves of 16-bit weights


@dataclass(frozen=True)
class Job:
    """One entry's part in a leg.

    :param recipe: With its start, seed and rate for this leg, but not yet its time.
    :param before: The entry's record when the leg began.
    :param needs: The other entries whose weights it takes.
    :param weights: The folders of the weights that exist when the leg begins, by entry.
    """

    name: str
    recipe: Recipe
    before: Record
    needs: tuple[str, ...]
    weights: Mapping[str, Path]

    def timed(self, minutes: float) -> Recipe:
        """The recipe, with a whole schedule in that time."""
        saves = math.ceil(minutes / _MINUTES_PER_SAVE)
        return load_recipe(self.recipe, {"minutes": minutes, "checkpoints": saves})

    def objects(self, shelf: Shelf) -> dict[str, Path]:
        """What the names in its recipe stand for, now that the jobs that it needs are done."""
        found = {n: shelf.trained(n) or self.weights.get(n) for n in (self.name, *self.needs)}
        return {_RUNS + name: folder for name, folder in found.items() if folder}


def plan_jobs(
    names: Sequence[str], shelf: Shelf, fresh: bool, on_gpu: bool, settings: Mapping[str, Any]
) -> list[Job]:
    """A job for each name, in the table's order. What cannot work is refused here."""
    recipes = {name: load_recipe(table.RECIPES / f"{name}.toml") for name in table.TABLE}
    weights = {}
    for name, recipe in recipes.items():
        found = shelf.trained(name)
        if found is None and not (fresh and name in names):
            found = shelf.packaged(name, recipe.model.network)
        if found is not None:
            weights[name] = found
    jobs = []
    for name in (name for name in table.TABLE if name in names):
        recipe, before = recipes[name], shelf.records.get(name, Record())
        changes = {"steps": None, "minutes": 1}
        changes |= {**table.TABLE[name].on_gpu, "speed.cuda_graph": True} if on_gpu else {}
        changes |= {"model.start": _RUNS + name} if name in weights else {}
        recipe = load_recipe(recipe, changes | dict(settings))
        seed, rate = recipe.seed + before.legs, recipe.optimizer.rate * before.rate
        recipe = load_recipe(recipe, {"seed": seed, "optimizer.rate": rate})
        named = [recipe.model.start or "", *other_checkpoints(recipe.model)]
        needs = tuple(n for n in table.TABLE if n != name and _RUNS + n in named)
        if missing := [n for n in needs if n not in weights and n not in names]:
            raise UDCError(f"{name} needs {missing[0]}, which has no weights yet. Name it too.")
        jobs.append(Job(name, recipe, before, needs, weights))
    _check_room(jobs, shelf, recipes)
    return jobs


def minutes_for(job: Job, waiting: Sequence[Job], side_by_side: int, left: float) -> float:
    """Its part of the ``left`` minutes, so that all that is ``waiting`` (it too) ends in time."""

    def chain(first: Job) -> float:
        after = (chain(other) for other in waiting if first.name in other.needs)
        return table.TABLE[first.name].share + max(after, default=0)

    per_place = sum(table.TABLE[each.name].share for each in waiting) / side_by_side
    return max(left * table.TABLE[job.name].share / max(chain(job), per_place), 0.001)


def _check_room(jobs: Sequence[Job], shelf: Shelf, recipes: Mapping[str, Recipe]) -> None:
    def trained_bytes(model: Model) -> int:
        if model.network is None:
            return trained_bytes(recipes[str(model.start).removeprefix(_RUNS)].model)
        if (kind := (NETWORKS | STAGES).get(model.network)) is None:
            return _RECOGNISER_BYTES
        with torch.device("meta"):
            return 2 * sum(p.numel() for p in build_module(kind, model.config).parameters())

    def size(name: str) -> int:
        model = recipes[name].model
        stages = (split_stage_name(each)[0].removeprefix(_RUNS) for each in model.stages or ())
        in_front = sum(size(each) for each in stages if each in recipes)
        return trained_bytes(model) + in_front + _PANEL_BYTES * bool(model.panel)

    # A stage takes no room once the checkpoint that it ships in has been trained behind it.
    names = {job.name for job in jobs}
    stored = (shelf.records.keys() - shelf.held_stages() | names) & recipes.keys()
    total = sum(size(name) for name in stored if table.TABLE[name].inside not in names)
    shelf.caps.check(round(_DEFLATED * total))
