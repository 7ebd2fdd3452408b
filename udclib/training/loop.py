"""The training loop."""

import math
import os
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from udclib.atomic import refuse_existing
from udclib.errors import UDCError
from udclib.messages import progress_bar, tell
from udclib.training.acceleration import room_to_compile
from udclib.training.data import Batches, Sources, validation_psnr
from udclib.training.inputs import Inputs
from udclib.training.learner import Learner
from udclib.training.model import build_restorer
from udclib.training.recipe import Recipe
from udclib.training.recipe_file import RecipeSource, load_recipe
from udclib.training.run_folder import Checkpoint, RunFolder
from udclib.training.schedule import Budget, learning_rate
from udclib.zoo import Restorer

_LOG_STEPS = 50  # reading the loss waits for the device, so it is read only this often
_CLOCK_STEPS = 10  # the same for agreeing on the time with other processes
_SETTLING_STEPS = 2  # these compile and fill the pools, and do not move a schedule in minutes


@dataclass(frozen=True)
class TrainingResult:
    """A finished run.

    :param model: The averaged weights that validated best, or else the last, on the CPU.
    :param best: The checkpoint that they are from.
    :param history: All checkpoints. The first is the start.
    """

    model: Restorer
    best: Checkpoint
    history: tuple[Checkpoint, ...]


def train(
    recipe: RecipeSource,
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    objects: Mapping[str, Any] | None = None,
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
        ``Panel`` for a panel, a ``Restorer`` for ``start`` and ``encoder``. None is changed.
    :param device: By default a GPU, if there is one. Each process of a launcher takes its own.
    :param resume: Go on from the last checkpoint in ``output``, if there is one.
    :param quiet: Show neither the progress bar nor the checkpoints.
    """
    began = time.monotonic()
    recipe = load_recipe(recipe, overrides)
    accelerator, device = _open_device(device)
    crops = recipe.batch * recipe.accumulate * accelerator.num_processes
    folder = RunFolder(Path(output), recipe, crops)
    resuming = resume and folder.state_file.exists()
    refuse_existing(output, overwrite or resuming)
    accelerator.wait_for_everyone()
    with (
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        room_to_compile(),
        closing(folder),
    ):
        torch.default_generator.manual_seed(recipe.seed)
        run = _Run(recipe, Inputs(data, objects or {}), folder, accelerator, device, began, quiet)
        if resuming:
            run.resume()
        else:
            run.begin()
        return run.finish()


def _open_device(device: str | torch.device | None) -> tuple[Accelerator, torch.device]:
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=chosen.type)
    except (RuntimeError, AssertionError) as error:
        raise UDCError(f"Cannot train on the device {device}: {error}") from error
    launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    accelerator = Accelerator(cpu=launched and chosen.type == "cpu", mixed_precision="no")
    return accelerator, accelerator.device if launched else chosen


class _Run:
    """One process's part in a run. All processes take every decision alike; the first writes."""

    def __init__(
        self,
        recipe: Recipe,
        inputs: Inputs,
        folder: RunFolder,
        accelerator: Accelerator,
        device: torch.device,
        began: float,
        quiet: bool,
    ) -> None:
        self.recipe, self.folder, self.accelerator = recipe, folder, accelerator
        self.device, self.began = device, began
        self.writes = accelerator.is_main_process
        self.talks = self.writes and not quiet
        self.restorer = build_restorer(recipe.model, inputs).to(device).eval()
        sources = Sources(recipe, self.restorer, inputs, device)
        self.batches = Batches(
            sources.training(), recipe, accelerator.process_index, accelerator.num_processes
        )
        self.validation = sources.validation()
        self.learner = Learner(self.restorer, recipe, accelerator, device)
        self.budget = Budget(recipe.steps, recipe.minutes and 60 * recipe.minutes)
        self.history: list[Checkpoint] = []
        self.best_weights: dict[str, torch.Tensor] = {}

    def begin(self) -> None:
        self.batches[0]  # bad data must be refused before an earlier run is overwritten
        if self.writes:
            self.folder.clear()
        self._checkpoint(0, 0.0, None)

    def resume(self) -> None:
        tensors, self.history = self.folder.load()
        try:
            self.learner.load_state(tensors)
            keys = self.learner.average.state_dict()
            self.best_weights = {key: tensors[f"best.{key}"] for key in keys}
        except (KeyError, RuntimeError) as error:
            raise UDCError(f"{self.folder.state_file} does not fit the model: {error}") from error
        last = self.history[-1]
        self.began -= last.seconds
        if self.talks:
            tell(f"Resuming at step {last.step}.")

    def finish(self) -> TrainingResult:
        step, progress = self.history[-1].step, self.history[-1].progress
        settled, then = step + _SETTLING_STEPS, self._seconds()
        total, count = torch.zeros((), device=self.device), 0
        with progress_bar("Training", 1 - progress, self.talks) as advance:
            while progress < 1:
                total += self.learner.step(self.batches[step], step, progress)
                step, count, before = step + 1, count + 1, progress
                alone = self.accelerator.num_processes == 1
                now = self._seconds() if alone or step % _CLOCK_STEPS == 0 else then
                progress = self.budget.advance(before, step, then if step > settled else None, now)
                then = now
                advance(progress - before)

                parts = self.recipe.checkpoints
                due = progress == 1 or int(progress * parts) > int(before * parts)
                if due or step % _LOG_STEPS == 0:
                    loss = self._check_loss(total / count, step, before)
                    total, count = total.zero_(), 0
                if due:
                    self._checkpoint(step, progress, loss)
        self.learner.average.load_state_dict(self.best_weights)
        return TrainingResult(self.restorer.to("cpu"), self._best(), tuple(self.history))

    def _check_loss(self, mean: torch.Tensor, step: int, progress: float) -> float:
        loss = self._mean(mean)
        if not (math.isfinite(loss) and self.learner.is_finite()):
            raise UDCError(
                f"The loss or the weights became NaN or infinite by step {step}. The last good "
                f"checkpoint, from step {self.history[-1].step}, is in {self.folder.path}. Try a "
                'lower optimizer.rate, or speed.precision = "fp32".'
            )
        if self.writes:
            rate = learning_rate(self.recipe.optimizer, progress)
            self.folder.log(step, {"train/loss": loss, "train/rate": rate})
        return loss

    def _checkpoint(self, step: int, progress: float, loss: float | None) -> None:
        """Validate, and save the model if it is the best so far, and then the state."""
        started, psnr = self._seconds(), None
        if self.validation:
            mine = self.validation[self.accelerator.process_index :: self.accelerator.num_processes]
            share = self.accelerator.num_processes / len(self.validation)
            psnr = self._mean(sum(validation_psnr(self.restorer, f()) for f in mine) * share)
            psnr = psnr if math.isfinite(psnr) else 0.0
        checkpoint = Checkpoint(step, progress, self._seconds(), loss, psnr)
        self.history.append(checkpoint)
        if is_best := self._best() is checkpoint:
            weights = self.learner.average.state_dict()
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
        if self.writes:
            if is_best:
                self.restorer.save(self.folder.path, overwrite=True)
            best = {f"best.{key}": value for key, value in self.best_weights.items()}
            self.folder.save(self.learner.state() | best, self.history)
            self.folder.log(step, {} if psnr is None else {"validation/psnr": psnr})
        if self.talks:
            scores = "" if loss is None else f", loss {loss:.4f}"
            scores += "" if psnr is None else f", validation {psnr:.2f} dB"
            tell(f"Step {step} ({progress:.0%}, {checkpoint.seconds:.0f} s){scores}")
        self.budget.reserve = 1.2 * (self._seconds() - started)

    def _best(self) -> Checkpoint:
        return max(reversed(self.history), key=lambda checkpoint: checkpoint.psnr or 0.0)

    def _seconds(self) -> float:
        return self._mean(time.monotonic() - self.began)

    def _mean(self, value: float | torch.Tensor) -> float:
        """The mean over the processes, the same in each."""
        if self.accelerator.num_processes == 1:
            return float(value)
        values = self.accelerator.gather(torch.as_tensor(value, device=self.device).float()[None])
        return values.mean().item()
