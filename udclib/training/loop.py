"""The one training loop."""

import math
import time
from collections.abc import Sequence

import torch

from udclib.errors import UDCError
from udclib.messages import progress_bar, tell
from udclib.training.acceleration import room_to_compile
from udclib.training.learner import Learner
from udclib.training.processes import Processes
from udclib.training.run_folder import FORMAT_VERSION, Checkpoint, Header, RunFolder
from udclib.training.schedule import Budget, learning_rate
from udclib.training.tasks import Task

_LOG_STEPS = 50  # reading the loss waits for the device, so it is read only this often
_CLOCK_STEPS = 10  # agreeing on the time with other processes waits too
# The first steps compile and load frames. A schedule in minutes does not count their time.
_SETTLING_STEPS = 2


def best_of(history: Sequence[Checkpoint]) -> Checkpoint:
    """The checkpoint that validated best; of equal ones, the last."""
    return max(reversed(history), key=lambda checkpoint: checkpoint.psnr or 0.0)


class Run:
    """One process's part in a run. All processes take every decision alike; the first writes."""

    def __init__(
        self, task: Task, folder: RunFolder, processes: Processes, began: float, quiet: bool
    ) -> None:
        self.task, self.recipe, self.folder = task, task.recipe, folder
        self.processes, self.began = processes, began
        self.writes = processes.is_first
        self.talks = self.writes and not quiet
        self.batches = task.batches(processes.rank, processes.count)
        self.validation = task.validation()
        self.learner = Learner(task, processes.count)
        self.budget = Budget(self.recipe.steps, self.recipe.minutes and 60 * self.recipe.minutes)
        self.history: list[Checkpoint] = []
        self.best_weights: dict[str, torch.Tensor] = {}

    def begin(self) -> None:
        """Start at step 0."""
        self.batches(0)  # bad data must be refused before anything is written
        if self.writes:
            self.folder.clear()
        self._checkpoint(0, 0.0, None)

    def resume(self, tensors: dict[str, torch.Tensor], header: Header) -> None:
        """Start from a stored state."""
        self.history = list(header.history)
        try:
            self.learner.load_state(tensors)
            keys = self.task.network.state_dict()
            self.best_weights = {key: tensors[f"best.{key}"] for key in keys}
        except (KeyError, RuntimeError) as error:
            raise UDCError(f"{self.folder.state_file} does not fit the model: {error}") from error
        last = self.history[-1]
        self.began -= last.seconds
        if self.writes and not last.step:
            self.task.save(self.folder.path)
        if self.talks:
            tell(f"Resuming at step {last.step}.")

    def finish(self) -> tuple[Checkpoint, ...]:
        """Train until the budget is spent, and leave the task's network at its best."""
        step, progress = self.history[-1].step, self.history[-1].progress
        settled, then = step + _SETTLING_STEPS, self._seconds()
        total, count = torch.zeros((), device=self.task.device), 0
        with progress_bar("Training", 1 - progress, self.talks) as advance, room_to_compile():
            while progress < 1:
                total += self.learner.step(self.batches(step), step, progress)
                step, count, before = step + 1, count + 1, progress
                alone = self.processes.count == 1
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
        self.task.network.load_state_dict(self.best_weights)
        return tuple(self.history)

    def _check_loss(self, mean: torch.Tensor, step: int, progress: float) -> float:
        loss = self.processes.mean(mean)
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
        """Validate, save the state, and save the model if it is the best so far."""
        started, psnr = self._seconds(), None
        if self.validation:
            mine = self.validation[self.processes.rank :: self.processes.count]
            share = self.processes.count / len(self.validation)
            psnr = self.processes.mean(sum(score() for score in mine) * share)
            psnr = psnr if math.isfinite(psnr) else 0.0
        checkpoint = Checkpoint(step, progress, self._seconds(), loss, psnr)
        self.history.append(checkpoint)
        if is_best := best_of(self.history) is checkpoint:
            weights = self.task.network.state_dict()
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
        if self.writes:
            # At step 0 the state goes first: --resume refuses a folder with a model and no state.
            # Later the model goes first, so that a state never names a best that was not saved.
            if is_best and step:
                self.task.save(self.folder.path)
            best = {f"best.{key}": value for key, value in self.best_weights.items()}
            crops = self.recipe.crops_per_step(self.processes.count)
            header = Header(FORMAT_VERSION, self.recipe, crops, tuple(self.history))
            self.folder.save(self.learner.state() | best, header)
            if not step:
                self.task.save(self.folder.path)
            self.folder.log(step, {} if psnr is None else {"validation/psnr": psnr})
        if self.talks:
            scores = "" if loss is None else f", loss {loss:.4f}"
            scores += "" if psnr is None else f", validation {psnr:.2f} dB"
            tell(f"Step {step} ({progress:.0%}, {checkpoint.seconds:.0f} s){scores}")
        self.budget.reserve = 1.2 * (self._seconds() - started)

    def _seconds(self) -> float:
        return self.processes.mean(time.monotonic() - self.began)
