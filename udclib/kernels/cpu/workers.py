"""Running kernels on as many threads as PyTorch is set to use.

These are plain Python threads. Numba's own thread pools are either unsafe to fork or unsafe to
enter from two threads at once.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from udclib.kernels.cpu.maps import Array, aligned_empty

Job = TypeVar("Job")
Result = TypeVar("Result")

_local = threading.local()
_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="udclib")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a child inherits no threads


def run_jobs(function: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    """``[function(job) for job in jobs]``, shared between this thread and the pool."""
    waiting = deque(enumerate(jobs))
    results: list[Any] = [None] * len(jobs)

    def work() -> None:
        try:
            while True:
                try:
                    index, job = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(job)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the others stop too

    helpers = []
    with contextlib.suppress(RuntimeError):  # no new threads, as when Python is exiting
        for _ in range(min(torch.get_num_threads(), len(jobs)) - 1):
            helpers.append(_pool.submit(work))
    work()
    for helper in helpers:
        if not helper.cancel():  # it may still be queued behind another caller's work
            helper.result()
    return results


def split_rows(height: int, *, multiple: int, most: int, copies: int = 1) -> list[tuple[int, int]]:
    """Cut rows into ``(start, stop)`` jobs of at most ``most``, each starting on a ``multiple``.

    Jobs are shorter if there would be too few to keep all threads busy. ``copies`` is how many
    jobs each range will make (images times column tiles).
    """
    threads = torch.get_num_threads()
    pieces = -(-8 * threads // copies) if threads > 1 else 1
    rows = min(-(-height // (pieces * multiple)) * multiple, most)
    return [(start, min(start + rows, height)) for start in range(0, height, rows)]


def scratch(floats: int) -> Array:
    """This thread's working memory, at least ``floats`` long. It holds whatever was last left."""
    if len(getattr(_local, "scratch", ())) < floats:
        _local.scratch = aligned_empty(floats)
        _local.scratch.fill(0)
    return _local.scratch
