"""One leg: jobs in processes of their own, whose weights are shelved whenever they are saved."""

import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

import torch

from tools.zoo.jobs import Job, minutes_for
from tools.zoo.shelf import Shelf
from udclib.errors import UDCError
from udclib.messages import tell
from udclib.training import Checkpoint, Recipe
from udclib.training.acceleration import keep_freed_memory
from udclib.training.inputs import Inputs
from udclib.training.loop import best_of
from udclib.training.processes import Processes
from udclib.training.run_folder import RunFolder
from udclib.training.running import run_recipe

_POLL_SECONDS = 2


class _Running:
    """A job's process, and how much of its work is on the shelf."""

    def __init__(
        self, job: Job, minutes: float, shelf: Shelf, data: Path, device: torch.device, threads: int
    ) -> None:
        self.job, self.shelf, self.shelved_step = job, shelf, 0
        self.folder = RunFolder(shelf.scratch / "runs" / job.name)
        arguments = job.timed(minutes), data, job.objects(shelf), self.folder.path
        self.process = multiprocessing.get_context("spawn").Process(
            target=_train, args=(*arguments, device, threads, time.monotonic()), name=job.name
        )
        self.process.start()

    def shelve(self) -> None:
        """Put its latest save on the shelf, unless that is there already."""
        path = self.folder.history_file
        stored = json.loads(path.read_bytes())["history"] if path.exists() else []
        history = [Checkpoint(**each) for each in stored]
        if not history or history[-1].step == self.shelved_step:
            return
        best, before, self.shelved_step = best_of(history), self.job.before, history[-1].step
        record = replace(
            before, legs=before.legs + 1, steps=before.steps + best.step, psnr=best.psnr
        )
        if history[-1].progress == 1 and not best.step:
            record = replace(record, rate=before.rate / 2)
        self.shelf.put(self.job.name, self.folder.path, record)
        scores = "" if best.psnr is None else f", {history[0].psnr:.2f} -> {best.psnr:.2f} dB"
        tell(f"{self.job.name}: {history[-1].progress:.0%}, {history[-1].step} steps{scores}")


def run_leg(
    jobs: Sequence[Job],
    shelf: Shelf,
    data: Path,
    deadline: float,
    device: torch.device,
    side_by_side: int,
) -> None:
    """Train until ``deadline``, by ``time.monotonic``. A job that fails takes no other's work."""
    waiting, failed, loads = list(jobs), [], []
    running: list[_Running] = []
    threads = max(torch.get_num_threads() // side_by_side, 1)
    try:
        while waiting or running:
            for job in list(waiting):
                unfinished = {each.name for each in (*waiting, *(run.job for run in running))}
                if len(running) < side_by_side and not unfinished & set(job.needs):
                    left = (deadline - time.monotonic()) / 60
                    minutes = minutes_for(job, waiting, side_by_side, left)
                    running.append(_Running(job, minutes, shelf, data, device, threads))
                    waiting.remove(job)
            wait([run.process.sentinel for run in running], _POLL_SECONDS)
            loads += _gpu_load(device)
            for run in list(running):
                code = run.process.exitcode  # read first: a save may come just before the end
                run.shelve()
                if code is not None:
                    running.remove(run)
                    failed += [run.job.name] * bool(code)
    finally:
        for run in running:
            run.process.kill()
            run.process.join()
            run.shelve()
    if loads:
        tell(f"The GPU was busy {statistics.fmean(loads):.0f}% of the time.")
    if failed:
        raise UDCError(
            f"These failed: {', '.join(failed)}. All that was saved is in {shelf.place}."
        )


def _train(
    recipe: Recipe,
    data: Path,
    objects: Mapping[str, Path],
    folder: Path,
    device: torch.device,
    threads: int,
    began: float,
) -> None:
    keep_freed_memory()
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    inputs, processes = Inputs(data, objects), Processes(device, alone=True)
    try:
        run_recipe(recipe, inputs, RunFolder(folder), processes, began, quiet=True)
    except UDCError as error:
        sys.exit(f"{folder.name}: {error}")


def _gpu_load(device: torch.device) -> list[float]:
    """The percentage of the last moment in which a kernel ran, if the driver tells."""
    if device.type != "cuda":
        return []
    card = f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["nvidia-smi", card, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    try:
        return [float(subprocess.run(query, capture_output=True, timeout=10, check=True).stdout)]
    except (OSError, ValueError, subprocess.SubprocessError):  # a figure is not worth a leg
        return []
