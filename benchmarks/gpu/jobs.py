"""Run checks and timings, each in a process of its own, where a crash harms no other.

Compiling takes most of the time, so all jobs prepare at once. Then they are timed one by one.
"""

import contextlib
import multiprocessing
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait

import torch

from benchmarks.gpu import timings
from tests.oracles import gpu_checks as checks
from udclib.kernels import fallback

CHECKS: dict[str, Callable[[str], str]] = {
    **{name: partial(checks.check, name) for name in checks.CHECKS},
    **checks.WHOLE_BLOCKS,
    "blocks fp32": checks.check_blocks,
    "blocks in strips": checks.check_strips,
    "blocks, autocast and torch.compile": partial(
        checks.check_blocks, autocast=True, backend="inductor"
    ),
}
NAMES = (*CHECKS, *timings.TIMINGS)


def run_jobs(names: Sequence[str], compile_seconds: float, profile: bool) -> bool:
    """Print each verdict as it comes, and then the timings. Returns whether all went well."""
    started, context = time.monotonic(), multiprocessing.get_context("spawn")
    jobs, passed, failed, warm = {}, set(), set(), set()
    for name in names:
        pipe, far_end = context.Pipe()
        process = context.Process(target=_work, args=(name, far_end, profile), daemon=True)
        process.start()
        far_end.close()
        jobs[pipe] = name, process

    def listen(pipe: Connection) -> bool:
        """Take one message. Returns whether the job is still working."""
        name = jobs[pipe][0]
        try:
            state, text = pipe.recv()
        except EOFError:
            state, text = "DIED", "its process crashed"
        {"ok": passed, "warm": warm, "done": set()}.get(state, failed).add(pipe)
        if text:
            print(f"{state:6} {name}: {text} [{time.monotonic() - started:.0f} s]", flush=True)
        return state in ("ok", "FAILED")

    busy = list(jobs)
    while busy and (left := started + compile_seconds - time.monotonic()) > 0:
        ready = wait(busy, left)
        busy = [pipe for pipe in busy if pipe not in ready or listen(pipe)]
    for pipe in busy:
        print(f"out of time: {jobs[pipe][0]}", flush=True)
        jobs[pipe][1].kill()
    print(f"{len(passed - failed)} of {len(jobs)} checks passed", flush=True)

    for pipe in (pipe for pipe in jobs if pipe in warm):
        pipe.send("go")
        while listen(pipe):
            pass
    return not (failed or busy)


def _work(name: str, pipe: Connection, profile: bool) -> None:
    @contextlib.contextmanager
    def reporting_failure():
        try:
            yield
            if fallback.failures:
                raise RuntimeError(f"the plain form ran in place of a kernel: {fallback.failures}")
        except Exception:
            pipe.send(("FAILED", traceback.format_exc(-3)[-900:]))

    torch.set_num_threads(1)
    with reporting_failure():
        if name in CHECKS:
            torch.backends.cudnn.allow_tf32 = name in checks.WHOLE_BLOCKS
            pipe.send(("ok", CHECKS[name]("cuda")))
        else:
            rows, agreement = timings.TIMINGS[name]()
            with reporting_failure():
                pipe.send(("ok", agreement()))
            timings.warm_up(rows)
            pipe.send(("warm", ""))
            pipe.recv()
            timings.print_rows(name, rows, profile)
    pipe.send(("done", ""))
