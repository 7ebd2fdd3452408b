"""Check the Triton kernels on this machine's GPU, then time them.

Compiling takes most of the time, so all jobs prepare at once, each in its own process, where a
crash harms no other. Then they are timed one after another.
"""

import argparse
import multiprocessing
import os
import re
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait

os.environ["UDCLIB_TRITON"] = "1"
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

import torch

from benchmarks.gpu import checks, timings

CHECKS: dict[str, Callable[[str], str]] = {
    **{name: partial(checks.check, name) for name in checks.CHECKS},
    "blocks fp32": checks.check_blocks,
    "blocks in strips": checks.check_strips,
    "blocks, autocast and torch.compile": partial(
        checks.check_blocks, autocast=True, backend="inductor"
    ),
}


def work(name: str, pipe: Connection, profile: bool) -> None:
    """Send the verdict. A job with timings then reports when it is warm, and waits for its turn."""
    torch.set_num_threads(1)
    try:
        if name in CHECKS:
            torch.backends.cudnn.allow_tf32 = False
            pipe.send(("ok", CHECKS[name]("cuda")))
            return
        rows, verdict = timings.TIMINGS[name]()
        pipe.send(("ok", verdict))
        for forms in rows.values():
            for form in forms.values():
                form()
                torch.cuda.empty_cache()
        pipe.send(("warm", ""))
        pipe.recv()
        for row, forms in rows.items():
            times = {form: timings.milliseconds(run) for form, run in forms.items()}
            cells = (
                f"{form} {ms:.3f} ms ({ms / times['Triton']:.1f}x)" for form, ms in times.items()
            )
            print(f"{name}, {row}: {', '.join(cells)}", flush=True)
        if profile:
            print("   ", timings.busiest_kernels(forms["Triton"]), flush=True)
    except Exception:
        pipe.send(("FAILED", traceback.format_exc(-3)[-900:]))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the jobs that match")
    parser.add_argument("--compile-seconds", type=float, default=1800, help="drop slower jobs")
    parser.add_argument("--profile", action="store_true", help="list the busiest kernels")
    options = parser.parse_args()
    started = time.monotonic()
    # Workers are forked from a process that has done the imports but never touched CUDA.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.gpu.timings", "torch._dynamo"])
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)

    from benchmarks.gpu.__main__ import work  # by its full name, which the workers can import

    jobs = {}
    for name in filter(re.compile(options.only).search, [*CHECKS, *timings.TIMINGS]):
        pipe, far_end = context.Pipe()
        process = context.Process(target=work, args=(name, far_end, options.profile), daemon=True)
        process.start()
        far_end.close()
        jobs[pipe] = name, process

    def receive(pipe: Connection) -> str:
        try:
            state, text = pipe.recv()
        except EOFError:
            state, text = "FAILED", "the process died"
        if text:
            print(
                f"{state:6} {jobs[pipe][0]}: {text} [{time.monotonic() - started:.0f} s]",
                flush=True,
            )
        states[pipe] = state
        return state

    states: dict[Connection, str] = {}
    busy = set(jobs)
    while busy and (left := started + options.compile_seconds - time.monotonic()) > 0:
        for pipe in busy.intersection(wait(busy, left)):
            if receive(pipe) != "ok" or jobs[pipe][0] in CHECKS:
                busy.remove(pipe)
    for pipe in busy:
        print(f"out of time: {jobs[pipe][0]}", flush=True)
        jobs[pipe][1].kill()
    passed = sum(state != "FAILED" for state in states.values())
    print(f"{passed} of {len(jobs)} checks passed", flush=True)

    for pipe in jobs:
        if states.get(pipe) == "warm":
            pipe.send("go")
            try:
                print(*pipe.recv(), flush=True)  # only a failure is sent
                passed -= 1
            except EOFError:
                pass
    return int(passed < len(jobs))


if __name__ == "__main__":
    raise SystemExit(main())
