"""Measuring one row of the table.

A topic is a module in this folder with ``def rows() -> Iterator[Row]``, which yields the results of
:func:`compare`. It runs in a process of its own. ``SLOW = True`` keeps it for ``--all``.
"""

import contextlib
import ctypes
import gc
import platform
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import psutil

Call = Callable[[], object]

#: Height and width of the three standard inputs.
SIZES = {"0.07 MP": (228, 304), "2 MP": (1224, 1632), "12 MP": (3000, 4000)}


@dataclass(frozen=True)
class Measurement:
    """The median time of a call, and the peak resident memory of its process and any children."""

    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Row:
    """One thing that users call, at one size, with its baselines by name."""

    name: str
    size: str
    ours: Measurement
    baselines: dict[str, Measurement] = field(default_factory=dict)
    note: str = ""


_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Give this process a warm allocator, so that repeated calls time no page faults.

    PyTorch's large tensors otherwise go back to the system when freed. Only glibc has this switch.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def compare(
    name: str,
    size: str,
    ours: Call,
    baselines: Mapping[str, Call | Measurement],
    *,
    note: str = "",
    warm_up: bool = True,
) -> Row:
    """Measure ``ours`` and then each baseline, unless that is a measurement from this run."""
    result = measure(ours, warm_up=warm_up)
    others = {
        label: other if isinstance(other, Measurement) else measure(other, warm_up=warm_up)
        for label, other in baselines.items()
    }
    return Row(name, size, result, others, note)


def measure(call: Call, *, warm_up: bool = True, seconds: float = 1.0) -> Measurement:
    """Call once to warm up and take the memory, then repeat for about ``seconds``.

    With ``warm_up=False`` that first call is the only one. It suits cold starts, and calls so long
    that warming up changes nothing.
    """
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)  # what the last call has left is no part of this one's peak
    with _PeakMemory() as memory:
        first = _time(call)
    times = [] if warm_up else [first]
    while warm_up and sum(times) < seconds and len(times) < 100:
        times.append(_time(call))
    return Measurement(statistics.median(times), memory.peak)


def _time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class _PeakMemory(threading.Thread):
    """Samples memory, since the system's own high-water mark cannot be reset everywhere."""

    def __enter__(self) -> "_PeakMemory":
        self.peak, self._finished = 0, threading.Event()
        self._sample(children=False)
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._finished.set()
        self.join()
        self._sample(children=False)

    def run(self) -> None:
        count = 0
        while not self._finished.wait(0.01):
            count += 1
            self._sample(children=count % 10 == 0)  # listing processes is slow

    def _sample(self, children: bool) -> None:
        process = psutil.Process()
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)] if children else [process]
            self.peak = max(self.peak, sum(member.memory_info().rss for member in family))
